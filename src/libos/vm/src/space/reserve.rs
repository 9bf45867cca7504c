//! Reserving a range, and committing ahead of the next one.

use super::regions::Region;
use core::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use super::regions::{Mapping, Regions};
use super::{Kind, Placement, Request, Space, Tag};
use crate::pages::State;
use crate::{Error, Owner, Source};

/// How quickly past growth stops counting as demand.
const GROWTH_HALF_LIFE: Duration = Duration::from_millis(50);

/// The pages by which a space has lately grown, net of what it freed.
#[derive(Default)]
pub struct Growth {
    pages: usize,
    since: Duration,
}

impl Growth {
    fn grow(&mut self, pages: usize, now: Duration) -> usize {
        let halvings = now.abs_diff(self.since).as_nanos() / GROWTH_HALF_LIFE.as_nanos();
        if halvings > 0 {
            self.pages = self
                .pages
                .unbounded_shr(u32::try_from(halvings).unwrap_or(u32::MAX));
            self.since = now;
        }
        self.pages += pages;
        self.pages
    }

    pub fn shrink(&mut self, pages: usize) {
        self.pages = self.pages.saturating_sub(pages);
    }
}

impl Space {
    /// Reserves a range, whose pages read as zeros or as `source` has them. A source needs to know
    /// its addresses, so get those first, as [`Kind::Held`].
    ///
    /// On an error nothing has changed, except that a [`Placement::Replace`] that ran into the
    /// limit while committing leaves its range free.
    pub fn reserve(
        &self,
        request: Request,
        source: Option<&dyn Source>,
    ) -> Result<PageRange, Error> {
        self.call(|| {
            let mut regions = self.regions.write();
            let (range, mapping) = self.take_range(&mut regions, request, source.is_some())?;
            if source.is_none() {
                return self.furnish(&mut regions, range, mapping);
            }
            self.manager.open(range);
            drop(regions);
            self.first_pages(range, mapping, source).inspect_err(|_| {
                let regions = &mut self.regions.write();
                self.manager.vacate(range);
                if regions.prepare_gap(range).is_ok() {
                    self.unreserve(regions, range);
                }
            })?;
            Ok(range)
        })
    }

    fn take_range(
        &self,
        regions: &mut Regions,
        Request {
            len,
            placement,
            perms,
            kind,
        }: Request,
        has_source: bool,
    ) -> Result<(PageRange, Mapping), Error> {
        assert!(
            len > 0 && len.is_multiple_of(PAGE_SIZE),
            "a reservation is whole pages"
        );
        let mapping = Mapping {
            perms,
            kind,
            has_source,
            tag: Tag::default(),
        };
        let range = self.place(regions, len, placement, mapping)?;
        // As Linux does, refuse only what could never be honoured.
        let is_promise = kind == Kind::Dense && perms.contains(Perms::WRITE) && !has_source;
        if is_promise && range.page_count() > self.manager.budget.ceiling(self.owner) {
            return Err(Error::CommitLimit);
        }
        regions.prepare()?;
        if matches!(placement, Placement::Replace(_)) {
            self.manager.vacate(range);
        }
        regions.assign(range, Some(mapping));
        Ok((range, mapping))
    }

    /// Gives a new reservation with no source the pages that the policy says it starts with.
    pub(super) fn furnish(
        &self,
        regions: &mut Regions,
        range: PageRange,
        mapping: Mapping,
    ) -> Result<PageRange, Error> {
        let manager = self.manager;
        if mapping.kind == Kind::Held {
            manager.shelve(range, self.owner);
            return Ok(range);
        }
        manager.open(range);
        self.first_pages(range, mapping, None).inspect_err(|_| {
            manager.vacate(range);
            self.unreserve(regions, range);
        })?;
        if self.fill(mapping, None).is_plain() && mapping.kind == Kind::Dense {
            let next = regions.at(range.end()).and_then(Region::reservation);
            if next.is_some_and(|next| next.kind == Kind::Held) {
                manager.note_fixed_growth(range);
            }
            if range.page_count() <= manager.long_stride() {
                self.commit_ahead(regions, range);
            }
        }
        Ok(range)
    }

    /// Fits the cached pages of `range` to a new mapping, and commits the rest if the policy says so.
    fn first_pages(
        &self,
        range: PageRange,
        mapping: Mapping,
        source: Option<&dyn Source>,
    ) -> Result<(), Error> {
        let fill = self.fill(mapping, source);
        self.manager.adopt(range, fill);
        if !self.commits_at_once(mapping) {
            return Ok(());
        }
        match self.manager.commit(range, fill) {
            // A page that cannot be read is the concern of whoever touches it.
            Err(Error::Unreadable) => Ok(()),
            result => result,
        }
    }

    pub(super) fn commits_at_once(&self, mapping: Mapping) -> bool {
        let is_eager = self.manager.tuning.commit_at_map && mapping.kind != Kind::Sparse;
        (is_eager || self.owner == Owner::System) && !mapping.perms.is_empty()
    }

    /// Has `range` committed in the background, and after it the addresses that the next
    /// reservation is likely to get, so that that one finds its pages ready.
    fn commit_ahead(&self, regions: &Regions, range: PageRange) {
        let manager = self.manager;
        let demand = self.growth.lock().grow(range.page_count(), manager.now());
        let missed = manager.count(range, |table| !table.absent()) < range.page_count();
        // A program is likely to use what it has just asked for, so that takes none of the room.
        let held = manager.count(range, |table| table.speculative());
        let room = manager.speculation_room_beside(held);
        if missed {
            manager.commit_later(range.first_pages(room), State::Promised);
        }
        let next = regions
            .at(range.end())
            .filter(|next| next.mapping().is_none() && is_frontier(regions, range));
        let Some(next) = next else {
            return;
        };
        // A range that grows into held addresses, as `brk` does, can only go on there. So the
        // evidence is strong, and a cache that lies elsewhere is of no use.
        let is_held = next.reservation().is_some();
        let most = if is_held {
            manager.long_stride()
        } else {
            manager.stride()
        };
        let count = demand
            .min(most)
            .min(room)
            .min(manager.room_ahead(next.range().first_pages(most)));
        let has_cache = !is_held && manager.budget.totals().unused >= 2 * count;
        if (missed || !has_cache) && manager.close_ahead(next.range(), count) {
            manager.commit_later(next.range().first_pages(count), State::Requested);
        }
    }
}

/// Whether `range` follows on from what was reserved before it. Pages added after mappings that
/// are spaced out would be left behind in the holes.
fn is_frontier(regions: &Regions, range: PageRange) -> bool {
    let below = range.start().checked_sub(1);
    let below = below.and_then(|last| regions.at(last));
    below.is_some_and(|below| below.reservation().is_some())
}
