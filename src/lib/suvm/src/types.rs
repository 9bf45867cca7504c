//! The plain values of the interface.

use std::io;

/// Bytes in a page, the unit of caching and pinning.
pub const PAGE_SIZE: usize = 4096;
/// The largest [`Options::capacity`].
pub const MAX_CAPACITY: usize = 64 << 30;

/// How to make a [`Suvm`](crate::Suvm).
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Bytes in the store, rounded up to pages.
    pub capacity: usize,
    /// Bytes of enclave memory for the cache, rounded down to pages and capped at the capacity.
    pub cache_size: usize,
    /// What the cache keeps and fetches.
    pub policy: Policy,
    /// Where sealed pages go.
    pub store: Store,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capacity: 256 << 20,
            cache_size: 32 << 20,
            policy: Policy::Both,
            store: Store::Host,
        }
    }
}

/// What the cache keeps and fetches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Plain CLOCK, with one bit for each frame.
    Clock,
    /// Keeps hot pages, by saturating counts that age.
    Pinning,
    /// CLOCK, and fetches ahead along a stride seen among recent accesses.
    Prefetch,
    /// Pinning and prefetch.
    #[default]
    Both,
}

/// Where sealed pages go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    /// Memory outside the enclave. Only Bellows can give it.
    #[default]
    Host,
    /// The process's own memory, for tests.
    Process,
}

/// An offset into the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(pub u64);

impl Addr {
    /// The address `bytes` further on. It saturates, so an overflow is out of range when used.
    #[must_use]
    #[expect(
        clippy::should_implement_trait,
        reason = "named after a pointer's `add`"
    )]
    pub fn add(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }
}

/// Counts since the start. An access counts once for each page that it touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Accesses that found their page in the cache.
    pub hits: u64,
    /// Accesses that waited for their page to enter the cache.
    pub misses: u64,
    /// Pages read from the store into the cache, prefetched ones included.
    pub fetched: u64,
    /// Pages fetched ahead of need.
    pub prefetched: u64,
    /// Pages sealed and written to the store.
    pub written_back: u64,
    /// Direct reads that went past the cache.
    pub direct_reads: u64,
    /// The present size of the cache.
    pub cache_bytes: usize,
}

/// Why a call failed. A call that spans pages has by then done the pages before the failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A size in the options, or for the cache, is not allowed.
    #[error("{0}")]
    Invalid(&'static str),
    /// The system call for host memory does not exist.
    #[error("host memory needs Bellows: use `occlum run`, or the process store for a test")]
    NotInBellows,
    /// The system refused memory, randomness or a thread.
    #[error("cannot get {0}: {1}")]
    System(&'static str, io::Error),
    /// No free range is long enough.
    #[error("the store has no room for {0} bytes: free some, or raise the capacity")]
    Full(usize),
    /// The bytes are not all inside the store.
    #[error("{1} bytes at {at:#x} go past the end of the store", at = .0.0)]
    OutOfRange(Addr, usize),
    /// `free` got an address that is not the start of a live allocation.
    #[error("{at:#x} was not allocated, or is already free", at = .0.0)]
    NotAllocated(Addr),
    /// The page at this address is not what was last written to the store.
    #[error("the host changed or replayed the page at {at:#x}", at = .0.0)]
    Tampered(Addr),
    /// Guards hold every frame, or more than a smaller cache would have.
    #[error("guards pin the whole cache: drop some, or make the cache larger")]
    AllPinned,
    /// A guard excludes this access, and waiting could deadlock since the caller holds a guard.
    #[error("a guard holds the page at {at:#x}: drop this thread's guards and retry", at = .0.0)]
    Busy(Addr),
    /// The store was made before a `fork`, and this is the child.
    #[error("a store cannot be used after fork: make a new one in the child")]
    Forked,
}
