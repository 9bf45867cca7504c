//! One process's descriptors, working directory and umask.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering};

use bellows_abi::file_call::{Access, STREAMS};
use bellows_abi::serve_call::Ticket;
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::{FsCredentials, ensure, error};
use bellows_mm::{Content, Mappable};

use crate::descriptors::{Descriptors, OnExec};
use crate::inode::{Kind, Node, Object};
use crate::open_file::OpenFile;
use crate::walk::{Found, Last};
use crate::{Caller, Vfs, host, inode, walk};

const FIRST_UMASK: u32 = 0o022;

/// One process's descriptors, working directory and umask.
pub struct Files {
    pub vfs: &'static Vfs,
    pub descriptors: Descriptors,
    pub working_directory: Mutex<Node>,
    pub umask: AtomicU32,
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
    /// Those of a process that starts in `/`, with no descriptors.
    pub fn new(vfs: &'static Vfs) -> Arc<Self> {
        Arc::new(Self {
            vfs,
            descriptors: Descriptors::default(),
            working_directory: Mutex::new(vfs.mounts().root()),
            umask: AtomicU32::new(FIRST_UMASK),
        })
    }

    /// Opens those standard streams that the host has open.
    pub fn open_streams(&self) -> Result<()> {
        for (fd, handle) in (0..).zip(0..STREAMS) {
            if let Some(stream) = host::open_stream(self.vfs.io, handle)? {
                self.descriptors.replace(fd, stream, OnExec::Keep)?;
            }
        }
        Ok(())
    }

    /// A copy for a new process. The two share their open files.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        Ok(self.with(self.descriptors.duplicate()?))
    }

    /// A copy whose descriptors are the streams that came with a request.
    pub fn with_streams_of(&self, ticket: Ticket) -> Result<Arc<Self>> {
        let descriptors = Descriptors::default();
        for fd in 0..=2 {
            if let Some(stream) = host::adopt_stream(self.vfs.io, ticket, fd)? {
                descriptors.replace(fd.into(), stream, OnExec::Keep)?;
            }
        }
        Ok(self.with(descriptors))
    }

    fn with(&self, descriptors: Descriptors) -> Arc<Self> {
        Arc::new(Self {
            vfs: self.vfs,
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

    /// The file that `fd` stands for, unless it was opened with `O_PATH`.
    pub fn get(&self, fd: i32) -> Result<Arc<OpenFile>> {
        self.descriptors.usable(fd)
    }

    /// The file that `fd` stands for, however it was opened.
    pub fn get_any(&self, fd: i32) -> Result<Arc<OpenFile>> {
        self.descriptors.get(fd)
    }

    /// Fails if no descriptor is free, or there is no memory for one.
    pub fn check_room(&self, caller: &dyn Caller) -> Result<()> {
        self.descriptors.check_room(caller.open_file_limit())
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(
        &self,
        caller: &dyn Caller,
        file: Arc<OpenFile>,
        close_on_exec: bool,
    ) -> Result<i32> {
        let on_exec = if close_on_exec {
            OnExec::Close
        } else {
            OnExec::Keep
        };
        self.descriptors
            .add(file, on_exec, 0, caller.open_file_limit())
    }

    /// Takes back a descriptor that the program never learnt of.
    pub fn close(&self, fd: i32) -> Result<()> {
        self.descriptors.remove(fd).map(drop)
    }

    /// Closes `fd` for process `pid`, which loses its record locks on the file.
    pub fn close_as(&self, pid: u32, fd: i32) -> Result<()> {
        self.vfs
            .locks
            .release_records(&*self.descriptors.remove(fd)?, pid);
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
    pub fn open_executable(&self, by: FsCredentials, path: &[u8]) -> Result<Executable> {
        let found = self.walk(by, path, Last::Follow)?;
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
        let path = self
            .vfs
            .mounts()
            .path_of(&found.directory, Some(&found.name))?;
        Ok(Executable {
            content,
            path,
            on_host,
        })
    }

    /// Makes the absolute `path` the working directory.
    pub fn enter(&self, path: &str) -> Result<()> {
        let found = self.walk(FsCredentials::INIT, path.as_bytes(), Last::Follow)?;
        *self.working_directory.lock() = found.existing()?.as_directory()?;
        Ok(())
    }

    /// Follows a path from the working directory.
    pub fn walk(&self, by: FsCredentials, path: &[u8], last: Last) -> Result<Found> {
        walk::walk(self.vfs.mounts(), by, self.working_directory(), path, last)
    }

    pub fn working_directory(&self) -> Node {
        self.working_directory.lock().clone()
    }
}
