//! What a file system provides.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::iter;
use core::sync::atomic::AtomicU32;

use bellows_abi::file_call::{Access, Change, NewKind, Removal, RenameMode, Status, Usage};
use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::{FsCredentials, ensure, error, unsupported};
use bellows_mm::{Content, FilePages, Position};
use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};

use crate::Caller;
use crate::attributes::FileOwner;
pub use crate::channel::Channel;
use crate::listing::Listing;
use crate::scratch::PIECE_LEN;

pub const MAX_NAME_LEN: usize = 255;
/// Without the final zero byte.
pub const MAX_PATH_LEN: usize = 4095;
pub const MAX_FILE_SIZE: u64 = i64::MAX.cast_unsigned();
pub const PERMISSIONS: u32 = 0o7777;
pub const ANY_EXECUTE: u32 = 0o111;
pub const READABLE_FILE: u32 = 0o644;

pub const NOT_A_DIRECTORY: Error = error!(ENOTDIR, "not a directory");
pub const IS_A_DIRECTORY: Error = error!(EISDIR, "a directory");
pub const NO_SUCH_FILE: Error = error!(ENOENT, "no such file");
pub const NAME_TAKEN: Error = error!(EEXIST, "the name is taken");
pub const OTHER_MOUNT: Error = error!(EXDEV, "the files are on different mounts");
pub const NOT_A_LINK: Error = error!(EINVAL, "not a symbolic link");
pub const NO_SUCH_CONTROL: Error = error!(ENOTTY, "the file has no such ioctl");

const NO_XATTRS: Error = unsupported!(EOPNOTSUPP, "extended attributes on this file system");

/// A file. While it is in use, there is only one for that file.
pub type Node = Arc<dyn Inode>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Regular,
    Directory,
    Symlink,
    Special,
}

impl Kind {
    pub fn of(mode: u32) -> Self {
        match mode & S_IFMT {
            S_IFREG => Self::Regular,
            S_IFDIR => Self::Directory,
            S_IFLNK => Self::Symlink,
            _ => Self::Special,
        }
    }
}

/// Where a symbolic link leads.
#[derive(Clone)]
pub enum Link {
    Path(Vec<u8>),
    /// Straight to a file, which may have no path.
    Direct(Node),
}

/// Where a file other than a directory was last named. It may be there no longer.
pub struct LastName {
    pub directory: Option<Arc<dyn Directory>>,
    pub name: Vec<u8>,
}

/// A file to create.
#[derive(Clone, Copy)]
pub struct New<'a> {
    pub kind: NewKind,
    pub mode: u32,
    /// Empty unless it is a link.
    pub target: &'a [u8],
    /// `hostfs` leaves the owner to the host.
    pub owner: FileOwner,
}

impl New<'_> {
    pub fn of(kind: NewKind, mode: u32) -> Self {
        Self {
            kind,
            mode,
            target: b"",
            owner: FileOwner::ROOT,
        }
    }

    pub fn by(self, owner: FileOwner) -> Self {
        Self { owner, ..self }
    }
}

/// What a socket's name stands for. The name outlives it.
pub type Socket = Weak<dyn Any + Send + Sync>;

/// A file to create that has no bytes.
pub enum Special {
    Fifo,
    Socket(Socket),
}

/// A file that boot makes anew for each run.
#[derive(Clone, Copy)]
pub enum Provision<'a> {
    /// With these permissions, under a name that is free.
    Directory(u32),
    /// With these bytes. It replaces the name, so that a link cannot lead them elsewhere.
    File(&'a [u8]),
}

/// A file of any kind. Every name given to it is one component other than `.` and `..`.
pub trait Inode: Any + Send + Sync {
    fn kind(&self) -> Kind;

    fn status(&self) -> Result<Status>;

    fn usage(&self) -> Result<Usage>;

    fn change(&self, change: Change) -> Result<()>;

    /// Opens anything but a link.
    fn open(self: Arc<Self>, access: Access) -> Result<Object>;

    /// Whether all that it says is the host's word.
    fn is_on_host(&self) -> bool;

    /// Whether its mode and owner decide who may use it. The host decides that for its own files.
    fn has_permissions(&self) -> bool {
        !self.is_on_host()
    }

    /// Its extended attributes, as [`bellows_abi::xattr`] encodes them.
    fn xattrs(&self) -> Result<Vec<u8>> {
        Err(NO_XATTRS)
    }

    /// Replaces them, in one step, with what `change` makes of them.
    fn change_xattrs(&self, _change: &dyn Fn(&[u8]) -> Result<Vec<u8>>) -> Result<()> {
        Err(NO_XATTRS)
    }

    fn link(&self, _by: &FsCredentials) -> Result<Link> {
        Err(NOT_A_LINK)
    }

    fn socket(&self) -> Option<&Socket> {
        None
    }

    /// What `/proc` shows for a file that has no path, such as `pipe:[7]`.
    fn label(&self) -> Option<Vec<u8>> {
        None
    }

    /// The process whose directory in `/proc` it is.
    fn process_id(&self) -> Option<u32> {
        None
    }

    fn last_name(&self) -> Option<LastName> {
        None
    }

    /// What it stands for, if it is a device.
    fn device(&self) -> Option<&dyn Device> {
        None
    }

    fn as_directory(self: Arc<Self>) -> Result<Arc<dyn Directory>> {
        Err(NOT_A_DIRECTORY)
    }

