//! Opening a file that a path has led to.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::file_call::Access;
use bellows_base::ensure;
use bellows_base::errno::Result;
use linux_raw_sys::general::{
    CAP_FSETID, IN_MODIFY, IN_OPEN, O_ACCMODE, O_CLOEXEC, O_CREAT, O_EXCL, O_NOATIME, O_NOCTTY,
    O_RDONLY, O_TRUNC, O_WRONLY, R_OK, W_OK,
};

use crate::inode::{IS_A_DIRECTORY, Kind, Object};
use crate::{Caller, Node, OpenFile, Vfs, permission};
/// Whether the call that opens a file has made it, and so needs no permission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    New,
    Existing,
}

impl OpenFile {
    /// `flags` are those of `open`, all of which the file remembers.
    pub fn open(caller: &dyn Caller, node: Node, flags: u32, age: Age) -> Result<Arc<Self>> {
        let (vfs, by) = (caller.files().vfs, caller.credentials());
        let truncates = flags & O_TRUNC != 0 && age == Age::Existing;
        let (access, wanted) = match flags & O_ACCMODE {
            O_RDONLY if !truncates => (Access::Read, R_OK),
            O_WRONLY => (Access::Write, W_OK),
            _ => (Access::Both, R_OK | W_OK),
        };
        ensure!(
            node.kind() != Kind::Symlink,
            ELOOP,
            "a link, and O_NOFOLLOW is set"
        );
        if node.kind() == Kind::Directory && (access != Access::Read || flags & O_CREAT != 0) {
            return Err(IS_A_DIRECTORY);
        }
        if age == Age::Existing {
            permission::check(&by, &*node, wanted)?;
        }
        if flags & O_NOATIME != 0 {
            permission::check_owner(&by, &*node)?;
        }
        let opened = vfs.uses.open(caller, &node, access, flags)?;
        let object = match node.device() {
            Some(device) => Object::Channel(device.open(caller, flags)?),
            None => node.clone().open(access)?,
        };
        let file = Self::new(
            node,
            object,
            flags & !(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC),
        );
        file.opened.call_once(|| opened);
        let may_lend_ids =
            access != Access::Read && !by.has(CAP_FSETID) && file.node.has_permissions();
        file.clears_set_id
            .store(may_lend_ids && file.node.kind() == Kind::Regular, Relaxed);
        file.announce(IN_OPEN);
        if truncates && file.node.kind() == Kind::Regular {
            file.resize(0)?;
        }
        Ok(file)
    }
}

impl Vfs {
    /// `truncate`, which counts as a use of the file and not as an opening.
    pub fn truncate(&'static self, caller: &dyn Caller, node: Node, size: u64) -> Result<()> {
        let by = caller.credentials();
        match node.kind() {
            Kind::Directory => return Err(IS_A_DIRECTORY),
            kind => ensure!(kind == Kind::Regular, EINVAL, "not a regular file"),
        }
        permission::check(&by, &*node, W_OK)?;
        let _opened = self.uses.open(caller, &node, Access::Write, 0)?;
        let file = OpenFile::new(node.clone(), node.clone().open(Access::Write)?, O_WRONLY);
        file.clears_set_id
            .store(!by.has(CAP_FSETID) && node.has_permissions(), Relaxed);
        file.resize(size)?;
        self.watches.notify(&node, IN_MODIFY);
        Ok(())
    }
}
