//! The image under an encrypted store, as one tree. A further store is the same with no image.
//!
//! A file is in one layer. A *lower* file is the image's, or one that boot made; its node is kept
//! by its directory. Its first change copies it up, and the same node then stands for an *upper*
//! file, so whatever had it open stays right. Its content stays in the image, at its *origin*,
//! until that changes too. The store alone says what an upper file is, and its node goes with its
//! last use unless it knows something that the store does not.
//!
//! Lock order: a file's `copying`; a volume's `names`; a directory's entries; a volume's tables;
//! a file's reader; the store; a layer or a place. Dropping a node takes the tables and the store.

mod attached;
mod boot;
mod copy_up;
mod directory;
mod entries;
mod file;
mod naming;
mod origin;
mod upgrade;
mod volume;
mod writeback;

pub use self::writeback::run_aside;

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::file_call::{Access, Change, Status, Usage};
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::{FsCredentials, error};
use bellows_store::{Id, Inode as Stored, Purpose};
use linux_raw_sys::general::{S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK};
use spin::Once;

pub(crate) use self::attached::Attached;
pub use self::attached::attach;
pub use self::boot::root;
use self::entries::Entries;
use self::file::{FileBody, UnionFile};
use self::volume::{Volume, update};
pub use self::writeback::Stores;
use crate::attributes::{Attributes, BLOCK, now};
use crate::inode::{
    Directory, Inode, Kind, LastName, Link, NOT_A_DIRECTORY, NOT_A_LINK, Object, Place, Socket,
};
use crate::pipe::Fifo;
use crate::{attributes, store};

/// Inode numbers from here up are of files that boot made. Those below are the image's.
const FIRST_BOOT_NUMBER: u64 = 1 << 31;
/// A stored file's inode number is this plus its id, unless it was copied up in this run.
const FIRST_STORED_NUMBER: u64 = 1 << 32;

pub struct UnionNode {
    this: Weak<Self>,
    volume: Arc<Volume>,
    number: u64,
    /// It changes only with the volume's names locked.
    layer: Mutex<Layer>,
    /// For a file other than a directory, where it last got a name.
    place: Place,
    /// Whether it has no name, so that the store can let it go after its last use.
    is_orphan: AtomicBool,
    /// Whether it may get a name although it has none.
    awaits_name: AtomicBool,
    /// Those of the image's file, which count while it is a lower one.
    image_xattrs: Once<Box<[u8]>>,
    body: Body,
}

#[derive(Clone, Copy)]
enum Layer {
    Lower(Attributes),
    Upper(Id),
}

enum Body {
    Directory {
        entries: Mutex<Entries>,
        /// The path of the image's directory that shows through it.
        origin: Option<Vec<u8>>,
    },
    File(FileBody),
    Symlink(Vec<u8>),
    Fifo(Fifo),
    Socket(Socket),
}

impl Body {
    /// The type bits of its mode.
    fn format(&self) -> u32 {
        match self {
            Self::Directory { .. } => S_IFDIR,
            Self::File(_) => S_IFREG,
            Self::Symlink(_) => S_IFLNK,
            Self::Fifo(_) => S_IFIFO,
            Self::Socket(_) => S_IFSOCK,
        }
    }

    /// Whether its node must stay for as long as it has a name.
    fn is_kept(&self) -> bool {
        match self {
            Self::Directory { origin, .. } => origin.is_some(),
            Self::Socket(socket) => Weak::strong_count(socket) > 0,
            _ => false,
        }
    }
}

