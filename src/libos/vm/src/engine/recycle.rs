//! What becomes of held pages when the mapping over them changes.
//!
//! The caller has the space's regions locked for writing, or else has a mapping with a source to
//! itself, so no fault is under way.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Zeroing;

use super::Manager;
use super::commit::{BATCH_PAGES, Fill, stage};
use super::locked::Locked;
use crate::pages::{CACHED, LIVE, PageSet, State, WAITING};
use crate::{Owner, Page, Source};

impl Manager {
    /// Takes the pages of `range` from their mappings. [`Manager::adopt`] or [`Manager::shelve`]
    /// must follow.
    pub(crate) fn vacate(&self, range: PageRange) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.set(pages & locked.with_any(LIVE), State::Dirty);
            locked.set(pages & locked.with(State::Promised), State::Requested);
        }
    }

    /// Trims the pages of `range` that put the cache over `cache_limit`.
    pub(crate) fn trim_overflow(&self, range: PageRange) {
        if let Some(limit) = self.tuning.cache_limit {
            let excess = self
                .budget
                .totals()
                .cached_dynamic
                .saturating_sub(limit / PAGE_SIZE);
            self.trim_within(range, excess, |table| {
                table.with_any(CACHED) - table.preadded
            });
        }
    }

    /// Leaves vacated pages as unmapped memory is to be left.
    pub(crate) fn shelve(&self, range: PageRange, owner: Owner) {
        self.trim_overflow(range);
        if self.tuning.zeroing == Zeroing::Free {
            for (mut locked, pages) in self.lock_each(range) {
                locked.clean(pages - locked.closed);
            }
        }
        self.fence(range, owner);
    }

    /// Makes the cached pages of `range` fault, if the settings say so.
    pub(crate) fn fence(&self, range: PageRange, owner: Owner) {
        if self.tuning.strict_unmap {
            self.restrict_unmapped(range);
        } else if self.closes() && owner == Owner::Program {
            self.close(range);
        }
    }

    /// Fits the held pages of `range` that no mapping has to the one that now lies over them.
    /// This cannot wait for a fault, since touching an accepted page raises none.
    pub(crate) fn adopt(&self, range: PageRange, fill: Fill<'_>) {
        // Loading and restricting a page costs more than trimming it, and it may never be wanted.
        if self.tuning.background_trim && fill.source.is_some() && fill.perms != Perms::RW {
            self.trim_within(range, usize::MAX, |table| table.with_any(CACHED));
        }
        for (mut locked, pages) in self.lock_each(range) {
            let waiting = if fill.is_plain() {
                State::Promised
            } else {
                State::Pending
            };
            locked.set(pages & locked.with_any(WAITING), waiting);
            let cached = pages & locked.with_any(CACHED);
            match fill.source {
                Some(source) => self.load(locked, cached, source, fill.perms),
                None => {
                    locked.clean(cached);
                    locked.protect(cached, fill.perms);
                    if !fill.perms.is_empty() {
                        locked.set(cached, fill.state());
                    }
                }
            }
        }
    }

    /// Fills cached `pages` from `source`. Those it cannot fill stay cached, with no permissions.
    fn load(&self, mut locked: Locked<'_>, pages: PageSet, source: &dyn Source, perms: Perms) {
        let chunk = locked.chunk;
        let readable = if perms.is_empty() {
            PageRange::default()
        } else {
            source.range()
        };
        let wanted = pages & chunk.part_of(readable);
        locked.protect(pages - wanted, Perms::empty());
        // In use, they are this thread's even with the chunk unlocked.
        locked.set(wanted, State::InUse);
        locked.extend(wanted, Perms::RW);
        drop(locked);

        let mut failed = PageSet::default();
        for batch in wanted
            .runs(chunk.base)
            .flat_map(|run| run.pieces(BATCH_PAGES))
        {
            let write = |content: &[Page]| {
                batch
                    .pages()
                    .zip(content)
                    .for_each(|(page, bytes)| self.machine.write(page, bytes));
            };
            if !stage(source, batch, write) {
                failed = failed | chunk.part_of(batch);
            }
        }
        let mut locked = self.lock(chunk, wanted);
        locked.protect(wanted - failed, perms);
        locked.protect(failed, Perms::empty());
        locked.set(failed, State::Dirty);
    }

    /// Changes the permissions of the pages of `range` that a mapping has, unless they are pinned.
    pub(crate) fn reprotect(&self, range: PageRange, perms: Perms) {
        for (mut locked, pages) in self.lock_each(range) {
            // Only an RW page can be promised or speculative.
            locked.set(pages & locked.with(State::Promised), State::Pending);
            locked.set(pages & locked.with(State::Speculative), State::InUse);
            locked.protect((pages & locked.with(State::InUse)) - locked.pinned, perms);
        }
    }
}
