//! The names of FIFOs and Unix sockets, which only a file system in memory can hold.

use alloc::sync::{Arc, Weak};
use core::any::Any;
use core::sync::atomic::Ordering;

use linux_raw_sys::errno::EEXIST;

use super::{Body, MemoryNode};
use crate::errno::{Error, Result, ensure, error};
use crate::fs::Files;
use crate::fs::inode::{Directory, downcast};
use crate::fs::pipe::Fifo;
use crate::fs::walk::{self, Found, Last};

const IN_USE: Error = error!(EADDRINUSE, "the name is taken");

pub enum Special {
    Fifo,
    /// The name outlives its socket.
    Socket(Weak<dyn Any + Send + Sync>),
}

pub fn create_special(
    directory: Arc<dyn Directory>,
    name: &[u8],
    permissions: u32,
    special: Special,
) -> Result<()> {
    let directory = downcast::<MemoryNode>(directory)
        .map_err(|_| error!(EPERM, "the file system holds no FIFOs or sockets"))?;
    let body = match special {
        Special::Fifo => Body::Fifo(Fifo::default()),
        Special::Socket(socket) => Body::Socket(socket),
    };
    directory.add(name, permissions, body).map(drop)
}

impl Files {
    /// Makes `path` a name of `socket`.
    pub fn bind_socket(&self, path: &[u8], socket: Weak<dyn Any + Send + Sync>) -> Result<()> {
        let found = self.walk_to_socket(path, Last::Name)?;
        if found.node.is_some() {
            return Err(IN_USE);
        }
        ensure!(!found.trailing_slash, ENOENT, "no such directory");
        let permissions = 0o777 & !self.umask.load(Ordering::Relaxed);
        let special = Special::Socket(socket);
        create_special(found.directory, &found.name, permissions, special)
            .map_err(|error| if error.errno == EEXIST { IN_USE } else { error })
    }

    /// The socket that is bound to `path`.
    pub fn find_socket(&self, path: &[u8]) -> Result<Arc<dyn Any + Send + Sync>> {
        let node = self.walk_to_socket(path, Last::Follow)?.existing()?;
        let socket = downcast::<MemoryNode>(node)
            .ok()
            .and_then(|node| match &node.body {
                Body::Socket(socket) => socket.upgrade(),
                _ => None,
            });
        socket.ok_or(error!(ECONNREFUSED, "no socket is bound to the file"))
    }

    fn walk_to_socket(&self, path: &[u8], last: Last) -> Result<Found> {
        walk::walk(&self.mounts, self.working_directory(), path, last)
    }
}