impl UnionNode {
    fn new(volume: &Arc<Volume>, number: u64, layer: Layer, body: Body) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            volume: volume.clone(),
            number,
            layer: Mutex::new(layer),
            place: Place::nowhere(),
            is_orphan: AtomicBool::new(false),
            awaits_name: AtomicBool::new(false),
            image_xattrs: Once::new(),
            body,
        })
    }

    fn this(&self) -> Arc<Self> {
        self.this
            .upgrade()
            .expect("a node is borrowed from its Arc")
    }

    fn layer(&self) -> Layer {
        *self.layer.lock()
    }

    /// Its id, if it is in the store.
    fn id(&self) -> Option<Id> {
        match self.layer() {
            Layer::Lower(_) => None,
            Layer::Upper(id) => Some(id),
        }
    }

    /// What the store says of it, or would say. A directory's links leave out its lower entries.
    fn inode(&self) -> Result<Stored> {
        let original_len = match &self.body {
            Body::File(file) if file.is_original() => Some(file.original_len()),
            _ => None,
        };
        let attributes = match (self.layer(), original_len) {
            (Layer::Lower(attributes), _) => attributes,
            (Layer::Upper(id), Some(_)) => self.volume.inode(id)?.attributes,
            (Layer::Upper(id), None) => return self.volume.inode(id),
        };
        let size = original_len.unwrap_or(0);
        Ok(Stored {
            attributes,
            size,
            blocks: size.div_ceil(BLOCK),
        })
    }
}

impl Drop for UnionNode {
    fn drop(&mut self) {
        let Some(id) = self.id() else { return };
        self.volume.forget(id);
        if self.is_orphan.load(Ordering::Relaxed) {
            self.volume.delete(id);
        }
    }
}

impl Inode for UnionNode {
    fn kind(&self) -> Kind {
        Kind::of(self.body.format())
    }

    fn status(&self) -> Result<Status> {
        let mut inode = self.inode()?;
        let (size, blocks) = match &self.body {
            Body::Directory { .. } => {
                if inode.attributes.links != 0 {
                    inode.attributes.links += self.lower_subdirectories()?;
                }
                (BLOCK, 1)
            }
            Body::Symlink(target) => (target.len() as u64, 0),
            _ => (inode.size, inode.blocks),
        };
        Ok(Status {
            device: self.volume.device,
            inode: self.number,
            ..attributes::status(&inode.attributes, size, blocks)
        })
    }

    fn usage(&self) -> Result<Usage> {
        store::usage(&self.volume.reading())
    }

    fn change(&self, change: Change) -> Result<()> {
        if self.change_if_from_boot(change) {
            return Ok(());
        }
        let (id, now) = (self.copy_up()?, now());
        self.volume.transact(Purpose::Grow, [id], |transaction| {
            update(transaction, id, |it| attributes::apply(it, change, now))
        })
    }

    fn open(self: Arc<Self>, access: Access) -> Result<Object> {
        match &self.body {
            Body::Directory { .. } => Ok(Object::Directory(self)),
            Body::File(_) => Ok(Object::Regular(UnionFile::of(self))),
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

    fn xattrs(&self) -> Result<Vec<u8>> {
        match self.id() {
            Some(id) => Ok(self.volume.reading().xattrs(id)?),
            None => Ok(self.image_xattrs.get().map_or(Vec::new(), |it| it.to_vec())),
        }
    }

    fn change_xattrs(&self, change: &dyn Fn(&[u8]) -> Result<Vec<u8>>) -> Result<()> {
        // A change that is refused must copy nothing up.
        change(&self.xattrs()?)?;
        let (id, now) = (self.copy_up()?, now());
        let _names = self.volume.names.write();
        let new = change(&self.xattrs()?)?;
        self.volume.transact(Purpose::Grow, [id], |transaction| {
            transaction.set_xattrs(id, &new)?;
            update(transaction, id, |it| it.changed = now)
        })
    }

    fn socket(&self) -> Option<&Socket> {
        match &self.body {
            Body::Socket(socket) => Some(socket),
            _ => None,
        }
    }

    fn last_name(&self) -> Option<LastName> {
        let (directory, name) = self.place.get()?;
        let directory = Some(directory);
        Some(LastName { directory, name })
    }

    fn as_directory(self: Arc<Self>) -> Result<Arc<dyn Directory>> {
        match self.body {
            Body::Directory { .. } => Ok(self),
            _ => Err(NOT_A_DIRECTORY),
        }
    }

    fn sync_file_system(&self) -> Result<()> {
        self.volume.sync()
    }
}
