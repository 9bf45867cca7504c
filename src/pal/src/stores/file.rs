//! The file of one store. It is made only when the enclave first has something to keep.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bellows_abi::config::StoreConfig;
use bellows_abi::store_call::BLOCK_LEN;
use parking_lot::{Mutex, RwLock};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::folder::{self, StoreError, StoreFolder};
use super::snapshot::Snapshot;

/// Where a store's file is, or would be.
enum Home {
    Kept(StoreFolder),
    /// The file has no name, so it needs no lock and the kernel frees it with the process.
    Temporary,
    /// The folder cannot be made, for this reason.
    Nowhere(Errno),
}

pub struct StoreFile {
    pub(super) source: String,
    /// The copies that are being made.
    pub(super) snapshots: RwLock<Vec<Weak<Snapshot>>>,
    /// The folder's.
    path: PathBuf,
    home: Home,
    file: RwLock<Option<Arc<File>>>,
    /// What is to take its place.
    staged: RwLock<Option<Arc<File>>>,
    /// The length up to which this run has set room aside. A copy of a file may have holes.
    reserved: Mutex<u64>,
}

impl StoreFile {
    pub(super) fn open(instance: &Path, config: &StoreConfig) -> Result<Self, StoreError> {
        let path: PathBuf = instance.join(&config.source).components().collect();
        folder::make_link_targets(instance, &path);
        let mut file = None;
        let home = if config.temporary {
            Home::Temporary
        } else {
            let obstacle = folder::make(&path)?;
            match StoreFolder::lock(&path)? {
                None => Home::Nowhere(obstacle.unwrap_or(Errno::NOENT)),
                Some(folder) => {
                    StoreFolder::check_not_occlums(&path)?;
                    let name = path.join(StoreFolder::FILE_NAME);
                    if let Some(found) = existing(&folder).map_err(StoreError::at(&name))? {
                        file = Some(Arc::new(found));
                    }
                    Home::Kept(folder)
                }
            }
        };
        Ok(Self {
            source: config.source.clone(),
            snapshots: RwLock::default(),
            path,
            home,
            file: RwLock::new(file),
            staged: RwLock::default(),
            reserved: Mutex::default(),
        })
    }

    pub fn is_kept(&self) -> bool {
        self.folder().is_some()
    }

    pub(super) fn folder(&self) -> Option<&File> {
        match &self.home {
            Home::Kept(folder) => Some(&folder.directory),
            _ => None,
        }
    }

    /// The file that takes writes.
    pub fn get(&self) -> Result<Arc<File>, Errno> {
        self.staged
            .read()
            .clone()
            .map_or_else(|| self.current(), Ok)
    }

    fn current(&self) -> Result<Arc<File>, Errno> {
        self.file.read().clone().ok_or(Errno::BADF)
    }

    fn check_writable(&self) -> Result<(), Errno> {
        match &self.home {
            Home::Kept(folder) if !folder.is_writable => Err(Errno::ROFS),
            Home::Nowhere(obstacle) => Err(*obstacle),
            _ => Ok(()),
        }
    }

    pub fn create(&self, content: &[u8]) -> io::Result<()> {
        self.check_writable()?;
        if let Some(staged) = &*self.staged.read() {
            return staged.write_all_at(content, 0);
        }
        if self.current().is_ok() {
            return Err(Errno::EXIST.into());
        }
        let file = match self.folder() {
            Some(folder) => self.create_durably(folder, content).inspect_err(|_| {
                _ = fs::unlinkat(folder, StoreFolder::STAGED_NAME, AtFlags::empty());
            })?,
            None => {
                let mut file = std::fs::create_dir_all(&self.path)
                    .and_then(|()| tempfile::tempfile_in(&self.path))
                    .map_err(|error| folder::obstacle(&error).map_or(error, Into::into))?;
                file.write_all(content)?;
                file
            }
        };
        *self.file.write() = Some(file.into());
        Ok(())
    }

