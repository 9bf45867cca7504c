//! The plain values of the interface.

use std::io;

use serde::{Deserialize, Serialize};

use crate::Identity;

/// Bytes in a page, the unit of sealing.
pub const PAGE_SIZE: usize = 4096;
/// The size of the largest region.
pub const MAX_SIZE: usize = 64 << 30;

bitflags::bitflags! {
    /// An accessor's maximum, or its view.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Permissions: u32 {
        /// It may read.
        const READ = 1;
        /// It may write.
        const WRITE = 2;
        /// In a maximum, it may have the lock. In a view, it has it.
        const LOCK = 4;
    }
}

/// One mapping of a region. No two get the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct AccessorId(pub u64);

/// An enclave that has a region mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accessor {
    /// Its number.
    pub id: AccessorId,
    /// What local attestation has shown.
    pub identity: Identity,
    /// What the owner allows it.
    pub maximum: Permissions,
}

/// What one accessor has done, in pages of data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Stats {
    /// Those that it has decrypted.
    pub opened: u64,
    /// Those that it has encrypted.
    pub sealed: u64,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument is not allowed.
    #[error("{0}")]
    Invalid(&'static str),
    /// The system calls for regions do not exist.
    #[error("regions need Bellows: use `occlum run`")]
    NotInBellows,
    /// The system refused a file, memory or a thread.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    /// No region with a living owner has that path.
    #[error("there is no region at that path: have its owner create it first")]
    NotFound,
    /// A region with a living owner, or some other file, has that path.
    #[error("the path is in use: destroy that region, or choose another path")]
    Exists,
    /// The region's owner is not the one that was named.
    #[error("the region's owner does not have the name that was given, or is debuggable")]
    WrongOwner,
    /// The owner has not shared the region with this enclave.
    #[error("the owner has not shared the region with this enclave")]
    NotShared,
    /// The region has as many accessors as it can.
    #[error("the region has 31 other accessors: unmap one")]
    Full,
    /// The view, or the maximum, does not allow it.
    #[error("the view or the maximum does not allow that")]
    Denied,
    /// Another accessor has the lock.
    #[error("another accessor has the lock: wait for it")]
    Locked,
    /// The call needs the lock.
    #[error("this accessor does not have the lock: take it by `change`, or `wait` for it")]
    NotHolder,
    /// The accessor that was named is not mapped, or may not have the lock.
    #[error("no other accessor that may have the lock has that number or name")]
    NoAccessor,
    /// Several accessors have the name.
    #[error("several accessors have that name: choose one from the list of accessors")]
    Ambiguous,
    /// The bytes are not all inside the region.
    #[error("{len} bytes at {offset} go past the end of the region")]
    OutOfRange {
        /// Where they start.
        offset: usize,
        /// How many they are.
        len: usize,
    },
    /// Nothing came in time.
    #[error("the time has run out")]
    TimedOut,
    /// A page or a message is not what was sent.
    #[error("the host or a faulty accessor has changed or replayed a page or a message")]
    Tampered,
    /// The owner has destroyed the region.
    #[error("the owner has destroyed the region")]
    Destroyed,
    /// The owner's process has ended.
    #[error("the region's owner has died")]
    OwnerDied,
    /// An accessor has gone without giving up the lock.
    #[error("the holder of the lock has died, so the region is lost: create another")]
    HolderDied,
    /// It was made before a `fork`, and this is the child.
    #[error("a region cannot be used after fork: map it again in the child")]
    Forked,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
