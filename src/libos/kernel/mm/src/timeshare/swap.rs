//! Putting one space's pages in place of another's.
//!
//! There is no dirty bit, so every used page is compared. Most are equal, as after a fork, and
//! then only the saved copy changes hands.
//!
//! For each area, whatever needs memory comes before anything is lost. So a swap that runs out of
//! memory stops between two areas, and can go on later.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::buffer::zeroed;
use bellows_base::errno::Result;
use bellows_base::rt::heap;
use bellows_base::rt::heap::Shortage;
use bellows_vm::Placement;

use super::{MapsGuard, SpaceInner};
use crate::Memory;
use crate::area::Area;
use crate::maps::{Maps, Ranges, Saved};

/// An area that is in place and whose threads are stopped, made writable on demand.
struct Pages<'a> {
    memory: &'a Memory,
    range: PageRange,
    area: &'a Area,
    is_unlocked: bool,
}

impl<'a> Pages<'a> {
    fn new(memory: &'a Memory, range: PageRange, area: &'a Area) -> Self {
        Self {
            memory,
            range,
            area,
            is_unlocked: false,
        }
    }

    fn unlock(&mut self, access: Perms) -> Result<()> {
        if !self.is_unlocked && !self.area.perms.contains(access) {
            self.memory
                .pages
                .protect(self.range, self.area.perms | Perms::RW)
                .map_err(|error| self.memory.refusal(error))?;
            self.is_unlocked = true;
        }
        Ok(())
    }

    fn used(&self) -> Ranges {
        let mut used = Ranges::default();
        self.memory
            .pages
            .each_used_run(self.range, |run| used.add(run));
        used
    }

    fn read(&mut self, page: usize, into: &mut [u8]) -> Result<()> {
        self.unlock(Perms::READ)?;
        self.memory.copy_committed(|user| user.read(page, into))
    }

    fn write(&mut self, page: usize, bytes: &[u8]) -> Result<()> {
        self.unlock(Perms::WRITE)?;
        self.memory.copy_committed(|user| user.write(page, bytes))
    }

    fn copy_of(&mut self, page: usize) -> Result<Box<[u8]>> {
        let mut bytes = zeroed(PAGE_SIZE)?;
        self.read(page, &mut bytes)?;
        Ok(bytes.into_boxed_slice())
    }

    /// Commits the pages that `incoming` has and are not among the `used`, or else none.
    fn commit_missing(&mut self, incoming: &Saved, used: &Ranges) -> Result<()> {
        let mut missing = Ranges::default();
        for gap in used.gaps(self.range) {
            let pages = incoming.range(gap.start()..gap.end());
            pages.for_each(|(&page, _)| missing.add(PageRange::page_of(page)));
        }
        let len = missing.iter().map(PageRange::len).sum();
        let result = missing.iter().try_for_each(|run| {
            self.unlock(Perms::WRITE)?;
            self.area.commit(self.memory, run, len)
        });
        result.inspect_err(|_| {
            missing
                .iter()
                .for_each(|run| _ = self.area.discard(self.memory, run))
        })
    }

    /// Moves the area's pages from `incoming` to where [`Self::commit_missing`] has made room.
    fn fill(&mut self, incoming: &mut Saved) -> Result<()> {
        // A page past the end of a file that has shrunk meanwhile is not there to be written.
        let in_file = self.area.pages_in_file(self.range);
        let pages = incoming.extract_if(self.range.start()..self.range.end(), |_, _| true);
        let mut kept = pages.filter(|(page, _)| in_file.contains(*page));
        kept.try_for_each(|(page, bytes)| self.write(page, &bytes))
    }

    /// The part of a swap that needs memory. It puts in `outgoing` the pages for which none
    /// comes in or, if there is no `outgoing`, discards them.
    fn prepare(&mut self, incoming: &Saved, outgoing: Option<&mut Saved>) -> Result<Prepared> {
        let (used, mut surplus) = (self.used(), Ranges::default());
        let pages = used.iter().flat_map(PageRange::pages);
        (pages.filter(|page| !incoming.contains_key(page)))
            .for_each(|page| surplus.add(PageRange::page_of(page)));
        if let Some(outgoing) = outgoing {
            self.save(&surplus, outgoing)?;
        } else {
            self.discard(&core::mem::take(&mut surplus))?;
        }
        self.commit_missing(incoming, &used)?;
        Ok(Prepared { used, surplus })
    }

