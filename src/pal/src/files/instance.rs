//! Keeps programs from changing the instance's own files, which the host reads and runs.
//!
//! The files are known in two ways. Their names hold for files that do not exist yet, and for those
//! that a build replaces while an enclave runs. Their identities hold however a mount reaches them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::{Held, pinned_path};

/// Every name in an instance's folder that starts with this is the instance's own.
pub const MARKER_PREFIX: &str = ".__occlum_";
/// In an instance that runs on behalf of another, a link to that one. Both are then guarded.
pub const ORIGIN_LINK: &str = ".__occlum_origin";

/// The last lies in the first, but is a link to the command, which may be anywhere.
const OWN_PATHS: [&str; 10] = [
    "build",
    "image",
    "image-attributes.json",
    "previous-images",
    "run",
    "Occlum.json",
    ".sgx_mode",
    ".__occlum_status",
    ".__occlum_added",
    "build/bin/occlum-run",
];
/// Linux follows no more in one path.
const MAX_LINKS: usize = 40;

/// A device and an inode.
type Identity = (u64, u64);

/// What a program may not do to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Protection {
    /// Move or remove it, since it is a folder on the way to the instance's files.
    InPlace,
    /// Change it, or anything in it.
    ReadOnly,
}

#[derive(Debug)]
struct GuardedName {
    folder: Identity,
    name: Vec<u8>,
    protection: Protection,
}

#[derive(Debug)]
struct GuardedFile {
    /// Keeps the identity from going to another file.
    fd: Arc<OwnedFd>,
    protection: Protection,
}

/// An instance's own files, and the ways to them. The default guards nothing.
#[derive(Debug, Default)]
pub struct InstanceFiles {
    names: Vec<GuardedName>,
    files: HashMap<Identity, GuardedFile>,
    /// Those with several hard links, each with a path. Finding them reads every folder, so it
    /// waits until a program wants to change such a file.
    linked: OnceLock<HashMap<Identity, PathBuf>>,
}

impl InstanceFiles {
    pub fn of(instance: &Path) -> io::Result<Self> {
        let mut guarded = Self::default();
        let root = Arc::new(pin(CWD, "/".as_ref())?);
        let path = path::absolute(instance)?;
        let folder = guarded.follow(root, &path, Protection::InPlace)?;
        let folder = folder.ok_or(Errno::NOENT)?;
        let origin = guarded.follow(folder.clone(), ORIGIN_LINK.as_ref(), Protection::InPlace)?;
        for folder in [folder].into_iter().chain(origin) {
            for path in OWN_PATHS {
                guarded.follow(folder.clone(), path.as_ref(), Protection::ReadOnly)?;
            }
        }
        Ok(guarded)
    }

