//! The file of one store. It is made only when the enclave first has something to keep.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bellows_abi::config::StoreConfig;
use bellows_abi::store_call::BLOCK_LEN;
use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::folder::{self, StoreError, StoreFolder};

/// Where a store's file is, or would be.
enum Home {
    Kept(StoreFolder),
    /// The file has no name, so it needs no lock and the kernel frees it with the process.
    Temporary,
    /// The folder cannot be made, for this reason.
    Nowhere(Errno),
}

pub struct StoreFile {
    /// The folder's.
    path: PathBuf,
    home: Home,
    file: OnceLock<Arc<File>>,
    /// The length up to which this run has set room aside. A copy of a file may have holes.
    reserved: Mutex<u64>,
}

impl StoreFile {
    pub(super) fn open(instance: &Path, config: &StoreConfig) -> Result<Self, StoreError> {
        let path: PathBuf = instance.join(&config.source).components().collect();
        folder::make_link_targets(instance, &path);
        let mut file = OnceLock::new();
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
                        file = Arc::new(found).into();
                    }
                    Home::Kept(folder)
                }
            }
        };
        Ok(Self {
            path,
            home,
            file,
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

    pub fn get(&self) -> Result<&Arc<File>, Errno> {
        self.file.get().ok_or(Errno::BADF)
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
        if self.file.get().is_some() {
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
        Ok(self.file.set(file.into()).map_err(|_| Errno::EXIST)?)
    }

    fn create_durably(&self, folder: &File, content: &[u8]) -> io::Result<File> {
        let staged = StoreFolder::STAGED_NAME;
        // What a crash left may be a link to some other file.
        _ = fs::unlinkat(folder, staged, AtFlags::empty());
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(
            folder,
            staged,
            flags,
            Mode::from_raw_mode(0o666),
        )?);
        file.write_all(content)?;
        file.sync_all()?;
        fs::renameat(folder, staged, folder, StoreFolder::FILE_NAME)?;
        folder.sync_all()?;
        // Any run may have made the folders above. It made none that it cannot read or sync.
        for above in self.path.ancestors().skip(1) {
            _ = File::open(above).and_then(|above| above.sync_all());
        }
        Ok(file)
    }

    /// Fills `into`, unless the file ends first. Returns the count.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        let (file, mut done) = (self.get()?, 0);
        while done < into.len() {
            match retry_on_intr(|| {
                rustix::io::pread(file, &mut into[done..], offset + done as u64)
            })? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.check_writable()?;
        self.get()?.write_all_at(bytes, offset)
    }

    #[allow(unsafe_code)]
    pub(super) fn reserve(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        let (fd, mut reserved) = (self.get()?.as_raw_fd(), self.reserved.lock());
        while *reserved < len {
            let [from, more] = [*reserved, len - *reserved].map(u64::cast_signed);
            // SAFETY: the call touches no memory. Unlike `fallocate`, it works on any file system.
            match unsafe { libc::posix_fallocate(fd, from, more) } {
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
