//! File systems in enclave memory.
//!
//! A directory and its subdirectories hold each other, so only an empty, removed directory is ever
//! dropped.
//!
//! Lock order: a volume's `names`; entries or data; a record or a place.

mod data;
mod directory;
mod file;
mod space;
mod unnamed;

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;

use bellows_abi::file_call::{Access, Change, Status, Time, Usage};
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::{FsCredentials, error};
use linux_raw_sys::general::{
    F_SEAL_SEAL, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK, TMPFS_MAGIC,
};

use self::data::Data;
use self::directory::Entries;
use self::file::MemoryFile;
use self::space::{Lifetime, PAGE};
pub use self::unnamed::{anonymous_file, memory_file, segment_file};
use crate::attributes::{Attributes, now};
use crate::inode::{
    Device, Directory, Inode, Kind, LastName, Link, NOT_A_DIRECTORY, NOT_A_LINK, Object, Place,
    Socket,
};
use crate::pipe::Fifo;
use crate::vfs::ROOT_INODE;
use crate::{Vfs, attributes};

struct Volume {
    vfs: &'static Vfs,
    device: u64,
    lifetime: Lifetime,
    /// Held through every change of a name.
    names: Mutex<()>,
}

impl Volume {
    fn new(vfs: &'static Vfs, device: u64, lifetime: Lifetime) -> Arc<Self> {
        let names = Mutex::new(());
        Arc::new(Self {
            vfs,
            device,
            lifetime,
            names,
        })
    }
}

pub struct MemoryNode {
    this: Weak<Self>,
    volume: Arc<Volume>,
    inode: u64,
    record: Mutex<Record>,
    seals: AtomicU32,
    body: Body,
}

struct Record {
    attributes: Attributes,
    /// Whether it may get a name although it has none.
    awaits_name: bool,
    /// Where a file other than a directory last got a name, and that name.
    parent: Weak<MemoryNode>,
    name: Vec<u8>,
    xattrs: Vec<u8>,
}

enum Body {
    Directory {
        entries: Mutex<Entries>,
        place: Place,
    },
    File {
        data: Arc<Mutex<Data>>,
        open: Mutex<Weak<MemoryFile>>,
    },
    Symlink(Vec<u8>),
    Device(Box<dyn Device>),
    Fifo(Fifo),
    Socket(Socket),
}

impl Body {
    fn directory() -> Self {
        Self::Directory {
            entries: Mutex::default(),
            place: Place::nowhere(),
        }
    }

    fn file(lifetime: Lifetime) -> Self {
        Self::File {
            data: Arc::new(Mutex::new(Data::new(lifetime))),
            open: Mutex::new(Weak::new()),
        }
    }

    /// The type bits of its mode.
    fn format(&self) -> u32 {
        match self {
            Self::Directory { .. } => S_IFDIR,
            Self::File { .. } => S_IFREG,
            Self::Symlink(_) => S_IFLNK,
            Self::Device(_) => S_IFCHR,
            Self::Fifo(_) => S_IFIFO,
            Self::Socket(_) => S_IFSOCK,
        }
    }
}

impl MemoryNode {
    pub fn empty_root(vfs: &'static Vfs, permissions: u32) -> Arc<Self> {
        let attributes = attributes::initial(S_IFDIR | permissions, now());
        Self::new(
            Volume::new(vfs, vfs.new_device(), Lifetime::Enclave),
            ROOT_INODE,
            attributes,
            Body::directory(),
        )
    }

    fn new(volume: Arc<Volume>, inode: u64, attributes: Attributes, body: Body) -> Arc<Self> {
        let record = Mutex::new(Record {
            attributes,
            awaits_name: false,
            parent: Weak::new(),
            name: Vec::new(),
            xattrs: Vec::new(),
        });
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            volume,
            inode,
            record,
            seals: AtomicU32::new(F_SEAL_SEAL),
            body,
        })
    }

    fn is_directory(&self) -> bool {
        self.body.format() == S_IFDIR
    }

    /// Changes attributes, and notes when.
    fn update(&self, action: impl FnOnce(&mut Attributes, Time)) {
        let now = now();
        let attributes = &mut self.record.lock().attributes;
        attributes.changed = now;
        action(attributes, now);
    }

    fn note_modified(&self) {
        self.update(|attributes, now| attributes.modified = now);
    }
}