    /// Gives the area its pages from `incoming`, and `outgoing`, if any, those that it had.
    fn swap(
        &mut self,
        Prepared { used, surplus }: &Prepared,
        incoming: &mut Saved,
        mut outgoing: Option<&mut Saved>,
    ) -> Result<()> {
        let mut present = [0; PAGE_SIZE];
        for page in used.iter().flat_map(PageRange::pages) {
            let Some(mut bytes) = incoming.remove(&page) else {
                continue;
            };
            self.read(page, &mut present)?;
            if *bytes != present {
                self.write(page, &bytes)?;
                bytes.copy_from_slice(&present);
            }
            if let Some(outgoing) = &mut outgoing {
                outgoing.insert(page, bytes);
            }
        }
        self.discard(surplus)?;
        self.fill(incoming)
    }

    fn discard(&self, runs: &Ranges) -> Result<()> {
        runs.iter()
            .try_for_each(|run| self.area.discard(self.memory, run))
    }

    fn save(&mut self, runs: &Ranges, saved: &mut Saved) -> Result<()> {
        heap::charging(None, || {
            for page in runs.iter().flat_map(PageRange::pages) {
                saved.insert(page, self.copy_of(page)?);
            }
            Ok(())
        })
    }
}

/// The pages that an area had in use, and those of them that are saved and must go.
struct Prepared {
    used: Ranges,
    surplus: Ranges,
}

impl Drop for Pages<'_> {
    fn drop(&mut self) {
        if self.is_unlocked {
            _ = self.memory.pages.protect(self.range, self.area.perms);
        }
    }
}

/// Adds to `saved` a copy of each used page of `range`, which is in place.
pub fn save(memory: &Memory, range: PageRange, area: &Area, saved: &mut Saved) -> Result<()> {
    let mut pages = Pages::new(memory, range, area);
    pages.save(&pages.used(), saved)
}

/// Keeps what only the pages of `range` hold, so that a stopped space can do without them.
fn evict(maps: &mut Maps, range: PageRange, area: &Area) -> Result<()> {
    match area.shared_file() {
        Some(file) => file.pages().write_back(file.bytes_of(range)),
        None if area.may_differ() => save(maps.memory, range, area, &mut maps.saved)
            .inspect_err(|_| maps.forget_saved(range)),
        None => Ok(()),
    }
}

/// Runs a step that loses nothing if it fails. The outer error says that it may succeed with more
/// memory, and the inner one that it cannot.
fn attempt<T>(step: impl FnOnce() -> Result<T>) -> core::result::Result<Result<T>, Shortage> {
    heap::take_refusal();
    let result = step();
    let shortage = heap::take_refusal().filter(|_| result.is_err());
    shortage.map_or(Ok(result), Err)
}

impl Maps {
    /// The parts of areas that are not in place.
    fn absent_areas(&self) -> impl Iterator<Item = (PageRange, &Area)> {
        self.absent.iter().flat_map(|range| self.within(range))
    }

    /// The private pages that `sibling` has in place where this space has unmapped its own.
    fn reachable<'a>(&'a self, sibling: &'a Self) -> impl Iterator<Item = (PageRange, &'a Area)> {
        let areas = self
            .unmapped
            .iter()
            .flat_map(|range| sibling.in_place(range));
        areas.filter(|(_, area)| area.may_differ() && !area.perms.is_empty())
    }

    pub(super) fn would_reach(&self, sibling: &Self) -> bool {
        self.reachable(sibling).next().is_some()
    }

    fn copy_in_place(&self, range: PageRange) -> Vec<(PageRange, Area)> {
        self.in_place(range)
            .map(|(part, area)| (part, area.clone()))
            .collect()
    }
}

