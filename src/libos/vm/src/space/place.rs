//! Choosing addresses.
//!
//! Memory that a cached page suits goes where the cache is, from the bottom of a gap. The rest
//! keeps clear of the cache, at the top of one, since fitting it to cached pages would cost more
//! than it saves. Only a few candidates are tried, so the cost does not grow with the space.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use super::regions::{Mapping, Regions};
use super::{Kind, Placement, Space};
use crate::Error;
use crate::pages::{CACHED, List, State};

/// How many of the chunks that were last freed into are tried.
const RECENT_CHUNKS: usize = 8;
/// A mapping above this size is huge, unless the cache would cover an eighth of it.
const HUGE_SIZE: usize = 1 << 30;
/// A gap this long serves as well as the largest to keep clear of the cache. Otherwise programs
/// that overlap in time would move ever further down, and leave records all over the span.
const AMPLE_GAP: usize = 32 << 30;
/// A mapping this long leaves an ample gap above itself, to which later ones then go. Below it,
/// they would cut the span in two once it is freed.
const VAST_SIZE: usize = 1 << 40;
const VAST_MARGIN: usize = 4 * AMPLE_GAP;

impl Space {
    pub(super) fn place(
        &self,
        regions: &Regions,
        len: usize,
        placement: Placement,
        mapping: Mapping,
    ) -> Result<PageRange, Error> {
        let at = |address| {
            let range = PageRange::covering(address, len).filter(|&range| self.span.covers(range));
            range.ok_or(Error::NoSpace)
        };
        match placement {
            Placement::Replace(address) => at(address),
            Placement::Exactly(address) => {
                let range = at(address)?;
                let is_free = regions
                    .overlapping(range)
                    .all(|region| region.reservation().is_none());
                if is_free {
                    Ok(range)
                } else {
                    Err(Error::InUse)
                }
            }
            Placement::Within(window) => lowest_fit(regions, window, len, PAGE_SIZE),
            Placement::Anywhere => match regions.best_gap(len).zip(regions.largest_gap()) {
                Some((best, largest)) if self.wants_cache(len, mapping) => {
                    Ok(self.on_cache(regions, [best, largest], len))
                }
                Some((best, largest)) => {
                    let ample = regions.best_gap(len.max(AMPLE_GAP)).unwrap_or(largest);
                    Ok(self.off_cache([best, ample], len))
                }
                None => lowest_fit(regions, self.span, len, PAGE_SIZE),
            },
        }
    }

    fn wants_cache(&self, len: usize, mapping: Mapping) -> bool {
        let unused = self.manager.budget.totals().unused * PAGE_SIZE;
        let largest = match mapping.kind {
            Kind::Dense => HUGE_SIZE.max(unused * 8),
            // Some allocators, jemalloc among them, ask for all their memory in this way.
            Kind::Sparse => unused * 2,
            Kind::Stack | Kind::Held => 0,
        };
        mapping.perms == Perms::RW && !mapping.has_source && len <= largest
    }

    /// How much of `range` need not be asked for.
    fn cached_pages(&self, range: PageRange) -> usize {
        self.manager.count(range, |table| {
            table.with_any(CACHED) | table.with(State::Requested)
        })
    }

    pub(super) fn on_cache(
        &self,
        regions: &Regions,
        gaps: [PageRange; 2],
        len: usize,
    ) -> PageRange {
        let [best, largest] = gaps.map(|gap| gap.start());
        let chunks = self.manager.newest(List::Unused).take(RECENT_CHUNKS);
        let recent = chunks.filter_map(|chunk| {
            let unused = chunk.table.lock().unused();
            unused.runs(chunk.base).take(RECENT_CHUNKS).find_map(|run| {
                let gap = regions.gap_at(run.start()).filter(|gap| gap.len() >= len)?;
                Some([gap.start(), run.start().min(gap.end() - len)])
            })
        });

        let mut choice = (0, PageRange::sized(best, len));
        for start in [best, largest].into_iter().chain(recent.flatten()) {
            let range = PageRange::sized(start, len);
            let cached = self.cached_pages(range);
            if cached == range.page_count() {
                return range;
            }
            if cached > choice.0 {
                choice = (cached, range);
            }
        }
        choice.1
    }

    fn off_cache(&self, gaps: [PageRange; 2], len: usize) -> PageRange {
        let [best, ample] = gaps.map(|gap| {
            let has_margin = len >= VAST_SIZE && gap.len() - len >= VAST_MARGIN;
            let margin = if has_margin { VAST_MARGIN } else { 0 };
            PageRange::sized(gap.end() - margin - len, len)
        });
        let cached = self.cached_pages(best);
        if cached > 0 && self.cached_pages(ample) < cached {
            ample
        } else {
            best
        }
    }
}

pub(super) fn lowest_fit(
    regions: &Regions,
    window: PageRange,
    len: usize,
    alignment: usize,
) -> Result<PageRange, Error> {
    let gaps = regions
        .overlapping(window)
        .filter(|region| region.reservation().is_none());
    gaps.map(|gap| gap.range().intersect(window))
        .find_map(|gap| {
            let start = gap.start().checked_next_multiple_of(alignment)?;
            PageRange::covering(start, len).filter(|&range| gap.covers(range))
        })
        .ok_or(Error::NoSpace)
}
