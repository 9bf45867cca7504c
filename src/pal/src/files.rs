//! The host's side of file calls: mounted directories and the standard streams.
//!
//! A handle starts as an `O_PATH` descriptor, which pins a file without opening it. Calls that
//! such a descriptor cannot serve go through its link in `/proc/self/fd`, which leads to the same
//! file whatever has happened to its names.

mod attributes;
mod instance;
mod names;
mod streams;
#[cfg(test)]
mod tests;

use crate::stores::StoreFolder;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::sync::{LazyLock, OnceLock};

use bellows_abi::config::{Mount, MountKind};
use bellows_abi::file_call::{Access, Allocation, FileCall, Handle, NewKind, Seek};
use parking_lot::Mutex;
use rustix::fs::{self, FallocateFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};
use zerocopy::IntoBytes;

use self::instance::InstanceFiles;
pub use self::instance::{MARKER_PREFIX, ORIGIN_LINK};

/// A mount's source cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot open {} to mount it at {target}: {cause}; create that directory or change `mount` in Occlum.json",
    path.display()
)]
pub struct FilesError {
    path: PathBuf,
    target: String,
    cause: io::Error,
}

/// What the host holds open for an enclave.
#[derive(Debug)]
pub struct Files {
    /// The source of each mount that has one.
    roots: Vec<Option<Held>>,
    handles: Mutex<HashMap<Handle, Held>>,
    folder: PathBuf,
    /// Filled before any root is opened.
    instance: OnceLock<InstanceFiles>,
}

/// What a handle stands for.
#[derive(Clone, Debug)]
struct Held {
    fd: Arc<OwnedFd>,
    /// Whether it is one of the instance's own files.
    is_read_only: bool,
}

impl Held {
    fn new(fd: impl Into<Arc<OwnedFd>>, is_read_only: bool) -> Self {
        let fd = fd.into();
        Self { fd, is_read_only }
    }
}

impl Files {
    /// Opens the sources of `mounts`, which may be relative to `instance`, and takes copies of
    /// this process's standard streams.
    pub fn new(instance: &Path, mounts: &[Mount]) -> Result<Self, FilesError> {
        let streams = [
            io::stdin().as_fd(),
            io::stdout().as_fd(),
            io::stderr().as_fd(),
        ]
        .map(|stream| stream.try_clone_to_owned().ok());
        let handles = (0..)
            .zip(streams)
            .filter_map(|(handle, fd)| Some((handle, Held::new(fd?, false))))
            .collect();
        let mut files = Self {
            roots: Vec::new(),
            handles: Mutex::new(handles),
            folder: instance.into(),
            instance: OnceLock::new(),
        };
        files.roots = mounts
            .iter()
            .map(|mount| files.open_source(mount))
            .collect::<Result<_, _>>()?;
        Ok(files)
    }

    pub(crate) fn instance_folder(&self) -> &Path {
        &self.folder
    }

    fn open_source(&self, mount: &Mount) -> Result<Option<Held>, FilesError> {
        let MountKind::Host { source } = &mount.kind else {
            return Ok(None);
        };
        let path = self.folder.join(source);
        self.open_root(&path).map(Some).map_err(|cause| FilesError {
            path,
            target: mount.target.clone(),
            cause,
        })
    }

    fn open_root(&self, path: &Path) -> io::Result<Held> {
        let fd = fs::open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        if self.instance.get().is_none() {
            _ = self.instance.set(InstanceFiles::of(&self.folder)?);
        }
        let is_read_only = self.guarded().contains(&fd)?;
        Ok(Held::new(fd, is_read_only))
    }

    /// With no root open there is nothing to guard.
    fn guarded(&self) -> &InstanceFiles {
        static NONE: LazyLock<InstanceFiles> = LazyLock::new(InstanceFiles::default);
        self.instance.get().unwrap_or(&NONE)
    }

    /// Refuses a folder for a program's store that would be among the instance's own files. As in
    /// Occlum, the folder above must exist.
    pub(crate) fn check_store_folder(&self, source: &str) -> io::Result<()> {
        let path = self.folder.join(source);
        let (folder, name) = match path.parent().zip(path.file_name()) {
            Some((above, name)) if !path.exists() => (above, name.as_bytes()),
            _ => (&*path, StoreFolder::FILE_NAME.as_bytes()),
        };
        let folder = self.open_root(folder)?;
        Ok(self.guarded().check_name(&folder, name)?)
    }

