//! Keeps programs from ruining an open store through a `hostfs` mount, even if it lies outside `run/`.
//!
//! It guards against accidents. Only the enclave's own checks hold against the host.

use bellows_abi::file_call::{Access, FileCall, Handle};
use rustix::fs::{self, AtFlags, Stat};
use rustix::io::Errno;

use super::{StoreFolder, Stores};
use crate::files::Files;

impl Stores {
    /// Refuses a call that would change, move or replace a store's file or its folder.
    pub(crate) fn guard(&self, files: &Files, call: FileCall, data: &[u8]) -> Result<(), Errno> {
        let name = |len: usize, index| {
            let mut names = data.get(..len).unwrap_or_default().split(|&byte| byte == 0);
            names.nth(index).unwrap_or_default()
        };
        let held = |handle: Handle| self.holds(files.get(handle).and_then(fs::fstat));
        let reserved = |directory, name: &[u8]| {
            let ours = [StoreFolder::FILE_NAME, StoreFolder::STAGED_NAME].map(str::as_bytes);
            ours.contains(&name) && held(directory)
        };
        let taken = |directory, name: &[u8]| {
            let status = |fd| fs::statat(fd, name, AtFlags::SYMLINK_NOFOLLOW);
            reserved(directory, name) || self.holds(files.get(directory).and_then(status))
        };
        let is_harmful = match call {
            FileCall::Open { handle, access } => access != Access::Read && held(handle),
            FileCall::Change { handle, .. } => held(handle),
            FileCall::Create { directory, len, .. } | FileCall::Link { directory, len, .. } => {
                reserved(directory, name(len, 0))
            }
            FileCall::Remove { directory, len, .. } => taken(directory, name(len, 0)),
            FileCall::Rename { from, to, len, .. } => {
                taken(from, name(len, 0)) || taken(to, name(len, 1))
            }
            _ => false,
        };
        if is_harmful { Err(Errno::ROFS) } else { Ok(()) }
    }

    /// Whether this is the status of a store's file or folder.
    fn holds(&self, status: Result<Stat, Errno>) -> bool {
        let identity = |status: Stat| (status.st_dev, status.st_ino);
        let files = self.files.read();
        let mut own = files.iter().flat_map(|store| {
            let file = store.get().ok().map(fs::fstat);
            store.folder().map(fs::fstat).into_iter().chain(file)
        });
        status
            .map(identity)
            .is_ok_and(|it| own.any(|own| own.map(identity) == Ok(it)))
    }
}
