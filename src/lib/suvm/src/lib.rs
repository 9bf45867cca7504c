//! Paging that a program does for itself, after Eleos's SUVM.
//!
//! A cache in the enclave fronts a store of sealed pages in host memory, so a miss costs a copy
//! and a decryption and never leaves the enclave. `docs/suvm.md` is the manual.
//!
//! The cache and the allocator each have one lock, and no thread holds both.

mod cache;
mod frames;
mod heap;
mod policy;
mod sealed;
mod shared;
mod sys;
#[cfg(test)]
mod tests;
mod types;

use std::cmp::Ordering;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use cache::Cache;
use frames::Access;
pub use frames::{Guard, GuardMut};
use heap::Heap;
use sealed::Sealed;
use shared::Shared;
use sys::{Area, Origin};
pub use types::{Addr, Error, MAX_CAPACITY, Options, PAGE_SIZE, Policy, Stats, Store};

/// A store and its cache. Threads may share it; an access is atomic within each page.
pub struct Suvm {
    shared: Arc<Shared>,
    heap: Mutex<Heap>,
}

/// The share of an access that falls in one page.
struct Piece {
    page: usize,
    in_page: Range<usize>,
    in_buffer: Range<usize>,
}

impl Suvm {
    /// Makes a store of zeros, whose pages are each sealed whole.
    pub fn new(options: Options) -> Result<Self, Error> {
        Self::with_sub_pages(options, PAGE_SIZE)
    }

    /// Makes a store sealed in sub-pages of `size` bytes, a power of two from 256 to 4096. Small
    /// direct reads get cheaper and misses dearer, and each sub-page keeps 16 bytes in the enclave.
    pub fn with_sub_pages(options: Options, size: usize) -> Result<Self, Error> {
        if !(1..=MAX_CAPACITY).contains(&options.capacity) {
            return Err(Error::Invalid("the capacity must be from 1 byte to 64 GiB"));
        }
        if !size.is_power_of_two() || !(256..=PAGE_SIZE).contains(&size) {
            return Err(Error::Invalid(
                "a sub-page must be a power of two from 256 to 4096 bytes",
            ));
        }
        let pages = options.capacity.div_ceil(PAGE_SIZE);
        let capacity = pages * PAGE_SIZE;
        let origin = Origin::here()?;
        let sealed = Sealed::new(Area::new(options.store, capacity, origin)?, pages, size)?;
        let cache = Cache::new(sealed, pages, options.policy)?;
        let shared = Arc::new(Shared::new(cache, capacity, origin));
        shared.resize(options.cache_size)?;
        shared.start_follower()?;
        Ok(Self {
            shared,
            heap: Mutex::new(Heap::new(capacity)),
        })
    }

    /// Reserves `len` bytes, aligned to 64, or to a page if `len` is a multiple of one.
    /// They hold zeros, or what was last written there.
    pub fn allocate(&self, len: usize) -> Result<Addr, Error> {
        self.shared.origin.check()?;
        self.heap
            .lock()
            .allocate(len)
            .map(|at| Addr(at as u64))
            .ok_or(Error::Full(len))
    }

    /// Ends the allocation that starts at `at`.
    pub fn free(&self, at: Addr) -> Result<(), Error> {
        self.shared.origin.check()?;
        let start = usize::try_from(at.0).ok();
        start
            .and_then(|start| self.heap.lock().free(start))
            .ok_or(Error::NotAllocated(at))
    }

    /// Reads through the cache.
    pub fn read(&self, at: Addr, into: &mut [u8]) -> Result<(), Error> {
        for piece in self.pieces(at, into.len())? {
            let (cache, frame) = self.shared.find(piece.page, Access::Read)?;
            into[piece.in_buffer].copy_from_slice(&cache.frames.bytes(frame)[piece.in_page]);
        }
        Ok(())
    }

    /// Reads without bringing pages into the cache. A page that is already there is read there.
    pub fn read_direct(&self, at: Addr, into: &mut [u8]) -> Result<(), Error> {
        for piece in self.pieces(at, into.len())? {
            let into = &mut into[piece.in_buffer];
            let mut cache = self.shared.lock_for(piece.page, Access::Read)?;
            if let Some(frame) = cache.frame_of(piece.page) {
                cache.stats.hits += 1;
                into.copy_from_slice(&cache.frames.bytes(frame)[piece.in_page]);
            } else {
                cache.stats.direct_reads += 1;
                cache
                    .sealed
                    .get_bytes(piece.page, piece.in_page.start, into)?;
            }
        }
        Ok(())
    }

