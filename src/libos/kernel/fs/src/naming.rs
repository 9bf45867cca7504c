//! The rules for names in the file systems that the enclave keeps itself.
//!
//! Each check runs with the file system's names locked, and before anything has changed.

use alloc::sync::Arc;

use bellows_abi::file_call::{Removal, RenameMode};
use bellows_base::ensure;
use bellows_base::errno::Result;

use crate::inode::{Directory, IS_A_DIRECTORY, Kind, NAME_TAKEN, NO_SUCH_FILE, ancestry, same};

/// A file of such a file system, which may or may not be a directory.
pub trait Named: Directory + Sized {
    /// ENOTDIR unless it is a directory.
    fn is_empty(&self) -> Result<bool>;

    /// Fails unless the directory can take one more name.
    fn check_can_grow(&self) -> Result<()>;
}

pub fn check_not_removed(links: u32) -> Result<()> {
    ensure!(links != 0, ENOENT, "the directory is removed");
    Ok(())
}

/// Checks that a file with that many names can get one more.
pub fn check_linkable(links: u32, awaits_name: bool) -> Result<()> {
    ensure!(links != 0 || awaits_name, ENOENT, "the file is removed");
    ensure!(links < u32::MAX, EMLINK, "the file has too many names");
    Ok(())
}

pub fn check_removable(file: &impl Named, removal: Removal) -> Result<()> {
    match removal {
        Removal::File if file.kind() == Kind::Directory => return Err(IS_A_DIRECTORY),
        Removal::File => {}
        Removal::Directory => ensure!(file.is_empty()?, ENOTEMPTY, "not empty"),
    }
    Ok(())
}

/// Checks that `moved` can go from the directory `from` to a name in `to`, which `other` has now.
/// Returns whether that changes anything.
pub fn check_rename<T: Named>(
    [from, to]: [&Arc<T>; 2],
    moved: &Arc<T>,
    other: Option<&Arc<T>>,
    mode: RenameMode,
) -> Result<bool> {
    match (mode, other) {
        (RenameMode::NoReplace, Some(_)) => return Err(NAME_TAKEN),
        (RenameMode::Exchange, None) => return Err(NO_SUCH_FILE),
        (_, Some(other)) if same(other, moved) => return Ok(false),
        _ => {}
    }
    let holds =
        |outer: &Arc<T>, inner: &Arc<T>| ancestry(inner.clone()).any(|above| same(&above, outer));
    ensure!(
        !holds(moved, to),
        EINVAL,
        "a directory cannot move into itself"
    );
    match other {
        None => to.check_can_grow()?,
        Some(other) if mode == RenameMode::Exchange => {
            ensure!(
                !holds(other, from),
                EINVAL,
                "a directory cannot move into itself"
            );
        }
        Some(other) => {
            ensure!(
                !holds(other, from),
                ENOTEMPTY,
                "the new name is above the old"
            );
            let removal = match moved.kind() {
                Kind::Directory => Removal::Directory,
                _ => Removal::File,
            };
            check_removable(&**other, removal)?;
        }
    }
    Ok(true)
}
