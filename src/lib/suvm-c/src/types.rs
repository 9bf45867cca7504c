//! The header's structures.

use std::ffi::c_uint;

use suvm::{Error, PAGE_SIZE, Policy, Store, Suvm};

/// `struct suvm_options`. Its enums are integers here, since C lets them hold anything.
#[repr(C)]
pub struct Options {
    capacity: usize,
    cache_size: usize,
    sub_page_size: usize,
    policy: c_uint,
    store: c_uint,
}

impl Options {
    pub fn build(&self) -> Result<Suvm, Error> {
        let options = suvm::Options {
            capacity: self.capacity,
            cache_size: self.cache_size,
            policy: match self.policy {
                0 => Policy::Both,
                1 => Policy::Clock,
                2 => Policy::Pinning,
                3 => Policy::Prefetch,
                _ => return Err(Error::Invalid("the policy must be a SUVM_POLICY_ value")),
            },
            store: match self.store {
                0 => Store::Host,
                1 => Store::Process,
                _ => return Err(Error::Invalid("the store must be a SUVM_STORE_ value")),
            },
        };
        let size = if self.sub_page_size == 0 {
            PAGE_SIZE
        } else {
            self.sub_page_size
        };
        Suvm::with_sub_pages(options, size)
    }
}

/// `struct suvm_stats`.
#[repr(C)]
pub struct Stats {
    hits: u64,
    misses: u64,
    fetched: u64,
    prefetched: u64,
    written_back: u64,
    direct_reads: u64,
    cache_bytes: usize,
}

impl From<suvm::Stats> for Stats {
    fn from(stats: suvm::Stats) -> Self {
        Self {
            hits: stats.hits,
            misses: stats.misses,
            fetched: stats.fetched,
            prefetched: stats.prefetched,
            written_back: stats.written_back,
            direct_reads: stats.direct_reads,
            cache_bytes: stats.cache_bytes,
        }
    }
}

/// `struct suvm_guard`.
pub enum Guard<'a> {
    Read(suvm::Guard<'a>),
    Write(suvm::GuardMut<'a>),
}

impl Guard<'_> {
    /// The first byte, which C may write only through a `Write` guard, and the length.
    pub fn bytes(&mut self) -> (*mut u8, usize) {
        match self {
            Self::Read(guard) => (guard.as_ptr().cast_mut(), guard.len()),
            Self::Write(guard) => (guard.as_mut_ptr(), guard.len()),
        }
    }
}