impl Inode for MemoryNode {
    fn kind(&self) -> Kind {
        Kind::of(self.body.format())
    }

    fn status(&self) -> Result<Status> {
        let (size, pages, special_device) = match &self.body {
            Body::File { data, .. } => {
                let data = data.lock();
                (data.size(), data.pages(), 0)
            }
            Body::Directory { .. } => (PAGE, 1, 0),
            Body::Symlink(target) => (target.len() as u64, 0, 0),
            Body::Fifo(_) | Body::Socket(_) => (0, 0, 0),
            Body::Device(device) => (0, 0, device.number()),
        };
        Ok(Status {
            device: self.volume.device,
            inode: self.inode,
            special_device,
            ..attributes::status(&self.record.lock().attributes, size, pages)
        })
    }

    fn usage(&self) -> Result<Usage> {
        let blocks = self.volume.lifetime.capacity() / PAGE;
        let free = self.volume.lifetime.room() / PAGE;
        Ok(Usage {
            magic: TMPFS_MAGIC.into(),
            block_size: PAGE,
            blocks,
            free_blocks: free,
            available_blocks: free,
            ..Usage::default()
        })
    }

    fn change(&self, change: Change) -> Result<()> {
        self.update(|it, now| attributes::apply(it, change, now));
        Ok(())
    }

    fn open(self: Arc<Self>, access: Access) -> Result<Object> {
        match &self.body {
            Body::Directory { .. } => Ok(Object::Directory(self)),
            Body::File { data, open } => {
                let mut open = open.lock();
                let file = open
                    .upgrade()
                    .unwrap_or_else(|| MemoryFile::new(self.clone(), data.clone()));
                *open = Arc::downgrade(&file);
                Ok(Object::Regular(file))
            }
            Body::Device(_) => Err(error!(EACCES, "a device opens only for a caller")),
            Body::Fifo(fifo) => Ok(fifo.open(access)),
            Body::Socket(_) => Err(error!(ENXIO, "a socket cannot be opened")),
            Body::Symlink(_) => Err(error!(ELOOP, "a link cannot be opened")),
        }
    }

    fn is_on_host(&self) -> bool {
        false
    }

    fn link(&self, _by: &FsCredentials) -> Result<Link> {
        match &self.body {
            Body::Symlink(target) => Ok(Link::Path(target.clone())),
            _ => Err(NOT_A_LINK),
        }
    }

    fn device(&self) -> Option<&dyn Device> {
        match &self.body {
            Body::Device(device) => Some(&**device),
            _ => None,
        }
    }

    fn xattrs(&self) -> Result<Vec<u8>> {
        Ok(self.record.lock().xattrs.clone())
    }

    fn change_xattrs(&self, change: &dyn Fn(&[u8]) -> Result<Vec<u8>>) -> Result<()> {
        self.volume.lifetime.check_room()?;
        let (now, mut record) = (now(), self.record.lock());
        record.xattrs = self.volume.lifetime.charge(|| change(&record.xattrs))?;
        record.attributes.changed = now;
        Ok(())
    }

    fn socket(&self) -> Option<&Socket> {
        match &self.body {
            Body::Socket(socket) => Some(socket),
            _ => None,
        }
    }

    fn last_name(&self) -> Option<LastName> {
        let record = self.record.lock();
        let parent = record.parent.upgrade();
        Some(LastName {
            directory: parent.map(|parent| parent as Arc<dyn Directory>),
            name: record.name.clone(),
        })
    }

    fn as_directory(self: Arc<Self>) -> Result<Arc<dyn Directory>> {
        if self.is_directory() {
            Ok(self)
        } else {
            Err(NOT_A_DIRECTORY)
        }
    }
}
