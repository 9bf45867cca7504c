//! How much EPC is held, and how much more may be.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::Owner;
use crate::pages::Tally;

/// Pages below the limit that nobody may ask for. The driver adds a page on any touch of a hole,
/// before the manager hears of it, so each faulting thread can hold one that is not yet counted.
const FAULT_RESERVE: usize = 32;
/// Further pages that only the LibOS may have, so that it can still serve a program at its limit.
const SYSTEM_RESERVE: usize = 96;

/// EPC held, in pages. Those asked for and not yet added count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Now.
    pub held: usize,
    /// At the most.
    pub peak: usize,
    /// `commit_limit`.
    pub limit: Option<usize>,
    /// Of those held, the ones that are accepted and mapped.
    pub in_use: usize,
    /// The ones that are accepted and free.
    pub cached: usize,
    /// The ones that are not yet accepted.
    pub pending: usize,
}

pub struct Budget {
    limit: Option<usize>,
    held: AtomicUsize,
    peak: AtomicUsize,
    /// What the runtime keeps from programs, beyond [`SYSTEM_RESERVE`].
    kept: AtomicUsize,
    /// The fields of a [`Tally`] over all chunks.
    totals: [AtomicUsize; 6],
}

fn fields(tally: Tally) -> [usize; 6] {
    [
        tally.in_use,
        tally.speculative,
        tally.unused,
        tally.cached_dynamic,
        tally.cached,
        tally.waiting,
    ]
}

impl Budget {
    pub const fn new(limit: Option<usize>, fixed_pages: usize) -> Self {
        Self {
            limit,
            held: AtomicUsize::new(fixed_pages),
            peak: AtomicUsize::new(fixed_pages),
            kept: AtomicUsize::new(0),
            totals: [const { AtomicUsize::new(0) }; _],
        }
    }

    pub fn usage(&self) -> Usage {
        let totals = self.totals();
        let recorded = totals.in_use + totals.speculative + totals.unused;
        Usage {
            held: self.held.load(Relaxed),
            peak: self.peak.load(Relaxed),
            limit: self.limit,
            in_use: recorded.saturating_sub(totals.cached + totals.waiting),
            cached: totals.cached,
            pending: totals.waiting,
        }
    }

    /// The most that may be held after a request by `owner`.
    pub fn ceiling(&self, owner: Owner) -> usize {
        self.limit.map_or(usize::MAX, |limit| {
            let reserve = match owner {
                Owner::Program => SYSTEM_RESERVE + self.kept.load(Relaxed),
                Owner::System => 0,
            };
            limit.saturating_sub(FAULT_RESERVE + reserve)
        })
    }

    pub fn keep_from_programs(&self, count: usize) {
        self.kept.store(count, Relaxed);
    }

    /// How many pages must go before `owner` can have `count` more.
    pub fn shortfall(&self, count: usize, owner: Owner) -> usize {
        (self.held.load(Relaxed) + count).saturating_sub(self.ceiling(owner))
    }

    /// How many more pages `owner` can have, if those that are unused or speculative are given up.
    pub fn room(&self, owner: Owner) -> usize {
        let totals = self.totals();
        let reclaimable = totals.unused + totals.speculative;
        let needed = self.held.load(Relaxed).saturating_sub(reclaimable);
        self.ceiling(owner).saturating_sub(needed)
    }

    /// Counts up to `count` more pages as held, and returns how many.
    pub fn take(&self, count: usize, owner: Owner) -> usize {
        let granted = |held: usize| count.min(self.ceiling(owner).saturating_sub(held));
        let held = self
            .held
            .update(Relaxed, Relaxed, |held| held + granted(held));
        self.peak.fetch_max(held + granted(held), Relaxed);
        granted(held)
    }

    /// Counts pages that exist already.
    pub fn force(&self, count: usize) {
        self.peak
            .fetch_max(self.held.fetch_add(count, Relaxed) + count, Relaxed);
    }

    pub fn give_back(&self, count: usize) {
        self.held.fetch_sub(count, Relaxed);
    }

    /// Follows a change to one chunk.
    pub fn retally(&self, before: Tally, after: Tally) {
        for ((total, before), after) in self.totals.iter().zip(fields(before)).zip(fields(after)) {
            if before != after {
                total.fetch_add(after.wrapping_sub(before), Relaxed);
            }
        }
    }

    pub fn totals(&self) -> Tally {
        let [in_use, speculative, unused, cached_dynamic, cached, waiting] =
            self.totals.each_ref().map(|total| total.load(Relaxed));
        Tally {
            in_use,
            speculative,
            unused,
            cached_dynamic,
            cached,
            waiting,
        }
    }
}