    /// Writes through the cache. A page that is overwritten whole is not fetched.
    pub fn write(&self, at: Addr, bytes: &[u8]) -> Result<(), Error> {
        self.change(at, bytes.len(), |to, range| {
            to.copy_from_slice(&bytes[range])
        })
    }

    /// Sets `len` bytes to `byte`.
    pub fn fill(&self, at: Addr, byte: u8, len: usize) -> Result<(), Error> {
        self.change(at, len, |to, _| to.fill(byte))
    }

    /// Copies within the store. The ranges may overlap.
    pub fn copy(&self, to: Addr, from: Addr, len: usize) -> Result<(), Error> {
        self.shared.offset(from, len)?;
        let mut pieces = self.pieces(to, len)?;
        let mut buffer = [0; PAGE_SIZE];
        let backwards = from < to && to < from.add(len);
        iter::from_fn(|| {
            if backwards {
                pieces.next_back()
            } else {
                pieces.next()
            }
        })
        .try_for_each(|Piece { in_buffer, .. }| {
            let buffer = &mut buffer[..in_buffer.len()];
            self.read(from.add(in_buffer.start), buffer)?;
            self.write(to.add(in_buffer.start), buffer)
        })
    }

    /// How the stored bytes at `at` order against `bytes`, as by `memcmp`.
    pub fn compare(&self, at: Addr, bytes: &[u8]) -> Result<Ordering, Error> {
        for piece in self.pieces(at, bytes.len())? {
            let (cache, frame) = self.shared.find(piece.page, Access::Read)?;
            let order = cache.frames.bytes(frame)[piece.in_page].cmp(&bytes[piece.in_buffer]);
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok(Ordering::Equal)
    }

    /// Pins the page of `at` for reading. Writers of that page wait for the guard to drop, or get
    /// [`Error::Busy`] if they hold a guard themselves.
    pub fn pin(&self, at: Addr) -> Result<Guard<'_>, Error> {
        Guard::new(&self.shared, at, Access::Read)
    }

    /// Pins the page of `at` for writing, which excludes its readers too.
    pub fn pin_mut(&self, at: Addr) -> Result<GuardMut<'_>, Error> {
        GuardMut::new(&self.shared, at)
    }

    /// Sets the size of the cache, as far as `commit_limit` allows. Guards stay valid.
    pub fn resize_cache(&self, bytes: usize) -> Result<(), Error> {
        self.shared.resize(bytes)
    }

    /// Fits the cache to the room under `commit_limit` now, as a thread does every 50 ms.
    pub fn follow_limit(&self) -> Result<(), Error> {
        self.shared.follow_limit()
    }

    /// The counts so far. They are all zero in the child of a fork.
    pub fn stats(&self) -> Stats {
        self.shared
            .lock()
            .map(|cache| cache.stats)
            .unwrap_or_default()
    }

    fn change(
        &self,
        at: Addr,
        len: usize,
        set: impl Fn(&mut [u8], Range<usize>),
    ) -> Result<(), Error> {
        for piece in self.pieces(at, len)? {
            let whole = piece.in_page.len() == PAGE_SIZE;
            let access = if whole {
                Access::Replace
            } else {
                Access::Write
            };
            let (mut cache, frame) = self.shared.find(piece.page, access)?;
            set(
                &mut cache.frames.bytes_mut(frame)[piece.in_page],
                piece.in_buffer,
            );
        }
        Ok(())
    }

    fn pieces(
        &self,
        at: Addr,
        len: usize,
    ) -> Result<impl DoubleEndedIterator<Item = Piece>, Error> {
        let start = self.shared.offset(at, len)?;
        let end = start + len;
        let pages = if len == 0 {
            0..0
        } else {
            start / PAGE_SIZE..end.div_ceil(PAGE_SIZE)
        };
        Ok(pages.map(move |page| {
            let base = page * PAGE_SIZE;
            let (from, to) = (start.max(base), end.min(base + PAGE_SIZE));
            Piece {
                page,
                in_page: from - base..to - base,
                in_buffer: from - start..to - start,
            }
        }))
    }
}