    /// Makes durable all that the enclave holds back of the file system that it is in.
    fn sync_file_system(&self) -> Result<()> {
        Ok(())
    }
}

pub trait Directory: Inode {
    fn place(&self) -> &Place;

    fn lookup(self: Arc<Self>, name: &[u8]) -> Result<Option<Node>>;

    /// Adds every entry but `.` and `..`.
    fn list(self: Arc<Self>, into: &mut Listing) -> Result<()>;

    /// The name is ignored for kinds that have none.
    fn create(self: Arc<Self>, name: &[u8], new: New<'_>) -> Result<Node>;

    fn create_special(
        &self,
        _name: &[u8],
        _permissions: u32,
        _maker: FileOwner,
        _special: Special,
    ) -> Result<()> {
        Err(error!(EPERM, "the file system holds no FIFOs or sockets"))
    }

    /// Creates a file that need not outlast the run.
    fn provide(self: Arc<Self>, name: &[u8], provision: Provision<'_>) -> Result<Node> {
        let bytes = match provision {
            Provision::Directory(mode) => {
                return self.create(name, New::of(NewKind::Directory, mode));
            }
            Provision::File(bytes) => bytes,
        };
        if self.clone().lookup(name)?.is_some() {
            self.clone().remove(name, Removal::File)?;
        }
        let node = self.create(name, New::of(NewKind::File, READABLE_FILE))?;
        if let Object::Regular(file) = node.clone().open(Access::Write)? {
            ensure!(
                file.pages().write(Position::At(0), bytes)?.end == bytes.len() as u64,
                ENOSPC,
                "no room for the file"
            );
        }
        Ok(node)
    }

    /// Gives one more name to a file that is not a directory.
    fn add_link(self: Arc<Self>, name: &[u8], file: Node) -> Result<()>;

    fn remove(self: Arc<Self>, name: &[u8], removal: Removal) -> Result<()>;

    fn rename(
        self: Arc<Self>,
        name: &[u8],
        to: Node,
        new_name: &[u8],
        mode: RenameMode,
    ) -> Result<()>;

    fn sync(&self) -> Result<()>;
}

/// What opening a file gives.
pub enum Object {
    /// Nothing but the inode, for `O_PATH`.
    Path,
    Directory(Arc<dyn Directory>),
    Regular(Arc<dyn Regular>),
    Channel(Arc<dyn Channel>),
}

/// An open regular file. Its caller keeps offsets within [`MAX_FILE_SIZE`].
pub trait Regular: Content {
    /// Its `F_SEAL_*` bits, if it is of a kind that has them.
    fn seals(&self) -> Option<&AtomicU32> {
        None
    }

    fn can_be_mapped(&self) -> bool {
        true
    }

    /// The most bytes to read or write in one step.
    fn piece_len(&self) -> usize {
        PIECE_LEN
    }

    /// The first offset from `from` on that is in such an extent, or ENXIO.
    fn find(&self, extent: Extent, from: u64) -> Result<u64>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Data,
    Hole,
}

/// A directory's parent and its name there. The root of a file system has neither, and a removed
/// directory keeps its last. Parents never form a cycle.
pub struct Place(Mutex<Option<ParentAndName>>);

type ParentAndName = (Arc<dyn Directory>, Vec<u8>);

impl Place {
    pub fn nowhere() -> Self {
        Self(Mutex::new(None))
    }

    pub fn set(&self, parent: Arc<dyn Directory>, name: &[u8]) {
        let old = self.0.lock().replace((parent, name.to_vec()));
        drop(old);
    }

    pub fn get(&self) -> Option<ParentAndName> {
        self.0.lock().clone()
    }

    pub fn parent(&self) -> Option<Arc<dyn Directory>> {
        self.0.lock().as_ref().map(|(parent, _)| parent.clone())
    }
}

impl Drop for Place {
    /// Holds each grandparent while its child goes, so that a long chain needs no deep stack.
    fn drop(&mut self) {
        let mut next = self.0.lock().take().map(|(parent, _)| parent);
        while let Some(last_use) = next.filter(|parent| Arc::strong_count(parent) == 1) {
            next = last_use.place().parent();
        }
    }
}

/// A directory and those above it in its file system.
pub fn ancestry(directory: Arc<dyn Directory>) -> impl Iterator<Item = Arc<dyn Directory>> {
    iter::successors(Some(directory), |directory| directory.place().parent())
}

pub fn same<A: ?Sized, B: ?Sized>(one: &Arc<A>, other: &Arc<B>) -> bool {
    core::ptr::addr_eq(Arc::as_ptr(one), Arc::as_ptr(other))
}

/// `node` as a file of the file system whose inodes are `T`s.
pub fn downcast<T: Inode>(node: Node) -> Result<Arc<T>> {
    let any: Arc<dyn Any + Send + Sync> = node;
    any.downcast().map_err(|_| OTHER_MOUNT)
}

/// What a name in `/dev` stands for.
pub trait Device: Send + Sync {
    /// Linux's `st_rdev`.
    fn number(&self) -> u64;

    /// `flags` are those of `open`.
    fn open(&self, caller: &dyn Caller, flags: u32) -> Result<Arc<dyn Channel>>;
}

impl dyn Regular {
    pub fn pages(&self) -> FilePages<'_> {
        FilePages::of(self)
    }
}

/// The file whose bytes a mapping shows.
pub fn node_of(content: Arc<dyn Content>) -> Option<Node> {
    content.inode()?.downcast().ok().map(|node| *node)
}
