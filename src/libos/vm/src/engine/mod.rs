//! The engine: everything that changes the state of a page.

mod budget;
mod close;
mod commit;
mod jobs;
mod lend;
mod locked;
mod pin;
mod recycle;
mod supply;
mod trim;

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::{AtomicU8, Ordering};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Tuning;

use self::budget::Budget;
pub use self::budget::Usage;
pub(crate) use self::commit::{BATCH_PAGES, Fill};
use self::jobs::Pacing;
pub use self::jobs::{Job, Next};
use self::locked::Locked;
pub use self::supply::RingState;
use self::supply::Supply;
use crate::pages::{Chunk, Directory, List, Lists, PageSet, State, Table, chunk_pieces};
use crate::records::Pool;
use crate::sync::Mutex;
use crate::{Error, Machine, Owner};

/// Pages of the fault reserve that records may take, since freeing a range and counting a stray
/// page both need records when nothing else is left.
const RECORD_OVERDRAFT: usize = 16;

/// The record of every page of an enclave.
pub struct Manager {
    machine: &'static dyn Machine,
    pub(crate) tuning: Tuning,
    pub(crate) budget: Budget,
    directory: Directory,
    pool: Mutex<Pool>,
    trimming: Mutex<()>,
    supply: Supply,
    lists: Lists,
    /// A bit for each [`List`] that a chunk has joined since the jobs were last told.
    grown_lists: AtomicU8,
    pacing: Mutex<Pacing>,
    /// The pages by which breaks, stacks and files have grown beside a cache, less those trimmed
    /// to make up for that.
    displaced: AtomicUsize,
}

impl Manager {
    /// A manager for an enclave that holds `fixed_pages` outside any [`crate::Space`]. It is
    /// too large for a small stack, so it can be a `static`.
    #[must_use]
    pub const fn new(machine: &'static dyn Machine, tuning: Tuning, fixed_pages: usize) -> Self {
        let limit = match tuning.commit_limit {
            Some(bytes) => Some(bytes / PAGE_SIZE),
            None => None,
        };
        Self {
            machine,
            tuning,
            budget: Budget::new(limit, fixed_pages),
            directory: Directory::new(),
            pool: Mutex::new(Pool::new()),
            trimming: Mutex::new(()),
            supply: Supply::new(machine, tuning.add_pages),
            lists: Lists::new(),
            grown_lists: AtomicU8::new(0),
            pacing: Mutex::new(Pacing::new()),
            displaced: AtomicUsize::new(0),
        }
    }

    /// How much EPC is held.
    #[must_use]
    pub fn usage(&self) -> Usage {
        self.budget.usage()
    }

    /// How many more pages programs can commit under `commit_limit`, if there is one.
    #[must_use]
    pub fn room(&self) -> Option<usize> {
        self.tuning.commit_limit?;
        // Otherwise a speculative page that has been used since would count as room.
        self.audit();
        Some(self.budget.room(Owner::Program))
    }

    /// Whether `owner` can have `count` more pages. Unlike [`Self::room`] this is no estimate: if
    /// the answer depends on pages that were committed speculatively, it trims them.
    #[must_use]
    pub fn has_room(&self, count: usize, owner: Owner) -> bool {
        self.budget.shortfall(count, owner) <= self.budget.totals().unused
            || self.make_room(count, owner, PageRange::default()).is_ok()
    }

    /// Counts a page that was accepted where no lock could be taken, in a range that has no other
    /// pages and allows no access. [`crate::Space::record_counted`] must follow before that changes.
    pub fn count_unrecorded_page(&self) {
        self.budget.force(1);
    }

    /// Stops programs `count` pages further from `commit_limit`. What they have already stays.
    pub fn keep_from_programs(&self, count: usize) {
        self.budget.keep_from_programs(count);
    }

    pub(crate) fn now(&self) -> core::time::Duration {
        self.machine.now()
    }