    /// Opens one more root, after those of the mounts, for an export. That runs no program and goes
    /// where the user says, so the instance's files are no longer guarded.
    pub(crate) fn add_root(&mut self, folder: &Path) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = fs::open(folder, flags, Mode::empty())?;
        self.roots.push(Some(Held::new(fd, false)));
        self.instance = InstanceFiles::default().into();
        Ok(())
    }

    /// Holds a stream that came with a request.
    pub(crate) fn adopt(&self, handle: Handle, stream: Arc<OwnedFd>) {
        self.handles.lock().insert(handle, Held::new(stream, false));
    }

    /// Serves a call, whose input and output are at the start of `data`. It may block, and holds
    /// no lock while it does.
    pub fn serve(&self, call: FileCall, data: &mut [u8]) -> io::Result<u64> {
        Ok(retry_on_intr(|| self.attempt(call, data))?)
    }

    fn attempt(&self, call: FileCall, data: &mut [u8]) -> Result<u64, Errno> {
        match call {
            FileCall::Root { mount, new } => {
                let root = self.roots.get(mount).cloned().flatten();
                self.hold(new, root.ok_or(Errno::INVAL)?, data)?;
            }
            FileCall::RootAt { new, len } => {
                let root = self.open_root(&self.folder.join(OsStr::from_bytes(part(data, len)?)));
                self.hold(
                    new,
                    root.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?,
                    data,
                )?;
            }
            FileCall::Lookup {
                directory,
                new,
                len,
            } => {
                let (directory, name) = (self.held(directory)?, part(data, len)?);
                let fd = names::lookup(&directory.fd, name)?;
                let is_read_only = self.guarded().owns(&directory, name, &fd)?;
                self.hold(new, Held::new(fd, is_read_only), data)?;
            }
            FileCall::Create {
                directory,
                new,
                kind,
                mode,
                len,
            } => {
                let (name, target) = names::two_strings(part(data, len)?)?;
                let directory = match kind {
                    NewKind::Unnamed | NewKind::Unnameable => self.changeable(directory)?.fd,
                    _ => self.changeable_at(directory, name)?,
                };
                let fd = names::create(&directory, kind, mode, name, target)?;
                self.hold(new, Held::new(fd, false), data)?;
            }
            FileCall::Open { handle, access } => {
                let held = match access {
                    Access::Read => self.held(handle)?,
                    Access::Write | Access::Both => self.changeable(handle)?,
                };
                let opened = Held::new(reopen(&held.fd, access)?, held.is_read_only);
                self.handles.lock().insert(handle, opened);
            }
            FileCall::Close(handle) => {
                let fd = self.handles.lock().remove(&handle);
                fd.ok_or(Errno::BADF)?;
            }
            FileCall::Status(handle) => {
                give(data, attributes::status(&*self.get(handle)?)?.as_bytes())?
            }
            FileCall::Usage(handle) => {
                give(data, attributes::usage(&*self.get(handle)?)?.as_bytes())?
            }
            FileCall::Change { handle, change } => {
                attributes::change(&self.changeable(handle)?.fd, change)?
            }
            FileCall::ReadLink(handle) => {
                return fs::readlinkat_raw(self.get(handle)?, c"", data).map(count);
            }
            FileCall::List { directory, cursor } => {
                return names::list(&*self.get(directory)?, cursor, data).map(count);
            }
            FileCall::Link {
                handle,
                directory,
                len,
            } => {
                let (file, name) = (self.changeable(handle)?, part(data, len)?);
                names::link(&file.fd, &*self.changeable_at(directory, name)?, name)?;
            }
            FileCall::Remove {
                directory,
                removal,
                len,
            } => {
                let name = part(data, len)?;
                names::remove(&*self.changeable_at(directory, name)?, removal, name)?;
            }
            FileCall::Rename {
                from,
                to,
                mode,
                len,
            } => {
                let (old, new) = names::two_strings(part(data, len)?)?;
                let (from, to) = (self.changeable_at(from, old)?, self.changeable_at(to, new)?);
                names::rename(&from, old, &to, new, mode)?;
            }
            FileCall::Read {
                handle,
                offset,
                len,
            } => {
                let (fd, into) = (self.get(handle)?, part(data, len)?);
                return match offset {
                    Some(offset) => rustix::io::pread(fd, into, offset),
                    None => rustix::io::read(fd, into),
                }
                .map(count);
            }
            FileCall::Write {
                handle,
                offset,
                len,
            } => {
                let (fd, bytes) = (self.get(handle)?, part(data, len)?);
                return match offset {
                    Some(offset) => rustix::io::pwrite(fd, bytes, offset),
                    None => rustix::io::write(fd, bytes),
                }
                .map(count);
            }
            FileCall::Append { handle, len } => {
                const AT_POSITION: u64 = u64::MAX;
                let bytes = [io::IoSlice::new(part(data, len)?)];
                return rustix::io::pwritev2(
                    self.get(handle)?,
                    &bytes,
                    AT_POSITION,
                    ReadWriteFlags::APPEND,
                )
                .map(count);
            }
            FileCall::Seek { handle, to } => return fs::seek(self.get(handle)?, seek_from(to)),
            FileCall::Resize { handle, size } => fs::ftruncate(self.get(handle)?, size)?,
            FileCall::Allocate {
                handle,
                mode,
                offset,
                len,
            } => fs::fallocate(self.get(handle)?, allocation_flags(mode), offset, len)?,
            FileCall::Sync(handle) => sync(&*self.get(handle)?)?,
            FileCall::Flags(handle) => {
                return Ok(fs::fcntl_getfl(self.get(handle)?)?.bits().into());
            }
            FileCall::SetFlags { handle, flags } => streams::set_flags(&*self.get(handle)?, flags)?,
            FileCall::Control { handle, request } => {
                streams::control(&*self.get(handle)?, request, data)?
            }
        }
        Ok(0)
    }

    pub(crate) fn get(&self, handle: Handle) -> Result<Arc<OwnedFd>, Errno> {
        self.held(handle).map(|held| held.fd)
    }

    /// Another open description of a file that is open for reading and writing.
    pub(crate) fn reopen_writable(&self, handle: Handle) -> Result<OwnedFd, Errno> {
        let fd = self.get(handle)?;
        if !fs::fcntl_getfl(&fd)?.contains(OFlags::RDWR) {
            return Err(Errno::ACCESS);
        }
        reopen(&fd, Access::Both)
    }

    fn held(&self, handle: Handle) -> Result<Held, Errno> {
        self.handles.lock().get(&handle).cloned().ok_or(Errno::BADF)
    }

    /// A file that programs may change. Calls on content need no such check, since they take a
    /// handle that was opened for writing.
    fn changeable(&self, handle: Handle) -> Result<Held, Errno> {
        let held = self.held(handle)?;
        self.guarded().check_file(&held).map(|()| held)
    }

    /// A directory in which programs may make, move or remove `name`.
    fn changeable_at(&self, directory: Handle, name: &[u8]) -> Result<Arc<OwnedFd>, Errno> {
        let held = self.held(directory)?;
        self.guarded().check_name(&held, names::plain(name)?)?;
        Ok(held.fd)
    }

    /// Keeps `held` as `handle`, and gives its status.
    fn hold(&self, handle: Handle, held: Held, data: &mut [u8]) -> Result<(), Errno> {
        give(data, attributes::status(&held.fd)?.as_bytes())?;
        self.handles.lock().insert(handle, held);
        Ok(())
    }
}

