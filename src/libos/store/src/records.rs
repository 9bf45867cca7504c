//! The items in the tree.
//!
//! A key is an id, a kind and what tells items of that kind apart. Its numbers are big-endian, so
//! all of one file lies together and its blocks are in order.

use alloc::vec::Vec;
use core::ops::{Deref, Range};

use bellows_abi::file_call::Time;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::{Error, Result};

/// The number of an inode. None is ever used again.
pub type Id = u64;
/// The root directory, which has no inode until one is put.
pub const ROOT: Id = 1;
/// The id under which inodes without links are listed.
const ORPHANS: Id = 0;

const MAX_NAME_LEN: usize = 255;
/// An [`Origin`], or a file's extended attributes, are cut into items of this length, so that none is longer than a name's.
pub const PIECE_LEN: usize = 256;
const MAX_PATH_LEN: usize = 4096;
const KIND_AT: usize = size_of::<Id>();
const FAMILY_LEN: usize = KIND_AT + 1;

#[derive(Clone, Copy)]
enum Kind {
    Inode = 0,
    Name = 1,
    Block = 2,
    Orphan = 3,
    Origin = 4,
    Covered = 5,
    Xattrs = 6,
}

/// A file of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct Inode {
    /// What its owner sets.
    pub attributes: Attributes,
    /// The length of its content. Bytes of its blocks past this are zero.
    pub size: u64,
    /// The number of its blocks that are not holes.
    pub blocks: u64,
}

/// What the owner of a store says of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "stat(2) describes the fields")]
pub struct Attributes {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub links: u32,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub lower: Lower,
}

/// Which directory of the image shows through a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u64)]
pub enum Lower {
    /// The one of the same name in that of its parent.
    ByName = 0,
    /// None.
    Hidden = 1,
    /// The one whose path is its content.
    Moved = 2,
}

/// What tells one version of something in the image from another.
pub type Digest = [u8; 32];

/// The file of the image that holds a stored file's content, and what it was like when last seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the image's entry has the same fields")]
pub struct Origin {
    pub digest: Digest,
    pub mtime: i64,
    pub mode: u32,
    pub path: Vec<u8>,
}

/// The start of an [`Origin`] in the tree. The path follows.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C, packed)]
struct OriginStart {
    digest: Digest,
    mtime: i64,
    mode: u32,
}

impl Origin {
    /// Whether the store can hold one with this path.
    #[must_use]
    pub fn allows(path: &[u8]) -> bool {
        path.len() <= MAX_PATH_LEN
    }

    /// Shows `visit` the values of its items, in order.
    pub(crate) fn each_piece(&self, mut visit: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        if !Self::allows(&self.path) {
            return Err(Error::TooLarge);
        }
        let start = OriginStart {
            digest: self.digest,
            mtime: self.mtime,
            mode: self.mode,
        };
        let mut bytes = start.as_bytes().iter().chain(&self.path).copied();
        for index in 0..=u8::MAX {
            let piece: heapless::Vec<u8, PIECE_LEN> = bytes.by_ref().take(PIECE_LEN).collect();
            if piece.is_empty() {
                break;
            }
            visit(index, &piece)?;
        }
        Ok(())
    }

    /// The one in the values of a file's items, unless it has none.
    pub(crate) fn decode(mut bytes: Vec<u8>) -> Option<Self> {
        let (start, _) = OriginStart::read_from_prefix(&bytes).ok()?;
        bytes.drain(..size_of::<OriginStart>());
        Some(Self {
            digest: start.digest,
            mtime: start.mtime,
            mode: start.mode,
            path: bytes,
        })
    }
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A file of any kind.
    File {
        /// Its inode.
        id: Id,
        /// The type bits of its mode.
        format: u32,
    },
    /// Nothing, whatever the image has.
    Whiteout,
}

/// An [`Entry`] in the tree. A whiteout is all zeros.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C, packed)]
pub struct StoredEntry {
    id: Id,
    format: u32,
}

