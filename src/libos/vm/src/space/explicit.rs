//! Calls for an owner that commits pages by name and asks which are committed, as the callers of
//! the `sgx_mm` ABI do.
//!
//! Each is one step. The owner keeps other changes and faults out of a sequence of them.

use bellows_abi::page::{PageRange, Perms};

use super::place::lowest_fit;
use super::regions::Mapping;
use super::{Kind, Space};
use crate::pages::{ACCEPTED, State, WAITING};
use crate::{Error, Page, Source};

/// What an owner wants remembered with a range. Ranges with different tags stay apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag {
    /// Any flags.
    pub bits: u16,
    /// Any two words.
    pub words: [usize; 2],
}

/// A range, and what it is reserved as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// Its addresses.
    pub range: PageRange,
    /// What it allows.
    pub perms: Perms,
    /// What it is for.
    pub kind: Kind,
    /// The owner's.
    pub tag: Tag,
}

/// Called with a run and its old and new permissions, before they change.
pub type Announce<'a> = &'a mut dyn FnMut(PageRange, Perms, Perms);

impl Reservation {
    fn mapping(self) -> Mapping {
        Mapping {
            perms: self.perms,
            kind: self.kind,
            has_source: false,
            tag: self.tag,
        }
    }
}

/// Pages that lie in the enclave, as the content of a range.
struct InPlace<'a>(PageRange, &'a [Page]);

impl Source for InPlace<'_> {
    fn range(&self) -> PageRange {
        self.0
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        let pages = self.in_place(PageRange::sized(address, size_of_val(into)));
        pages.map(|pages| into.clone_from_slice(pages)).is_some()
    }

    fn in_place(&self, range: PageRange) -> Option<&[Page]> {
        let first = PageRange::new(self.0.start(), range.start()).page_count();
        self.1.get(first..first + range.page_count())
    }
}

impl Space {
    /// Its addresses.
    #[must_use]
    pub fn span(&self) -> PageRange {
        self.span
    }

    /// The lowest reservation that overlaps `range`, cut to it.
    #[must_use]
    pub fn first_in(&self, range: PageRange) -> Option<Reservation> {
        let regions = self.regions.read();
        regions.overlapping(range).find_map(|region| {
            let mapping = region.reservation()?;
            Some(Reservation {
                range: region.range().intersect(range),
                perms: mapping.perms,
                kind: mapping.kind,
                tag: mapping.tag,
            })
        })
    }

    /// Free addresses for `len` bytes, at the bottom of the shortest gap that holds them.
    #[must_use]
    pub fn choose(&self, len: usize) -> Option<PageRange> {
        let gap = self.regions.read().best_gap(len)?;
        Some(PageRange::sized(gap.start(), len))
    }

    /// The same, unless others have more cached pages.
    #[must_use]
    pub fn choose_on_cache(&self, len: usize) -> Option<PageRange> {
        let regions = self.regions.read();
        let gaps = [regions.best_gap(len)?, regions.largest_gap()?];
        Some(self.on_cache(&regions, gaps, len))
    }

    /// The lowest free addresses for `len` bytes at a multiple of `alignment`.
    #[must_use]
    pub fn lowest_free(&self, len: usize, alignment: usize) -> Option<PageRange> {
        lowest_fit(&self.regions.read(), self.span, len, alignment).ok()
    }

    /// Makes the records for one change of the regions, and for the pages of `range`. Those steps
    /// then cannot fail for want of one.
    pub fn prepare(&self, range: PageRange) -> Result<(), Error> {
        self.manager.prepare(range)?;
        self.regions.write().prepare()
    }

    /// Reserves addresses that hold no mapping. Cached pages there become its own, as zeros.
    pub fn occupy(&self, new: Reservation) -> Result<(), Error> {
        self.describe(new)?;
        self.call(|| self.furnish(&mut self.regions.write(), new.range, new.mapping()))?;
        Ok(())
    }

    /// Changes what a range is reserved as, and does nothing to its pages.
    pub fn describe(&self, new: Reservation) -> Result<(), Error> {
        let mut regions = self.regions.write();
        regions.prepare()?;
        regions.assign(new.range, Some(new.mapping()));
        Ok(())
    }

    /// Records that `range` was loaded before start, with `perms`, and is in use.
    pub fn enrol(&self, range: PageRange, perms: Perms) -> Result<(), Error> {
        self.manager.enrol(range, perms, State::InUse)
    }

    /// Records pages of a prepared range that [`crate::Manager::count_unrecorded_page`] has counted.
    pub fn record_counted(&self, range: PageRange) {
        self.manager.record_counted(range);
    }

    /// Whether every page of `range` is accepted, be it only speculatively or in the cache.
    #[must_use]
    pub fn is_accepted(&self, range: PageRange) -> bool {
        self.manager.count(range, |table| table.with_any(ACCEPTED)) == range.page_count()
    }

    /// Takes back the pages of a mapped range that were accepted speculatively and are still zero.
    /// False if any page is committed or has been written.
    pub fn withdraw(&self, range: PageRange, announce: Announce<'_>) -> bool {
        self.manager.withdraw(range, announce)
    }

    /// Reserves `new`, of which no page is accepted, and commits it as a copy of `content`. No
    /// thread can see a page before it has its content and permissions.
    pub fn commit_copy(&self, new: Reservation, content: &[Page]) -> Result<(), Error> {
        self.manager.prepare(new.range)?;
        self.describe(new)?;
        let source = InPlace(new.range, content);
        let mapping = Mapping {
            has_source: true,
            ..new.mapping()
        };
        let fill = self.fill(mapping, Some(&source)).needed();
        self.call(|| self.manager.commit(new.range, fill))
    }

    /// Trims the pages of `range`, but for those at its start that leave no more than `kept_pages`
    /// cached or speculative in the enclave. Returns that start, to be released or discarded.
    pub fn shed(&self, range: PageRange, kept_pages: usize) -> PageRange {
        let manager = self.manager;
        manager.trim_within(range, usize::MAX, |table| table.with_any(WAITING));
        let totals = manager.budget.totals();
        let own = manager.count(range, |table| table.speculative());
        let others = (totals.cached + totals.speculative).saturating_sub(own);
        let kept = range.first_pages(kept_pages.saturating_sub(others));
        self.remove(PageRange::new(kept.end(), range.end()));
        kept
    }

    /// Makes the records that [`Space::lend`] needs.
    pub fn prepare_loan(&self, range: PageRange) -> Result<(), Error> {
        self.manager.prepare_loan(range)
    }

    /// Leaves the pages of an RW mapping to [`crate::Manager::commit_lent`]. Until they are
    /// recalled, no other call may be given them.
    pub fn lend(&self, range: PageRange) {
        self.manager.lend(range);
    }

    /// Ends the loan of any pages of `range`.
    pub fn recall(&self, range: PageRange) {
        self.manager.recall(range);
    }
}
