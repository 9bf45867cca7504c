//! The read-only image: a file that the host maps and the enclave reads without exits.
//!
//! A [`Blob`] authenticates a run of bytes. A directory is a blob that lists the blobs of its
//! entries, and the root directory's blob is measured, so trust spreads only as far as a program
//! looks. Every byte is copied out of the [`Storage`] once and verified before any use.
//! `docs/image-format.md` has the layout.

mod cipher;
mod key;
mod reader;
mod root;
mod tree;

use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub use self::cipher::{
    Cipher, Decrypted, ENCRYPTED_HEADER, SECTOR_LEN, Seal, Subject, sector_offset, sectors_of,
};
pub use self::key::{ImageKey, NotAKey};
pub use self::reader::Reader;
pub use self::root::{ImageRoot, KeyError};
pub use self::tree::{BLOCK_LEN, Blob, Hash, TreeBuilder};
use crate::patch::PatchTable;

/// The start of an image file: its magic and the format's version. It is for tools; the enclave
/// relies on the version in the hash key instead.
pub const HEADER: &[u8; 16] = b"BELLOWS-IMG\0\x01\0\0\0";

/// The most bytes in a directory listing or a patch table, which are read whole.
pub const MAX_TABLE_LEN: usize = 64 << 20;

/// The inode number of the root directory.
pub const ROOT_INODE: u64 = 1;

/// The image is not the one that was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the image does not match the enclave's measurement; run `occlum build` again")]
pub struct Corrupt;

/// The untrusted bytes of an image file. They may change between any two reads.
pub trait Storage {
    /// Fills `into` from `offset`, or fails if that range is not wholly in the file.
    fn copy(&self, offset: u64, into: &mut [u8]) -> Result<(), Corrupt>;
}

impl Storage for [u8] {
    fn copy(&self, offset: u64, into: &mut [u8]) -> Result<(), Corrupt> {
        let source = usize::try_from(offset)
            .ok()
            .and_then(|start| self.get(start..)?.get(..into.len()));
        into.copy_from_slice(source.ok_or(Corrupt)?);
        Ok(())
    }
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// One path component, in no particular encoding.
    pub name: Vec<u8>,
    /// The permission bits.
    pub mode: u32,
    /// Seconds since 1970 for a file; 0 for anything else.
    pub mtime: i64,
    /// Unique in the image, and above [`ROOT_INODE`].
    pub inode: u64,
    /// What the name stands for.
    pub kind: Kind,
    /// It follows the entries of the listing, unless it is the default.
    #[serde(skip)]
    pub extra: Extra,
}

/// What only some files have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extra {
    /// The user and the group. Both are root by default.
    pub owner: [u32; 2],
    /// The extended attributes, as [`crate::xattr`] encodes them.
    pub xattrs: Vec<u8>,
}

/// The version of what follows the entries of a listing, if anything does.
const EXTRAS_VERSION: u8 = 1;

/// The listing of a directory.
pub fn encode_directory(entries: &[Entry]) -> postcard::Result<Vec<u8>> {
    let mut listing = postcard::to_allocvec(entries)?;
    let extras = entries.iter().map(|entry| &entry.extra).enumerate();
    let extras: Vec<_> = extras
        .filter(|(_, extra)| **extra != Extra::default())
        .collect();
    if !extras.is_empty() {
        listing.extend(postcard::to_allocvec(&(EXTRAS_VERSION, extras))?);
    }
    Ok(listing)
}

/// The entries in a listing that is not empty.
pub fn decode_directory(listing: &[u8]) -> Result<Vec<Entry>, Corrupt> {
    let (mut entries, rest): (Vec<Entry>, _) =
        postcard::take_from_bytes(listing).map_err(|_| Corrupt)?;
    let extras: Vec<(usize, Extra)> = match rest {
        [] => Vec::new(),
        [EXTRAS_VERSION, extras @ ..] => postcard::from_bytes(extras).map_err(|_| Corrupt)?,
        _ => return Err(Corrupt),
    };
    for (index, extra) in extras {
        entries.get_mut(index).ok_or(Corrupt)?.extra = extra;
    }
    Ok(entries)
}

/// The kinds of [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A directory, for [`read_directory`].
    Directory(Blob),
    /// A regular file.
    File {
        /// Its bytes, for a [`Reader`].
        content: Blob,
        /// Its redirected system calls, for [`read_patches`].
        patches: Option<Blob>,
    },
    /// A symbolic link, with its target.
    Symlink(Vec<u8>),
}

/// The [`Kind::digest`] of every directory.
pub const DIRECTORY_DIGEST: Hash = [0xff; _];

impl Kind {
    /// What tells a file or a link from one with other content, in any image. Stores keep it.
    pub fn digest(&self) -> Hash {
        match self {
            Self::Directory(_) => DIRECTORY_DIGEST,
            Self::File { content, .. } => content.hash(),
            Self::Symlink(target) => blake3::hash(target).into(),
        }
    }
}

/// Reads a directory's entries, sorted by name.
pub fn read_directory(
    storage: &(impl Storage + ?Sized),
    blob: Blob,
) -> Result<Vec<Entry>, Corrupt> {
    read_table(storage, blob, decode_directory)
}

/// Reads a file's patches.
pub fn read_patches(storage: &(impl Storage + ?Sized), blob: Blob) -> Result<PatchTable, Corrupt> {
    read_table(storage, blob, |bytes| {
        postcard::from_bytes(bytes).map_err(|_| Corrupt)
    })
}

fn read_table<T: Default>(
    storage: &(impl Storage + ?Sized),
    blob: Blob,
    decode: fn(&[u8]) -> Result<T, Corrupt>,
) -> Result<T, Corrupt> {
    let mut bytes = match usize::try_from(blob.len()) {
        Ok(0) => return Ok(T::default()),
        Ok(len @ ..=MAX_TABLE_LEN) => vec![0; len],
        _ => return Err(Corrupt),
    };
    Reader::new(blob).read_at(storage, 0, &mut bytes)?;
    decode(&bytes)
}