    /// Stores a new value for ever, without its passing over the stack. No chunk may be locked.
    pub(crate) fn new_record<T>(&self, make: impl FnOnce() -> T) -> Result<&'static T, Error> {
        let mut pool = self.pool.lock();
        loop {
            if let Some(room) = pool.take() {
                return Ok(room.write(make()));
            }
            // They are counted, since version pages can put the enclave further past the limit.
            pool.overdrawn = match self.make_room(1, Owner::System, PageRange::default()) {
                Ok(()) => 0,
                Err(_) if pool.overdrawn < RECORD_OVERDRAFT => pool.overdrawn + 1,
                Err(error) => return Err(error),
            };
            let page = self.machine.record_page().ok_or(Error::NoSpace)?;
            self.budget.force(usize::from(page.is_new));
            pool.refill(page.memory);
        }
    }

    /// Makes the records that the pages of `range` need.
    pub(crate) fn prepare(&self, range: PageRange) -> Result<(), Error> {
        chunk_pieces(range)
            .try_for_each(|piece| self.directory.get_or_make(piece.start(), self).map(drop))
    }

    pub(crate) fn record_counted(&self, range: PageRange) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.record_counted(pages);
        }
    }

    /// Takes on pages that were added before start.
    pub(crate) fn enrol(&self, range: PageRange, perms: Perms, state: State) -> Result<(), Error> {
        for piece in chunk_pieces(range) {
            let (mut chunk, pages) = self.lock_piece(piece)?;
            chunk.enrol(pages, perms, state);
        }
        Ok(())
    }

    /// Locks `chunk` at a moment when none of `pages` is being trimmed.
    fn lock(&self, chunk: &'static Chunk, pages: PageSet) -> Locked<'_> {
        loop {
            let locked = Locked::new(self, chunk);
            if (locked.with(State::Trimming) & pages).is_empty() {
                return locked;
            }
            drop(locked);
            drop(self.trimming.lock());
        }
    }

    /// Locks the chunk that holds all of `piece`, making it if need be.
    fn lock_piece(&self, piece: PageRange) -> Result<(Locked<'_>, PageSet), Error> {
        let chunk = self.directory.get_or_make(piece.start(), self)?;
        let pages = chunk.part_of(piece);
        Ok((self.lock(chunk, pages), pages))
    }

    /// Locks in turn each chunk that exists in `range`, with its pages of that range. The caller
    /// must drop each before it takes the next.
    fn lock_each(&self, range: PageRange) -> impl Iterator<Item = (Locked<'_>, PageSet)> {
        self.directory.within(range).map(move |chunk| {
            let pages = chunk.part_of(range);
            (self.lock(chunk, pages), pages)
        })
    }

    /// How many pages of `range` are among those that `select` picks.
    pub(crate) fn count(&self, range: PageRange, select: impl Fn(&Table) -> PageSet) -> usize {
        let chunks = self.directory.within(range);
        chunks
            .map(|chunk| (select(&chunk.table.lock()) & chunk.part_of(range)).len())
            .sum()
    }

    /// The chunk that has been on `list` longest, and since when.
    fn oldest(&self, list: List) -> Option<(&'static Chunk, core::time::Duration)> {
        self.oldest_for(0, list)
    }

    /// The same for the thread of this rank among those that do one job.
    fn oldest_for(
        &self,
        rank: usize,
        list: List,
    ) -> Option<(&'static Chunk, core::time::Duration)> {
        let (base, since) = self.lists.oldest(list, rank)?;
        Some((self.directory.get(base)?, since))
    }

    /// The chunks of `list`, newest first.
    pub(crate) fn newest(&self, list: List) -> impl Iterator<Item = &'static Chunk> {
        self.lists
            .newest_first(list)
            .filter_map(|(base, _)| self.directory.get(base))
    }

    pub(crate) fn shard(&self) -> usize {
        self.machine.shard()
    }

    /// How often the locks of its lists have been taken, and that of the ring's lanes.
    #[must_use]
    pub fn acquisitions(&self) -> (u64, u64) {
        (self.lists.acquisitions(), self.supply.acquisitions())
    }

    fn note_growth(&self, list: List) {
        self.grown_lists
            .fetch_or(1 << list as u8, Ordering::Relaxed);
    }
}