impl Entry {
    pub(crate) fn encode(self) -> StoredEntry {
        match self {
            Self::File { id, format } => StoredEntry { id, format },
            Self::Whiteout => StoredEntry { id: 0, format: 0 },
        }
    }

    pub(crate) fn decode(value: &[u8]) -> Self {
        match StoredEntry::read_from_bytes(value).expect("the value is an entry") {
            StoredEntry { id: 0, .. } => Self::Whiteout,
            StoredEntry { id, format } => Self::File { id, format },
        }
    }
}

impl Inode {
    pub(crate) fn decode(value: &[u8]) -> Self {
        Self::try_read_from_bytes(value).expect("the value is an inode")
    }
}

/// It has room for one byte more than any item's key, which [`ItemKey::only`] needs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemKey(heapless::Vec<u8, { FAMILY_LEN + MAX_NAME_LEN + 1 }>);

impl Deref for ItemKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for ItemKey {
    fn from(bytes: &[u8]) -> Self {
        Self(heapless::Vec::new()).then(bytes)
    }
}

impl ItemKey {
    fn then(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes).expect("keys are short");
        self
    }

    fn family(id: Id, kind: Kind) -> Self {
        Self::from(&id.to_be_bytes()[..]).then(&[kind as u8])
    }

    pub fn inode(id: Id) -> Self {
        Self::family(id, Kind::Inode)
    }

    fn named(self, name: &[u8]) -> Result<Self> {
        (name.len() <= MAX_NAME_LEN)
            .then(|| self.then(name))
            .ok_or(Error::TooLarge)
    }

    pub fn name(directory: Id, name: &[u8]) -> Result<Self> {
        Self::family(directory, Kind::Name).named(name)
    }

    pub fn covered(directory: Id, name: &[u8]) -> Result<Self> {
        Self::family(directory, Kind::Covered).named(name)
    }

    pub fn origin_piece(id: Id, index: u8) -> Self {
        Self::family(id, Kind::Origin).then(&[index])
    }

    pub fn origin_pieces(id: Id) -> Range<Self> {
        Self::family(id, Kind::Origin)..Self::family(id, Kind::Covered)
    }

    pub fn xattr_piece(id: Id, index: u8) -> Self {
        Self::family(id, Kind::Xattrs).then(&[index])
    }

    pub fn xattr_pieces(id: Id) -> Range<Self> {
        Self::family(id, Kind::Xattrs)..Self::xattr_piece(id, u8::MAX)
    }

    pub fn block(id: Id, index: u64) -> Self {
        Self::family(id, Kind::Block).then(&index.to_be_bytes())
    }

    pub fn orphan(id: Id) -> Self {
        Self::family(ORPHANS, Kind::Orphan).then(&id.to_be_bytes())
    }

    /// The range that holds this key and no other.
    pub fn only(self) -> Range<Self> {
        self.clone()..self.then(&[0])
    }

    pub fn names(directory: Id) -> Range<Self> {
        Self::family(directory, Kind::Name)..Self::family(directory, Kind::Block)
    }

    pub fn blocks(id: Id, indices: Range<u64>) -> Range<Self> {
        Self::block(id, indices.start)..Self::block(id, indices.end)
    }

    /// An inode, with all its items.
    pub fn all_of(id: Id) -> Range<Self> {
        Self::inode(id)..Self::inode(id + 1)
    }
}

/// The name in a key that has one.
pub fn name_in(key: &[u8]) -> &[u8] {
    &key[FAMILY_LEN..]
}

/// The index in a block's key, or the id in an orphan's.
pub fn number_in(key: &[u8]) -> u64 {
    u64::from_be_bytes(name_in(key).try_into().expect("the key ends in a number"))
}

/// Whether the value of a leaf's item is a link to a page.
pub fn holds_link(key: &[u8]) -> bool {
    key[KIND_AT] == Kind::Block as u8
}

/// Whether two keys have one id and one kind.
pub fn same_family(one: &[u8], other: &[u8]) -> bool {
    one.get(..FAMILY_LEN) == other.get(..FAMILY_LEN)
}
