//! The inodes of files that are in no directory: pipes, sockets and event sources.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::file_call::{Access, Change, Status, Time, Usage};
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::Mutex;
use linux_raw_sys::general::{
    ANON_INODE_FS_MAGIC, PIPEFS_MAGIC, S_IFIFO, S_IFMT, S_IFSOCK, SOCKFS_MAGIC,
};

use crate::attributes::Attributes;
use crate::channel::Channel;
use crate::inode::{Inode, Kind, Node, Object};
use crate::open_file::OpenFile;
use crate::pipe::Fifo;
use crate::{Vfs, attributes};

/// Apart from the device numbers of the host and of file systems in memory.
const DEVICE: u64 = 1 << 45;

pub struct Anonymous {
    number: u64,
    format: u32,
    attributes: Mutex<Attributes>,
    label: &'static str,
    fifo: Option<Fifo>,
}

/// An open file for `channel`. A `mode` without type bits is shown as `anon_inode:[label]`.
pub fn anonymous(
    vfs: &Vfs,
    channel: Arc<dyn Channel>,
    mode: u32,
    label: &'static str,
    flags: u32,
) -> Arc<OpenFile> {
    OpenFile::new(
        Anonymous::node(vfs, mode, label, None),
        Object::Channel(channel),
        flags,
    )
}

impl Anonymous {
    pub fn of_pipe(vfs: &Vfs, fifo: Fifo) -> Node {
        Self::node(vfs, S_IFIFO | 0o600, "pipe", Some(fifo))
    }

    fn node(vfs: &Vfs, mode: u32, label: &'static str, fifo: Option<Fifo>) -> Node {
        Arc::new(Self {
            number: vfs.new_inode(),
            format: mode & S_IFMT,
            attributes: Mutex::new(attributes::initial(mode, Time::default())),
            label,
            fifo,
        })
    }
}

impl Inode for Anonymous {
    fn kind(&self) -> Kind {
        Kind::Special
    }

    fn status(&self) -> Result<Status> {
        Ok(Status {
            device: DEVICE,
            inode: self.number,
            ..attributes::status(&self.attributes.lock(), 0, 0)
        })
    }

    fn usage(&self) -> Result<Usage> {
        let magic = match self.format {
            S_IFIFO => PIPEFS_MAGIC,
            S_IFSOCK => SOCKFS_MAGIC,
            _ => ANON_INODE_FS_MAGIC,
        };
        Ok(Usage {
            magic: magic.into(),
            block_size: PAGE_SIZE as u64,
            ..Usage::default()
        })
    }

    fn change(&self, change: Change) -> Result<()> {
        attributes::apply(&mut self.attributes.lock(), change, attributes::now());
        Ok(())
    }

    fn open(self: Arc<Self>, access: Access) -> Result<Object> {
        let fifo = self
            .fifo
            .as_ref()
            .ok_or(error!(ENXIO, "only a pipe can be reopened"))?;
        Ok(fifo.open(access))
    }

    fn is_on_host(&self) -> bool {
        false
    }

    /// Only a descriptor leads to it.
    fn has_permissions(&self) -> bool {
        false
    }

    fn label(&self) -> Option<Vec<u8>> {
        let text = match self.format {
            0 => format!("anon_inode:[{}]", self.label),
            _ => format!("{}:[{}]", self.label, self.number),
        };
        Some(text.into_bytes())
    }
}
