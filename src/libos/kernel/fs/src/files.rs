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
use linux_raw_sys::general::{CLONE_FILES, CLONE_FS, CLONE_THREAD, X_OK};

use crate::descriptors::{Descriptors, OnExec};
use crate::inode::{Kind, Link, Node, Object};
use crate::open_file::OpenFile;
use crate::uses::Running;
use crate::walk::{Found, Last, Walker};
use crate::{Caller, Vfs, host, permission};

const FIRST_UMASK: u32 = 0o022;

/// One process's descriptors, working directory and umask.
pub struct Files {
    pub vfs: &'static Vfs,
    pub descriptors: Arc<Descriptors>,
    pub context: Arc<FsContext>,
}

/// What `CLONE_FS` shares.
pub struct FsContext {
    pub working_directory: Mutex<Node>,
    /// What `chroot` has set.
    pub root: Mutex<Node>,
    pub umask: AtomicU32,
}

/// A file that may be run.
pub struct Executable {
    pub content: Arc<dyn Content>,
    /// Its absolute path, without links.
    pub path: Vec<u8>,
    /// Whether its bytes are the host's word.
    pub on_host: bool,
    pub running: Running,
}

impl Files {
    /// Those of a process that starts in `/`, with no descriptors.
    pub fn new(vfs: &'static Vfs) -> Arc<Self> {
        Arc::new(Self {
            vfs,
            descriptors: Arc::default(),
            context: Arc::new(FsContext {
                working_directory: Mutex::new(vfs.mounts().root()),
                root: Mutex::new(vfs.mounts().root()),
                umask: AtomicU32::new(FIRST_UMASK),
            }),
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

    /// Those of a new thread or process. It shares what `CLONE_FILES` and `CLONE_FS` in `flags` name,
    /// and gets a copy of the rest.
    pub fn for_child(self: &Arc<Self>, flags: u32) -> Result<Arc<Self>> {
        let has = |bits| flags & bits == bits;
        if has(CLONE_THREAD | CLONE_FILES | CLONE_FS) {
            return Ok(self.clone());
        }
        let descriptors = if has(CLONE_FILES) {
            self.descriptors.clone()
        } else {
            Arc::new(self.descriptors.duplicate()?)
        };
        let context = if has(CLONE_FS) {
            self.context.clone()
        } else {
            self.copy_context()
        };
        Ok(Arc::new(Self {
            vfs: self.vfs,
            descriptors,
            context,
        }))
    }

    /// Whether its descriptors are also those of other `Files`.
    pub fn shares_descriptors(&self) -> bool {
        Arc::strong_count(&self.descriptors) > 1
    }

    /// A copy whose descriptors are the streams that came with a request.
    pub fn with_streams_of(&self, ticket: Ticket) -> Result<Arc<Self>> {
        let descriptors = Descriptors::default();
        for fd in 0..=2 {
            if let Some(stream) = host::adopt_stream(self.vfs.io, ticket, fd)? {
                descriptors.replace(fd.into(), stream, OnExec::Keep)?;
            }
        }
        Ok(Arc::new(Self {
            vfs: self.vfs,
            descriptors: Arc::new(descriptors),
            context: self.copy_context(),
        }))
    }

    fn copy_context(&self) -> Arc<FsContext> {
        Arc::new(FsContext {
            working_directory: Mutex::new(self.working_directory()),
            root: Mutex::new(self.root()),
            umask: AtomicU32::new(self.context.umask.load(Ordering::Relaxed)),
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
    pub fn open_executable(&self, by: &FsCredentials, path: &[u8]) -> Result<Executable> {
        let found = self.walk(by, path, Last::Follow)?;
        let node = found.existing()?;
        ensure!(node.kind() == Kind::Regular, EACCES, "not a regular file");
        permission::check(by, &*node, X_OK)?;
        let running = self.vfs.uses.run(&node)?;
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
            path: self.below_root(&path).unwrap_or(path),
            on_host,
            running,
        })
    }

    /// Makes the absolute `path` the working directory.
    pub fn enter(&self, path: &str) -> Result<()> {
        let found = self.walk(&FsCredentials::INIT, path.as_bytes(), Last::Follow)?;
        *self.context.working_directory.lock() = found.existing()?.as_directory()?;
        Ok(())
    }

    /// Follows a path from the working directory.
    pub fn walk(&self, by: &FsCredentials, path: &[u8], last: Last) -> Result<Found> {
        self.walker(by).walk(self.working_directory(), path, last)
    }

    pub fn walker<'a>(&self, by: &'a FsCredentials) -> Walker<'a> {
        Walker {
            mounts: self.vfs.mounts(),
            by,
            root: self.root(),
            resolve: 0,
        }
    }

    pub fn root(&self) -> Node {
        self.context.root.lock().clone()
    }

    /// An absolute path as it looks from this process's root, unless it lies outside.
    pub fn below_root(&self, path: &[u8]) -> Option<Vec<u8>> {
        let root = self
            .vfs
            .mounts()
            .path_of(&self.root().as_directory().ok()?, None)
            .ok()?;
        match path.strip_prefix(root.strip_suffix(b"/").unwrap_or(&root))? {
            [] => Some(b"/".into()),
            rest => rest.starts_with(b"/").then(|| rest.into()),
        }
    }

    /// What `readlink` gives for a link.
    pub fn link_text(&self, link: Link) -> Result<Vec<u8>> {
        match link {
            Link::Path(path) => Ok(path),
            Link::Direct(node) => {
                let name = self.vfs.mounts().name_of(&node)?;
                Ok(self.below_root(&name).unwrap_or(name))
            }
        }
    }

    pub fn working_directory(&self) -> Node {
        self.context.working_directory.lock().clone()
    }
}
