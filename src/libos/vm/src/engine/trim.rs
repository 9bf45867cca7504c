//! Giving pages back.

use bellows_abi::page::{PageRange, Perms};

use super::Manager;
use super::locked::Locked;
use crate::pages::{Chunk, LIVE, List, PageSet, State, Table, WAITING};
use crate::sync::MutexGuard;
use crate::{Announce, Error, Owner};

/// The fewest pages worth the two exits of a trim, when the limit forces one.
const MIN_FORCED_PAGES: usize = 64;

/// Proof that the caller holds the trimming lock.
pub(super) type Trimming<'a> = MutexGuard<'a, ()>;

impl Manager {
    /// Trims `pages`, which hold no data. The chunk is unlocked meanwhile, since this is slow.
    fn trim(&self, _: &Trimming<'_>, mut locked: Locked<'_>, pages: PageSet) -> usize {
        if pages.is_empty() {
            return 0;
        }
        let chunk = locked.chunk;
        locked.runs(pages).for_each(|run| self.supply.retire(run));
        let waiting = pages & locked.with_any(WAITING);
        if self.closes() {
            locked
                .runs(waiting)
                .for_each(|run| self.machine.open_for_trim(run));
        }
        // The driver refuses a pending page. With no permissions, a guard stays a guard.
        locked.accept(waiting, Perms::empty(), State::Clean);
        locked.set(pages, State::Trimming);
        drop(locked);

        pages
            .runs(chunk.base)
            .for_each(|run| self.machine.trim(run));
        Locked::new(self, chunk).forget(pages);
        pages.len()
    }

    /// Trims up to `count` pages of `range` among those that `select` picks.
    pub(crate) fn trim_within(
        &self,
        range: PageRange,
        mut count: usize,
        select: impl Fn(&Table) -> PageSet,
    ) {
        if count == 0 || self.count(range, &select) == 0 {
            return;
        }
        let trimming = self.trimming.lock();
        for (locked, pages) in self.lock_each(range) {
            let victims = (select(&locked) & pages).highest(count);
            count -= self.trim(&trimming, locked, victims);
        }
    }

    /// Trims up to `count` of the pages for which `chunk` is on `list`, other than those in
    /// `keep`, and returns how many. If that is none, the chunk has fewer such pages than before.
    pub(super) fn reclaim(
        &self,
        trimming: &Trimming<'_>,
        (list, chunk): (List, &'static Chunk),
        count: usize,
        keep: PageRange,
    ) -> usize {
        let locked = Locked::new(self, chunk);
        let pages = (list.pages(&locked) - chunk.part_of(keep)).highest(count);
        self.take_back(trimming, locked, pages, &mut |_, _, _| {})
    }

    /// Trims those of `pages` that hold no data, and returns how many.
    fn take_back(
        &self,
        trimming: &Trimming<'_>,
        mut locked: Locked<'_>,
        pages: PageSet,
        announce: Announce<'_>,
    ) -> usize {
        // A speculative page can go only while it is zero, and a program may write it at any moment. So
        // look, forbid writes, and look again; a writer then faults and waits for the outcome.
        locked.audit(pages);
        let speculative = pages & locked.with(State::Speculative);
        for run in locked.runs(speculative) {
            announce(run, Perms::RW, Perms::READ);
        }
        locked.protect(speculative, Perms::READ);
        locked.audit(speculative);
        let written = speculative & locked.with(State::InUse);
        for run in locked.runs(written) {
            announce(run, Perms::READ, Perms::RW);
        }
        locked.extend(written, Perms::RW);
        let victims = pages - locked.with(State::InUse);
        self.trim(trimming, locked, victims)
    }

    /// Trims the pages of `range` that were accepted speculatively. False if any page is in use.
    pub(crate) fn withdraw(&self, range: PageRange, announce: Announce<'_>) -> bool {
        for (mut locked, pages) in self.lock_each(range) {
            locked.set(pages & locked.presumed, State::Speculative);
            locked.audit(pages);
            if !(pages & locked.with(State::InUse)).is_empty() {
                return false;
            }
        }
        let trimming = self.trimming.lock();
        self.lock_each(range).all(|(locked, pages)| {
            let live = pages & locked.with_any(LIVE);
            self.take_back(&trimming, locked, live, announce) == live.len()
        })
    }

    /// Trims until `owner` may have `count` more pages: the cache first, oldest first, and then
    /// what was committed speculatively. Pages in `keep` stay. No chunk may be locked.
    pub(super) fn make_room(
        &self,
        count: usize,
        owner: Owner,
        keep: PageRange,
    ) -> Result<(), Error> {
        if count == 0 || self.budget.shortfall(count, owner) == 0 {
            return Ok(());
        }
        let trimming = self.trimming.lock();
        loop {
            let shortfall = self.budget.shortfall(count, owner);
            if shortfall == 0 {
                return Ok(());
            }
            let totals = self.budget.totals();
            if shortfall > totals.unused + totals.speculative {
                return Err(Error::CommitLimit);
            }
            let mut lists = [List::Unused, List::Speculative].into_iter();
            let victim = lists.find_map(|list| Some((list, self.oldest_beyond(list, keep)?)));
            let victim = victim.ok_or(Error::CommitLimit)?;
            self.reclaim(&trimming, victim, shortfall.max(MIN_FORCED_PAGES), keep);
        }
    }

    /// The oldest chunk on `list` with such a page outside `keep`.
    fn oldest_beyond(&self, list: List, keep: PageRange) -> Option<&'static Chunk> {
        let chunks = self.lists.oldest_first(list);
        let mut chunks = chunks.filter_map(|(base, _)| self.directory.get(base));
        chunks.find(|chunk| !(list.pages(&chunk.table.lock()) - chunk.part_of(keep)).is_empty())
    }
}