impl MapsGuard<'_> {
    /// Whether `sibling` has pages in place where this space needs others.
    pub(super) fn is_blocked_by(&self, sibling: &SpaceInner) -> bool {
        let theirs = sibling.maps.read();
        let mut wanted = self.absent_areas();
        let is_in_the_way = wanted.any(|(range, area)| {
            let mut others = theirs.in_place(range);
            others.any(|(_, other)| !area.can_share(other))
                || (area.may_differ() && theirs.unmapped.overlaps(range))
        });
        is_in_the_way || self.would_reach(&theirs)
    }

    /// Evicts the pages of `sibling` that this space could reach by a stale pointer.
    fn evict_reachable(&mut self, sibling: &SpaceInner) -> core::result::Result<(), Shortage> {
        let theirs = &mut *sibling.maps.write();
        let areas = self.reachable(theirs);
        let areas: Vec<_> = areas.map(|(part, area)| (part, area.clone())).collect();
        for (part, area) in areas {
            if attempt(|| evict(theirs, part, &area))?.is_err() {
                sibling.mark_out_of_memory();
            }
            theirs.absent.add(part);
            _ = self.memory.hold_over(part);
        }
        Ok(())
    }

    /// Puts every absent area in place, or as many as there is room for. The siblings in the way are
    /// stopped. Any other failure marks the spaces whose data is lost.
    pub(super) fn swap_in(
        &mut self,
        siblings: &[Arc<SpaceInner>],
    ) -> core::result::Result<(), Shortage> {
        for range in core::mem::take(&mut self.unmapped).iter() {
            let (_, claimed) = self.contested(range);
            claimed.iter().for_each(|part| self.unmapped.add(part));
        }
        for sibling in siblings {
            self.evict_reachable(sibling)?;
        }
        let mut rest = self.memory.span;
        while let Some((range, area)) = self.take_first_absent(&mut rest) {
            let mut siblings = siblings.iter();
            siblings
                .try_for_each(|sibling| self.take_over(range, &area, sibling))
                .and_then(|()| self.load(range, &area))
                .inspect_err(|_| self.free_vacant(range))?;
        }
        self.absent = Ranges::default();
        Ok(())
    }

    /// Puts `area` in place as far as the pages of `sibling` can serve it, and evicts the others.
    fn take_over(
        &mut self,
        range: PageRange,
        area: &Area,
        sibling: &SpaceInner,
    ) -> core::result::Result<(), Shortage> {
        let theirs = &mut *sibling.maps.write();
        for (part, other) in theirs.copy_in_place(range) {
            if area.can_share(&other) {
                self.absent.remove(part);
                continue;
            }
            if area.is_twin_of(&other) {
                let mut pages = Pages::new(self.memory, part, area);
                let swapped = attempt(|| pages.prepare(&self.saved, Some(&mut theirs.saved)))
                    .inspect_err(|_| theirs.forget_saved(part))?
                    .and_then(|it| pages.swap(&it, &mut self.saved, Some(&mut theirs.saved)));
                if swapped.is_err() {
                    self.space.mark_out_of_memory();
                    sibling.mark_out_of_memory();
                }
                self.absent.remove(part);
            } else {
                let evicted = attempt(|| evict(theirs, part, &other))?;
                if attempt(|| other.unmap_shared(part))?.and(evicted).is_err() {
                    sibling.mark_out_of_memory();
                }
            }
            theirs.absent.add(part);
        }
        Ok(())
    }

    /// Maps and fills what is still absent of `range`, where no sibling has pages.
    fn load(&mut self, range: PageRange, area: &Area) -> core::result::Result<(), Shortage> {
        let parts: Vec<_> = self.absent.within(range).collect();
        for part in parts {
            let mut pages = Pages::new(self.memory, part, area);
            let committed = attempt(|| {
                area.reserve(self.memory, part.len(), Placement::Replace(part.start()))?;
                pages.commit_missing(&self.saved, &Ranges::default())
            })?;
            self.absent.remove(part);
            if committed
                .and_then(|()| pages.fill(&mut self.saved))
                .is_err()
            {
                self.space.mark_out_of_memory();
                // What is not mapped in the manager must not be mapped here.
                self.forget(part);
            }
        }
        Ok(())
    }

    /// Hands the private pages of this space, which is ending, to a sibling that has the same areas
    /// saved. That is much cheaper than freeing the pages and making them again.
    pub(super) fn hand_pages_to_sibling(&mut self) {
        for sibling in self.siblings() {
            let theirs = &mut *sibling.maps.write();
            let mut rest = self.memory.span;
            while let Some((range, area)) = theirs.take_first_absent(&mut rest) {
                let own = self.copy_in_place(range).into_iter();
                for (part, _) in own.filter(|(_, own)| area.is_twin_of(own)) {
                    let mut pages = Pages::new(self.memory, part, &area);
                    // With no room now, the sibling gets its pages at its next turn.
                    let Ok(prepared) = pages.prepare(&theirs.saved, None) else {
                        continue;
                    };
                    self.forget(part);
                    theirs.absent.remove(part);
                    if pages.swap(&prepared, &mut theirs.saved, None).is_err() {
                        sibling.mark_out_of_memory();
                    }
                }
            }
        }
    }
}