/// A path that leads to the very file that `fd` holds, even if that is a link.
fn pinned_path(fd: &OwnedFd) -> String {
    // Otherwise a program in a bare chroot would only be told that its files are missing.
    static CHECK: Once = Once::new();
    CHECK.call_once(|| {
        if !Path::new("/proc/self/fd").exists() {
            let line = b"occlum: files in hostfs mounts cannot be opened without /proc; mount it\n";
            _ = rustix::io::write(rustix::stdio::stderr(), line);
        }
    });
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

fn file_type(fd: &OwnedFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(fs::fstat(fd)?.st_mode))
}

fn reopen(fd: &OwnedFd, access: Access) -> Result<OwnedFd, Errno> {
    if file_type(fd)? != FileType::RegularFile {
        return Err(Errno::ACCESS);
    }
    let flags = match access {
        Access::Read => OFlags::RDONLY,
        Access::Write => OFlags::WRONLY,
        Access::Both => OFlags::RDWR,
    };
    fs::open(pinned_path(fd), flags | OFlags::CLOEXEC, Mode::empty())
}

fn sync(fd: &OwnedFd) -> Result<(), Errno> {
    match file_type(fd)? {
        FileType::Directory => fs::fsync(names::open_directory(fd)?),
        _ => fs::fsync(fd),
    }
}

/// A negative offset reaches the kernel as it came, to be refused there.
fn seek_from(to: Seek) -> SeekFrom {
    match to {
        Seek::Start(offset) => SeekFrom::Start(offset.cast_unsigned()),
        Seek::Current(offset) => SeekFrom::Current(offset),
        Seek::End(offset) => SeekFrom::End(offset),
        Seek::Data(offset) => SeekFrom::Data(offset.cast_unsigned()),
        Seek::Hole(offset) => SeekFrom::Hole(offset.cast_unsigned()),
    }
}

fn allocation_flags(mode: Allocation) -> FallocateFlags {
    match mode {
        Allocation::Extend => FallocateFlags::empty(),
        Allocation::KeepSize => FallocateFlags::KEEP_SIZE,
        Allocation::PunchHole => FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE,
    }
}

fn part(data: &mut [u8], len: usize) -> Result<&mut [u8], Errno> {
    data.get_mut(..len).ok_or(Errno::INVAL)
}

fn give(data: &mut [u8], output: &[u8]) -> Result<(), Errno> {
    part(data, output.len())?.copy_from_slice(output);
    Ok(())
}

fn count(len: usize) -> u64 {
    len as u64
}
