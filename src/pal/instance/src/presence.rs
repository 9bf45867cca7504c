//! Who runs an instance's enclave at this moment.
//!
//! Each holds a shared lock on one byte of the instance's folder itself. So the mark goes when its
//! process does, needs no right to write, and cannot be moved or removed through `/host`. The lock
//! belongs to the open file, since a process's would go whenever a program had listed `/host`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use libc::c_int;

use crate::folder::Folder;

/// A kind of process that has an enclave, or waits for the end of one. Its number is its byte.
#[derive(Clone, Copy, Debug)]
pub enum Occupant {
    /// `occlum run`, or a program that uses the C library.
    Run = 0,
    /// The server of `occlum start`.
    Server = 1,
    /// An `occlum stop` that cannot reach the server, and has sent it a signal.
    Stopper = 2,
    /// A server that has ended badly. It stays for as long as a stopper needs to see that.
    FailedServer = 3,
}

/// Marks an instance as running, until it is dropped.
pub struct Presence {
    _lock: File,
}

impl Occupant {
    /// Says that this process is one. Any number may.
    pub fn enter(self, folder: &Folder) -> Result<Presence> {
        let (file, _) = self.control(folder, libc::F_OFD_SETLK, libc::F_RDLCK)?;
        Ok(Presence { _lock: file })
    }

    /// Whether there is one.
    pub fn is_in(self, folder: &Folder) -> Result<bool> {
        let (_, obstacle) = self.control(folder, libc::F_OFD_GETLK, libc::F_WRLCK)?;
        Ok(obstacle != libc::F_UNLCK)
    }

    fn control(self, folder: &Folder, command: c_int, kind: c_int) -> Result<(File, c_int)> {
        let control = || {
            let file = File::open(folder.root())?;
            let mut lock = libc::flock {
                l_type: kind.try_into()?,
                l_whence: libc::SEEK_SET.try_into()?,
                l_start: self as i64,
                l_len: 1,
                l_pid: 0,
            };
            // SAFETY: both commands take a `flock`, and touch no other memory.
            if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
                return Err(io::Error::last_os_error().into());
            }
            anyhow::Ok((file, lock.l_type.into()))
        };
        control().with_context(|| format!("cannot lock {}", folder.root().display()))
    }
}
