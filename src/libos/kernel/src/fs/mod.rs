//! File systems, open files and the system calls on them.
//!
//! A file system is a tree of [`inode::Inode`]s. [`walk`] turns paths into inodes, and opening one
//! gives an [`open_file::OpenFile`], which descriptors share.
//!
//! Lock order: an open file's position, then an address space, then a file system's own locks.
//! None is held across a copy to or from user memory. Before them all comes the gate that keeps a
//! write to a regular file whole, which is.

mod anonymous;
mod attributes;
mod buffers;
mod calls;
mod channel;
mod descriptors;
mod devices;
mod epoll;
mod eventfd;
mod export;
mod host;
mod image;
mod inode;
mod listing;
mod locks;
mod memory;
mod mounts;
mod naming;
mod open_file;
mod pidfd;
pub mod pipe;
mod proc;
mod resolver;
mod sgx;
mod signalfd;
mod socket_names;
mod store;
mod timerfd;
mod union;
mod walk;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering};

use bellows_abi::config::Manifest;
use bellows_abi::file_call::{Access, STREAMS};
use bellows_abi::serve_call::Ticket;
use bellows_rt::{Mutex, heap};

pub use self::anonymous::anonymous;
pub use self::attributes::Maker;
pub use self::buffers::{Buffers, MAX_RECORD_LEN, Segments, write_pieces};
pub use self::calls::{descriptor, dispatch};
pub use self::channel::{
    Channel, Direction, READABLE, WOULD_BLOCK, WRITABLE, bits_if, block_on, give_count,
};
use self::descriptors::{Descriptors, OnExec};
pub use self::image::unlock as unlock_image;
pub use self::inode::Node;
use self::inode::{Kind, Object};
pub use self::memory::{anonymous_file, memory_file, segment_file};
use self::mounts::Mounts;
pub use self::open_file::OpenFile;
pub use self::resolver::host_name;
pub use self::union::{commit_at_end, commit_if_unused, give_way};
use self::walk::Last;
use crate::errno::{Result, ensure, error};
use crate::mm::{Content, Mappable, UserAddr};
use crate::task::Task;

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

    /// A copy for a new process. The two share their open files.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        Ok(self.with(self.descriptors.duplicate()?))
    }

    /// A copy with no descriptors.
    pub fn without_descriptors(&self) -> Arc<Self> {
        self.with(Descriptors::default())
    }

    /// A copy whose descriptors are the streams that came with a request.
    pub fn with_streams_of(&self, ticket: Ticket) -> Result<Arc<Self>> {
        let descriptors = Descriptors::default();
        for fd in 0..=2 {
            if let Some(stream) = host::adopt_stream(ticket, fd)? {
                descriptors.replace(fd.into(), stream, OnExec::Keep)?;
            }
        }
        Ok(self.with(descriptors))
    }

    fn with(&self, descriptors: Descriptors) -> Arc<Self> {
        Arc::new(Self {
            mounts: self.mounts.clone(),
            descriptors,
            working_directory: Mutex::new(self.working_directory()),
            umask: AtomicU32::new(self.umask.load(Ordering::Relaxed)),
        })
    }

    /// Closes the descriptors that process `pid` marked to close at `exec`.
    pub fn close_on_exec(&self, pid: u32) {
        for fd in self.descriptors.within(0..=u32::MAX) {
            if self.descriptors.on_exec(fd) == Ok(OnExec::Close) {
                _ = self.close_as(pid, fd);
            }
        }
    }

    /// Releases the record locks of process `pid`, which is ending.
    pub fn release_locks(&self, pid: u32) {
        locks::release_process(pid);
    }

    /// The file that `fd` stands for, unless it was opened with `O_PATH`.
    pub fn get(&self, fd: i32) -> Result<Arc<OpenFile>> {
        self.descriptors.usable(fd)
    }

    /// The file that `fd` stands for, however it was opened.
    pub fn get_any(&self, fd: i32) -> Result<Arc<OpenFile>> {
        self.descriptors.get(fd)
    }

    /// Fails if no descriptor is free, or there is no memory for one.
    pub fn check_room(&self, task: &Task) -> Result<()> {
        self.descriptors.check_room(task.open_file_limit())
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, task: &Task, file: Arc<OpenFile>, close_on_exec: bool) -> Result<i32> {
        let on_exec = if close_on_exec {
            OnExec::Close
        } else {
            OnExec::Keep
        };
        self.descriptors
            .add(file, on_exec, 0, task.open_file_limit())
    }

    /// Installs two files and writes their descriptors at `to`, or else leaves neither open.
    pub fn install_pair(
        &self,
        task: &Task,
        [one, other]: [Arc<OpenFile>; 2],
        close_on_exec: bool,
        to: UserAddr,
    ) -> Result<()> {
        let first = self.install(task, one, close_on_exec)?;
        let second = self.install(task, other, close_on_exec);
        let result = second.and_then(|second| task.memory().write_value(to, &[first, second]));
        if result.is_err() {
            _ = self.close(first);
            _ = second.and_then(|second| self.close(second));
        }
        result
    }

    /// Takes back a descriptor that the program never learnt of.
    pub fn close(&self, fd: i32) -> Result<()> {
        self.descriptors.remove(fd).map(drop)
    }

    /// Closes `fd` for process `pid`, which loses its record locks on the file.
    fn close_as(&self, pid: u32, fd: i32) -> Result<()> {
        locks::release_records(&*self.descriptors.remove(fd)?, pid);
        Ok(())
    }

    pub fn open_descriptors(&self) -> Vec<(i32, Arc<OpenFile>)> {
        let open = |fd| Some((fd, self.descriptors.get(fd).ok()?));
        self.descriptors
            .within(0..=u32::MAX)
            .filter_map(open)
            .collect()
    }

    /// What `fd` gives to `mmap`.
    pub fn mappable(&self, fd: i32) -> Result<Mappable> {
        self.descriptors.usable(fd)?.mappable()
    }

    /// Opens a regular file that has an execute bit.
    pub fn open_executable(&self, path: &[u8]) -> Result<Executable> {
        let found = walk::walk(&self.mounts, self.working_directory(), path, Last::Follow)?;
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

    /// Makes a directory and those above it, if they are missing, before any program runs.
    pub fn make_directories(&self, path: &str) -> Result<()> {
        self.mounts.make_directories(path).map(drop)
    }

    /// Makes the absolute `path` the working directory.
    pub fn enter(&self, path: &str) -> Result<()> {
        let found = walk::walk(
            &self.mounts,
            self.mounts.root(),
            path.as_bytes(),
            Last::Follow,
        )?;
        *self.working_directory.lock() = found.existing()?.as_directory()?;
        Ok(())
    }

    fn working_directory(&self) -> Node {
        self.working_directory.lock().clone()
    }
}

/// A buffer whose size a program or the host chose.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reserve(&mut bytes, len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    heap::refusable(|| items.try_reserve(more))
        .map_err(|_| error!(ENOMEM, "the LibOS heap is full"))
}

/// The smaller of a distance in a file and the length of a buffer.
fn at_most(distance: u64, len: usize) -> usize {
    usize::try_from(distance).map_or(len, |distance| distance.min(len))
}
