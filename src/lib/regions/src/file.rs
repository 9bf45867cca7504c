//! A region's file, in a folder that the enclaves share.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{self, Path};
use std::sync::Arc;

use crate::identity::target_of;
use crate::layout::{MAGIC, OWNER_SEAT, OWNER_TARGET, PAGES_START};
use crate::platform::{Area, Platform};
use crate::types::Result;
use crate::{Error, MAX_SIZE, PAGE_SIZE};

/// Only the folder's own mode keeps other users out, since containers may run as any.
const MODE: u32 = 0o666;

/// The name that the handshake binds, so that the host cannot swap two regions of one owner.
pub fn name(path: &Path) -> Result<Vec<u8>> {
    let name = path
        .file_name()
        .ok_or(Error::Invalid("a region's path must end in a name"))?;
    Ok(name.as_bytes().into())
}

pub fn is_owned(area: &dyn Area) -> bool {
    area.taken(1 << OWNER_SEAT) != 0
}

/// Maps the region at `path`, which may have lost its owner.
pub fn open(platform: &dyn Platform, path: &Path) -> Result<Arc<dyn Area>> {
    let failure = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => Error::NotFound,
        _ => Error::System("open the region's file", error),
    };
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(failure)?;
    let len = usize::try_from(file.metadata().map_err(failure)?.len()).unwrap_or(0);
    let mut magic = [0; MAGIC.len()];
    let is_whole = len.is_multiple_of(PAGE_SIZE) && (PAGES_START..2 * MAX_SIZE).contains(&len);
    if !is_whole || file.read_exact_at(&mut magic, 0).is_err() || magic != *MAGIC {
        return Err(Error::Invalid(
            "the file at that path is no region of this version of the library",
        ));
    }
    platform.map(&file, len)
}

/// A file that its owner removes, unless another has taken its place.
pub struct Owned {
    path: path::PathBuf,
    inode: u64,
}

impl Owned {
    pub fn remove(&self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|it| it.ino() == self.inode) {
            // What is left has no owner, and the next one replaces it.
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Makes the file whole under another name first. It replaces a region whose owner is gone.
pub fn create(platform: &dyn Platform, path: &Path, len: usize) -> Result<(Arc<dyn Area>, Owned)> {
    let failure = |error: io::Error| Error::System("make the region's file", error);
    let (path, report) = (
        path::absolute(path).map_err(failure)?,
        platform.report(&[0; _], &[0; _])?,
    );
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).map_err(failure)?;
    let inode = file.as_file().metadata().map_err(failure)?.ino();
    let area = platform.map(file.as_file(), len)?;
    // A full disk must fail here, and not at a later store to the mapping.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len as u64)
        .map_err(|errno| failure(errno.into()))?;
    file.as_file()
        .set_permissions(Permissions::from_mode(MODE))
        .map_err(failure)?;
    file.as_file().write_all_at(MAGIC, 0).map_err(failure)?;
    area.write(OWNER_TARGET, &target_of(&report));
    if !area.take_seat(OWNER_SEAT) {
        return Err(Error::Invalid(
            "a region's folder must be on a file system that has locks",
        ));
    }
    // With the old owner's seat, no other new owner removes a file at the same time.
    let _old = match open(platform, &path) {
        Err(Error::NotFound) => None,
        Ok(old) if old.take_seat(OWNER_SEAT) => {
            Some((fs::remove_file(&path).map_err(failure)?, old))
        }
        _ => return Err(Error::Exists),
    };
    match file.persist_noclobber(&path) {
        Ok(_) => Ok((area, Owned { path, inode })),
        Err(error) if error.error.kind() == ErrorKind::AlreadyExists => Err(Error::Exists),
        Err(error) => Err(failure(error.error)),
    }
}