    fn create_durably(&self, folder: &File, content: &[u8]) -> io::Result<File> {
        let mut file = new_staged(folder)?;
        file.write_all(content)?;
        put_in_place(folder, &file)?;
        // Any run may have made the folders above. It made none that it cannot read or sync.
        for above in self.path.ancestors().skip(1) {
            _ = File::open(above).and_then(|above| above.sync_all());
        }
        Ok(file)
    }

    /// Starts the file that is to take this one's place, with the same mode and owner.
    pub(super) fn stage(&self) -> io::Result<()> {
        self.check_writable()?;
        let old = self.current()?.metadata()?;
        let file = new_staged(self.folder().ok_or(Errno::INVAL)?)
            .map_err(|error| folder::obstacle(&error).map_or(error, Into::into))?;
        // Only root may give a file away, and not every file system has modes.
        _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        _ = file.set_permissions(old.permissions());
        *self.staged.write() = Some(file.into());
        *self.reserved.lock() = 0;
        Ok(())
    }

    pub(super) fn replace(&self) -> io::Result<()> {
        let mut staged = self.staged.write();
        let (folder, file) = self.folder().zip(staged.as_ref()).ok_or(Errno::INVAL)?;
        put_in_place(folder, file)?;
        *self.file.write() = staged.take();
        Ok(())
    }

    /// Removes a staged file, if there is one.
    pub(super) fn unstage(&self) {
        if let Some((_, folder)) = self.staged.read().as_ref().zip(self.folder()) {
            _ = fs::unlinkat(folder, StoreFolder::STAGED_NAME, AtFlags::empty());
        }
    }

    /// Fills `into`, unless the file ends first. Returns the count.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        let (file, mut done) = (self.current()?, 0);
        while done < into.len() {
            match retry_on_intr(|| {
                rustix::io::pread(&file, &mut into[done..], offset + done as u64)
            })? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.check_writable()?;
        for snapshot in self.snapshots.read().iter().filter_map(Weak::upgrade) {
            snapshot.preserve(offset, bytes.len());
        }
        self.get()?.write_all_at(bytes, offset)
    }

    #[allow(unsafe_code)]
    pub(super) fn reserve(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        let (file, mut reserved) = (self.get()?, self.reserved.lock());
        while *reserved < len {
            let [from, more] = [*reserved, len - *reserved].map(u64::cast_signed);
            // SAFETY: the call touches no memory. Unlike `fallocate`, it works on any file system.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), from, more) } {
                0 => *reserved = len,
                libc::EINTR => {}
                errno => return Err(io::Error::from_raw_os_error(errno)),
            }
        }
        Ok(())
    }

    /// The blocks that the disk has room for.
    pub(super) fn room(&self) -> io::Result<u64> {
        let mut places = self.path.ancestors().map(fs::statvfs);
        let disk = places.find_map(Result::ok).ok_or(Errno::NOENT)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize) / BLOCK_LEN as u64)
    }
}

fn new_staged(folder: &File) -> io::Result<File> {
    let name = StoreFolder::STAGED_NAME;
    // What a crash left may be a link to some other file.
    _ = fs::unlinkat(folder, name, AtFlags::empty());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, Mode::from_raw_mode(0o666))?.into())
}

fn put_in_place(folder: &File, staged: &File) -> io::Result<()> {
    staged.sync_all()?;
    fs::renameat(
        folder,
        StoreFolder::STAGED_NAME,
        folder,
        StoreFolder::FILE_NAME,
    )?;
    folder.sync_all()
}

fn existing(folder: &StoreFolder) -> io::Result<Option<File>> {
    let access = if folder.is_writable {
        OFlags::RDWR
    } else {
        OFlags::RDONLY
    };
    // The lock would not cover a link's target, and opening a pipe would hang.
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let not_regular = || io::Error::new(ErrorKind::InvalidData, "it is not a regular file");
    match fs::openat(
        &folder.directory,
        StoreFolder::FILE_NAME,
        flags,
        Mode::empty(),
    )
    .map(File::from)
    {
        Ok(file) if file.metadata()?.is_file() => Ok(Some(file)),
        Ok(_) | Err(Errno::LOOP | Errno::ISDIR) => Err(not_regular()),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
