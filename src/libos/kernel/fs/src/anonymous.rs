//! The inodes of files that are in no directory: pipes, sockets and event sources.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering};

use bellows_abi::file_call::{Access, Change, Status, Usage};
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::error;
use linux_raw_sys::general::{
    ANON_INODE_FS_MAGIC, PIPEFS_MAGIC, S_IFIFO, S_IFMT, S_IFSOCK, SOCKFS_MAGIC,
};

use crate::Vfs;
use crate::channel::Channel;
use crate::inode::{Inode, Kind, Node, Object, PERMISSIONS};
use crate::open_file::OpenFile;
use crate::pipe::Fifo;

/// Apart from the device numbers of the host and of file systems in memory.
const DEVICE: u64 = 1 << 45;

pub struct Anonymous {
    number: u64,
    format: u32,
    permissions: AtomicU32,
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
            permissions: AtomicU32::new(mode & PERMISSIONS),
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
            links: 1,
            mode: self.format | self.permissions.load(Ordering::Relaxed),
            block_size: PAGE_SIZE as u64,
            ..Status::default()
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
        match change {
            Change::Mode(permissions) => self.permissions.store(permissions, Ordering::Relaxed),
            Change::Owner(None | Some(0), None | Some(0)) => {}
            _ => return Err(error!(EPERM, "the file belongs to root and keeps no times")),
        }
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

    fn label(&self) -> Option<Vec<u8>> {
        let text = match self.format {
            0 => format!("anon_inode:[{}]", self.label),
            _ => format!("{}:[{}]", self.label, self.number),
        };
        Some(text.into_bytes())
    }
}
