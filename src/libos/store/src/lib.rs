//! Files in one host file, encrypted, authenticated and safe from crashes.
//!
//! Everything is in one copy-on-write B-tree. A pointer holds its target's nonce and tag, so the
//! head authenticates every block, and writing a new head commits. The crate keeps inodes, names
//! and bytes; what POSIX allows is for its caller to know. `docs/storage.md` has the format.
//!
//! Lock order: a store's `committing`, then its `volume`.

#![no_std]

extern crate alloc;

mod cache;
mod checkpoint;
mod cipher;
mod content;
mod head;
mod host;
mod node;
mod pager;
mod reading;
mod records;
mod recovery;
mod space;
mod store;
mod transaction;
mod tree;
mod volume;

pub use self::cache::MIN_CACHE_SIZE;
pub use self::cipher::Key;
pub use self::head::{LABEL_LEN, Label, OpenError};
pub use self::host::{Event, Host};
pub use self::records::{Attributes, Digest, Entry, Id, Inode, Lower, Origin, ROOT};
pub use self::space::{MAX_SIZE, Usage};
pub use self::store::Store;
pub use self::transaction::Transaction;
pub use self::volume::{Options, Purpose};

/// The unit of encryption, of allocation and of the cache.
pub const BLOCK_LEN: usize = 4096;
/// The most bytes that one call of the [`Host`] carries.
pub const MAX_TRANSFER: usize = RUN_BLOCKS * BLOCK_LEN;

/// Enough to make an exit cheap beside the cipher, and few enough to stay in the CPU's cache.
const RUN_BLOCKS: usize = 32;
/// Reads and writes of this many bytes or more pass the cache by.
const STREAMING_LEN: usize = 16 * BLOCK_LEN;
const BLOCK: u64 = BLOCK_LEN as u64;

type Page = [u8; BLOCK_LEN];

/// Why a call failed. Unless the store has stopped, it is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A block is not the one that was written.
    #[error("the store is damaged")]
    Damaged,
    /// The host's disk or the store's limit leaves no room.
    #[error("the store is full")]
    Full,
    /// The cache cannot have its least size.
    #[error("no memory for the file cache")]
    NoMemory,
    /// The host failed with this errno.
    #[error("the host failed with errno {0}")]
    Host(u16),
    /// An earlier failure ended all changes. The last commit is intact.
    #[error("the store takes no more changes")]
    Stopped,
    /// An offset, a name or a text is past its limit.
    #[error("too large for the store")]
    TooLarge,
    /// There is no such inode.
    #[error("no such inode")]
    Missing,
}

/// The result of a call on a store.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// The smaller of a distance in a file and a length in memory.
fn at_most(distance: u64, len: usize) -> usize {
    usize::try_from(distance).map_or(len, |distance| distance.min(len))
}

/// The part of its block that `len` bytes at `offset` cover.
fn within_block(offset: u64, len: usize) -> core::ops::Range<usize> {
    let start = at_most(offset % BLOCK, BLOCK_LEN);
    start..BLOCK_LEN.min(start + len)
}

/// Zeroed pages, if the heap has room for them.
fn new_pages(count: usize) -> Result<alloc::vec::Vec<Page>> {
    zerocopy::FromZeros::new_vec_zeroed(count).map_err(|_| Error::NoMemory)
}
