//! File systems, open files and the system calls on them.
//!
//! A file system is a tree of [`inode::Inode`]s. [`walk`] turns paths into inodes, and opening one
//! gives an [`open_file::OpenFile`], which descriptors share.
//!
//! Lock order: an open file's position, then an address space, then a file system's own locks.
//! None is held across a copy to or from user memory.

mod calls;
mod descriptors;
mod devices;
mod host;
mod inode;
mod listing;
mod memory;
mod mounts;
mod open_file;
mod walk;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;

use bellows_abi::config::Manifest;
use bellows_abi::file_call::{Access, STREAMS};
use bellows_rt::Mutex;

pub use self::calls::dispatch;
use self::descriptors::{Descriptors, OnExec};
use self::inode::{Kind, Node, Object};
use self::mounts::Mounts;
use self::walk::Last;
use crate::errno::{Result, ensure, error};
use crate::mm::{Content, Mappable};

const FIRST_UMASK: u32 = 0o022;

/// One process's descriptors, working directory and umask.
pub struct Files {
    mounts: Arc<Mounts>,
    descriptors: Descriptors,
    working_directory: Mutex<Node>,
    umask: AtomicU32,
}

/// A file that may be run.
pub struct Executable {
    pub content: Arc<dyn Content>,
    /// Its absolute path, without links.
    pub path: Vec<u8>,
    /// Whether its bytes are the host's word.
    pub on_host: bool,
}

impl Files {
    /// Mounts everything and opens those standard streams that the host has open.
    pub fn boot(manifest: &Manifest) -> Result<Arc<Self>> {
        let mounts = Mounts::boot(manifest)?;
        let descriptors = Descriptors::default();
        for (fd, handle) in (0..).zip(0..STREAMS) {
            if let Some(stream) = host::open_stream(handle)? {
                descriptors.replace(fd, stream, OnExec::Keep)?;
            }
        }
        Ok(Arc::new(Self {
            working_directory: Mutex::new(mounts.root()),
            mounts: Arc::new(mounts),
            descriptors,
            umask: AtomicU32::new(FIRST_UMASK),
        }))
    }

    /// What `fd` gives to `mmap`.
    pub fn mappable(&self, fd: i32) -> Result<Mappable> {
        self.descriptors.usable(fd)?.mappable()
    }

    /// Opens a regular file that has an execute bit.
    pub fn open_executable(&self, path: &[u8]) -> Result<Executable> {
        let found = walk::walk(
            &self.mounts,
            None,
            self.working_directory(),
            path,
            Last::Follow,
        )?;
        let node = found.existing()?;
        ensure!(node.kind() == Kind::Regular, EACCES, "not a regular file");
        ensure!(
            node.status()?.mode & inode::ANY_EXECUTE != 0,
            EACCES,
            "no execute bit"
        );
        let on_host = node.is_on_host();
        let Object::Regular(content) = node.open(Access::Read)? else {
            return Err(error!(EACCES, "the file cannot be mapped"));
        };
        let path = self.mounts.path_of(&found.directory, Some(&found.name))?;
        Ok(Executable {
            content,
            path,
            on_host,
        })
    }

    fn working_directory(&self) -> Node {
        self.working_directory.lock().clone()
    }
}

/// A buffer whose size a program or the host chose.
fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reserve(&mut bytes, len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items
        .try_reserve(more)
        .map_err(|_| error!(ENOMEM, "the LibOS heap is full"))
}

/// The smaller of a distance in a file and the length of a buffer.
fn at_most(distance: u64, len: usize) -> usize {
    usize::try_from(distance).map_or(len, |distance| distance.min(len))
}