    /// Gives `last` to what `path` leads to from the folder `at`, and returns that if it exists.
    /// The folders and links on the way are guarded too, and so is the first missing name.
    fn follow(
        &mut self,
        mut at: Arc<OwnedFd>,
        path: &Path,
        last: Protection,
    ) -> Result<Option<Arc<OwnedFd>>> {
        let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        let (mut rest, mut links) = (backwards(path), 0);
        while let Some(name) = rest.pop() {
            let folder = identity(&fs::fstat(&at)?);
            let mut guard_name = |protection| {
                self.names.push(GuardedName {
                    folder,
                    name: name.as_bytes().to_vec(),
                    protection,
                });
            };
            let fd = match pin(&at, &name) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {
                    guard_name(Protection::ReadOnly);
                    return Ok(None);
                }
                other => Arc::new(other?),
            };
            let status = fs::fstat(&fd)?;
            let kind = FileType::from_raw_mode(status.st_mode);
            let protection = match kind {
                FileType::Directory if rest.is_empty() => last,
                FileType::Directory => Protection::InPlace,
                _ => Protection::ReadOnly,
            };
            guard_name(protection);
            let file = self.files.entry(identity(&status)).or_insert(GuardedFile {
                fd: fd.clone(),
                protection,
            });
            file.protection = file.protection.max(protection);
            if kind != FileType::Symlink {
                at = fd;
            } else if links < MAX_LINKS {
                links += 1;
                let target = fs::readlinkat(&fd, c"", Vec::new())?;
                rest.extend(backwards(OsStr::from_bytes(target.as_bytes()).as_ref()));
            } else {
                return Ok(None);
            }
        }
        Ok(Some(at))
    }

    /// Whether a mount's source is one of the instance's folders, or lies in one.
    pub fn contains(&self, source: &OwnedFd) -> Result<bool> {
        let mut current = identity(&fs::fstat(source)?);
        let mut above = pin(source, "..".as_ref());
        while self.of_file(current) != Some(Protection::ReadOnly) {
            let folder = match above {
                // Neither can the host go through that folder to a file in the source.
                Err(Errno::ACCESS) => return Ok(false),
                other => other?,
            };
            let parent = identity(&fs::fstat(&folder)?);
            if parent == current {
                return Ok(false);
            }
            (current, above) = (parent, pin(&folder, "..".as_ref()));
        }
        Ok(true)
    }

    /// Whether `file`, which was found by `name` in `directory`, is the instance's own.
    pub fn owns(&self, directory: &Held, name: &[u8], file: &OwnedFd) -> Result<bool> {
        let by_identity = self.of_file(identity(&fs::fstat(file)?));
        Ok(self.of_name(directory, name)?.max(by_identity) == Some(Protection::ReadOnly))
    }

    /// Refuses to make, move, replace or remove a guarded name.
    pub fn check_name(&self, directory: &Held, name: &[u8]) -> Result<()> {
        // A file system that ignores case has other names for the same entry.
        let by_identity = match fs::statat(&directory.fd, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            status => self.of_file(identity(&status?)),
        };
        refuse_if(self.of_name(directory, name)?.or(by_identity).is_some())
    }

    /// Refuses to change one of the instance's files, or to give it another name.
    pub fn check_file(&self, file: &Held) -> Result<()> {
        refuse_if(file.is_read_only || self.is_linked_to(&fs::fstat(&file.fd)?))
    }

    fn of_file(&self, file: Identity) -> Option<Protection> {
        self.files.get(&file).map(|file| file.protection)
    }

    fn of_name(&self, directory: &Held, name: &[u8]) -> Result<Option<Protection>> {
        if directory.is_read_only {
            return Ok(Some(Protection::ReadOnly));
        }
        let folder = identity(&fs::fstat(&directory.fd)?);
        let is_marker = |name: &[u8]| name.starts_with(MARKER_PREFIX.as_bytes());
        let matches = |own: &[u8]| own == name || (is_marker(own) && is_marker(name));
        let names = self.names.iter();
        let matching = names.filter(|own| own.folder == folder && matches(&own.name));
        Ok(matching.map(|own| own.protection).max())
    }

    /// Whether another hard link of this file lies in one of the instance's folders.
    fn is_linked_to(&self, status: &Stat) -> bool {
        if status.st_nlink < 2 || FileType::from_raw_mode(status.st_mode) == FileType::Directory {
            return false;
        }
        let linked = self.linked.get_or_init(|| self.find_linked());
        let path = linked.get(&identity(status));
        path.is_some_and(|path| fs::lstat(path).is_ok_and(|own| identity(&own) == identity(status)))
    }

    fn find_linked(&self) -> HashMap<Identity, PathBuf> {
        let own = self.files.values();
        let folders = own.filter(|file| file.protection == Protection::ReadOnly);
        folders
            .flat_map(|folder| WalkDir::new(pinned_path(&folder.fd) + "/."))
            .filter_map(|entry| {
                let entry = entry.ok().filter(|entry| !entry.file_type().is_dir())?;
                let status = entry.metadata().ok().filter(|status| status.nlink() > 1)?;
                Some(((status.dev(), status.ino()), entry.into_path()))
            })
            .collect()
    }
}

fn identity(status: &Stat) -> Identity {
    (status.st_dev, status.st_ino)
}

fn pin(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(folder, name, flags, Mode::empty())
}

fn refuse_if(is_guarded: bool) -> Result<()> {
    if is_guarded { Err(Errno::ROFS) } else { Ok(()) }
}
