//! The names of Unix sockets.

use alloc::format;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering;

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::Caller;
use linux_raw_sys::net::AF_UNIX;

use super::{Core, REFUSED};
use crate::Address;

const FAMILY: [u8; 2] = {
    let [low, high, ..] = AF_UNIX.to_le_bytes();
    [low, high]
};
/// The size of `sun_path`.
const MAX_NAME_LEN: usize = 108;
/// How many names five hexadecimal digits make.
const AUTOMATIC_NAMES: u32 = 1 << 20;

/// Each type of socket has abstract names of its own.
pub type Key = (u32, Arc<[u8]>);

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Name {
    #[default]
    None,
    Path(Arc<[u8]>),
    /// With its leading zero byte.
    Abstract(Arc<[u8]>),
}

impl Name {
    pub fn parse(address: &[u8]) -> Result<Self> {
        let name = address
            .strip_prefix(&FAMILY)
            .ok_or(error!(EINVAL, "not a Unix address"))?;
        ensure!(
            name.len() <= MAX_NAME_LEN,
            EINVAL,
            "the name is over 108 bytes"
        );
        Ok(match name {
            [] => Self::None,
            [0, ..] => Self::Abstract(name.into()),
            _ => Self::Path(name.iter().copied().take_while(|&byte| byte != 0).collect()),
        })
    }

    pub fn address(&self) -> Address {
        match self {
            Self::None => FAMILY.to_vec(),
            Self::Path(path) => [&FAMILY[..], path, &[0]].concat(),
            Self::Abstract(name) => [&FAMILY[..], name].concat(),
        }
    }

    /// Makes the name lead to `socket`, and returns it. In place of none, one is made up.
    pub(super) fn claim(self, caller: &dyn Caller, socket: &Arc<Core>) -> Result<Self> {
        match &self {
            Self::None => {
                let try_next = |_| {
                    let name = format!(
                        "\0{:05x}",
                        socket
                            .all
                            .next_automatic_name
                            .fetch_add(1, Ordering::Relaxed)
                            % AUTOMATIC_NAMES
                    );
                    Self::Abstract(name.as_bytes().into())
                        .claim(caller, socket)
                        .ok()
                };
                return (0..AUTOMATIC_NAMES)
                    .find_map(try_next)
                    .ok_or(error!(ENOSPC, "no name is free"));
            }
            Self::Path(path) => caller.files().bind_socket(
                path,
                &caller.credentials(),
                Arc::<Core>::downgrade(socket),
            )?,
            Self::Abstract(name) => {
                let (key, mut names) = (
                    (socket.kind, name.clone()),
                    socket.all.abstract_names.lock(),
                );
                ensure!(!names.contains_key(&key), EADDRINUSE, "the name is taken");
                names.insert(key, Arc::downgrade(socket));
            }
        }
        Ok(self)
    }

    /// Frees an abstract name, if it is `socket`'s own and not its listener's. A path stays taken
    /// until it is removed.
    pub(super) fn release(&self, socket: &Arc<Core>) {
        if let Self::Abstract(name) = self {
            let (key, mut names) = (
                (socket.kind, name.clone()),
                socket.all.abstract_names.lock(),
            );
            if names
                .get(&key)
                .is_some_and(|owner| owner.as_ptr() == Arc::as_ptr(socket))
            {
                names.remove(&key);
            }
        }
    }

    /// The socket of the same type as `by` that has the name.
    pub(super) fn find(&self, caller: &dyn Caller, by: &Core) -> Result<Arc<Core>> {
        let kind = by.kind;
        let socket: Arc<Core> = match self {
            Self::None => return Err(error!(EINVAL, "the address has no name")),
            Self::Path(path) => caller
                .files()
                .find_socket(path, &caller.credentials())?
                .downcast()
                .map_err(|_| REFUSED)?,
            Self::Abstract(name) => by
                .all
                .abstract_names
                .lock()
                .get(&(kind, name.clone()))
                .and_then(Weak::upgrade)
                .ok_or(REFUSED)?,
        };
        if socket.state.lock().is_closed {
            return Err(REFUSED);
        }
        ensure!(
            socket.kind == kind,
            EPROTOTYPE,
            "the socket is of another type"
        );
        Ok(socket)
    }
}
