//! The names of Unix sockets.

use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::Ordering;

use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, ensure, error};
use linux_raw_sys::errno::EEXIST;
use linux_raw_sys::general::{IN_CREATE, W_OK};

use crate::inode::{Socket, Special};
use crate::walk::Last;
use crate::{Files, permission};

const IN_USE: Error = error!(EADDRINUSE, "the name is taken");

impl Files {
    /// Makes `path` a name of `socket`.
    pub fn bind_socket(&self, path: &[u8], by: &FsCredentials, socket: Socket) -> Result<()> {
        let found = self.walk(by, path, Last::Name)?;
        if found.node.is_some() {
            return Err(IN_USE);
        }
        ensure!(!found.trailing_slash, ENOENT, "no such directory");
        let permissions = 0o777 & !self.context.umask.load(Ordering::Relaxed);
        permission::check_create(by, &*found.directory, 0)?;
        let special = Special::Socket(socket);
        found
            .directory
            .create_special(&found.name, permissions, by.into(), special)
            .map_err(|error| if error.errno == EEXIST { IN_USE } else { error })?;
        self.vfs
            .watches
            .notify_entry(&found.directory, &found.name, IN_CREATE, 0);
        Ok(())
    }

    /// The socket that is bound to `path`.
    pub fn find_socket(
        &self,
        path: &[u8],
        by: &FsCredentials,
    ) -> Result<Arc<dyn Any + Send + Sync>> {
        let node = self.walk(by, path, Last::Follow)?.existing()?;
        permission::check(by, &*node, W_OK)?;
        let socket = node.socket().and_then(Socket::upgrade);
        socket.ok_or(error!(ECONNREFUSED, "no socket is bound to the file"))
    }
}
