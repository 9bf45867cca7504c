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

/// The driver takes a version page whenever it adds to a multiple of this many pages, and keeps it
/// when they are removed. So each time that the count rises past a multiple costs a page for good.
const VERSION_SLOTS: usize = 512;
/// A trim is worth such a page only if it goes this far below the multiple.
const WORTHWHILE_PAGES: usize = 128;
/// For each version page that trimming has wasted, this many more freed pages are kept. So the waste
/// ends at that share of the swing in a program's size.
const KEPT_PER_WASTED_PAGE: usize = 4;

/// Beyond `cache_keep`, pages that no mapping has may raise the enclave's peak by this share of the
/// most that was ever mapped.
const SLACK_DIVISOR: usize = 12;

/// EPC held, in pages. Those asked for and not yet added count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Now.
    pub held: usize,
    /// At the most.
    pub peak: usize,
    /// The driver's version pages, which count against the limit too.
    pub versions: usize,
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
    /// The most pages that were in use or speculative at once.
    mapped_peak: AtomicUsize,
    versions: AtomicUsize,
    /// What the runtime keeps from programs, beyond [`SYSTEM_RESERVE`].
    kept: AtomicUsize,
    /// The fields of a [`Tally`] over all chunks.
    totals: [AtomicUsize; 7],
}

fn fields(tally: Tally) -> [usize; 7] {
    [
        tally.in_use,
        tally.speculative,
        tally.unused,
        tally.cached_dynamic,
        tally.cached,
        tally.waiting,
        tally.ahead,
    ]
}

impl Budget {
    pub const fn new(limit: Option<usize>, fixed_pages: usize) -> Self {
        Self {
            limit,
            held: AtomicUsize::new(fixed_pages),
            peak: AtomicUsize::new(fixed_pages),
            mapped_peak: AtomicUsize::new(0),
            versions: AtomicUsize::new(fixed_pages.div_ceil(VERSION_SLOTS)),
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
            versions: self.versions.load(Relaxed),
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
            limit.saturating_sub(FAULT_RESERVE + reserve + self.versions.load(Relaxed))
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
        let ceiling = self.ceiling(owner);
        let granted = |held: usize| count.min(ceiling.saturating_sub(held));
        let held = self
            .held
            .update(Relaxed, Relaxed, |held| held + granted(held));
        self.note_growth(held, granted(held));
        granted(held)
    }

    /// Counts pages that exist already.
    pub fn force(&self, count: usize) {
        self.note_growth(self.held.fetch_add(count, Relaxed), count);
    }

    fn note_growth(&self, held: usize, count: usize) {
        self.peak.fetch_max(held + count, Relaxed);
        let crossed = (held + count).div_ceil(VERSION_SLOTS) - held.div_ceil(VERSION_SLOTS);
        if crossed > 0 {
            self.versions.fetch_add(crossed, Relaxed);
        }
    }

    /// How many of `count` spare pages are worth giving back, for what adding them again would cost.
    pub fn worth_trimming(&self, count: usize) -> usize {
        let needed = self.peak.load(Relaxed).div_ceil(VERSION_SLOTS);
        let wasted = self.versions.load(Relaxed).saturating_sub(needed);
        let held = self.held.load(Relaxed);
        let target = held.saturating_sub(count.saturating_sub(wasted * KEPT_PER_WASTED_PAGE));
        let multiple = target.next_multiple_of(VERSION_SLOTS);
        let hovers = held > multiple && multiple - target < WORTHWHILE_PAGES;
        held - if hovers { multiple + 1 } else { target }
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
        if after.mapped() > before.mapped() {
            let mapped = self.totals().mapped();
            if mapped > self.mapped_peak.load(Relaxed) {
                self.mapped_peak.fetch_max(mapped, Relaxed);
            }
        }
    }

    /// By how many pages the enclave has grown beside a cache that it could not use, as when a break
    /// grows after large mappings were freed. `kept` pages of the cache do not count.
    pub fn overgrowth(&self, kept: usize) -> usize {
        let (totals, peak) = (self.totals(), self.mapped_peak.load(Relaxed));
        (totals.mapped() + totals.unused).saturating_sub(peak + peak / SLACK_DIVISOR + kept)
    }

    pub fn totals(&self) -> Tally {
        let [
            in_use,
            speculative,
            unused,
            cached_dynamic,
            cached,
            waiting,
            ahead,
        ] = self.totals.each_ref().map(|total| total.load(Relaxed));
        Tally {
            in_use,
            speculative,
            unused,
            cached_dynamic,
            cached,
            waiting,
            ahead,
        }
    }
}
