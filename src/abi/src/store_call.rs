//! Host calls on the files that hold encrypted stores.
//!
//! The host opens and locks each configured store's folder before the enclave starts.

use serde::{Deserialize, Serialize};

/// The bytes in one block of a store's file.
pub const BLOCK_LEN: usize = 4096;

/// A host call on a store's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreCall {
    /// The index in [`crate::config::Config::stores`], or the later one given at [`Operation::Attach`].
    pub store: usize,
    /// What to do.
    pub operation: Operation,
}

/// What a [`StoreCall`] does. Unless it says otherwise, it does all of it or fails, and returns 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each call's text covers its fields")]
pub enum Operation {
    /// Takes the path of a folder that a program mounts, and opens and locks that.
    Attach { len: usize },
    /// Returns 1 if the store has a file, and 0 if it has none yet.
    Exists,
    /// Takes the file's first content and makes the file, atomically and durably.
    Create { len: usize },
    /// Gives `len` bytes from `block` on, or fewer at the end of the file. Returns the count.
    Read { block: u32, len: usize },
    /// Takes bytes to write from `block` on.
    Write { block: u32, len: usize },
    /// Sets room aside on the disk for a file of this length, and grows the file to it.
    Reserve { blocks: u32 },
    /// Makes every write that has returned durable.
    Sync,
    /// Takes one block. Syncs, writes it as block 0, syncs, and writes it as block 1.
    Publish,
    /// Starts a file that is to take this one's place. `Create`, `Write`, `Reserve` and the syncs act
    /// on that from now on, and a failure of one removes it.
    Stage,
    /// Puts it in place, atomically and durably.
    Replace,
    /// Returns the number of blocks that the disk has room for.
    Room,
}
