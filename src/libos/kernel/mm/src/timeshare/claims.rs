//! Taking and giving up addresses that other spaces may have claimed too.
//!
//! The manager has a mapping wherever some area is in place. It holds the other claimed addresses,
//! so that a mapping that may go anywhere never makes a sibling.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::PageRange;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::rt::heap;
use bellows_vm::Placement;

use super::capture::Evidence;
use super::frames::block_at;
use super::group::{Group, Outsider};
use super::{Claim, MapsGuard, SpaceInner};
use crate::Memory;
use crate::area::Area;
use crate::maps::{Maps, Ranges, overlapping};

impl Group {
    /// The parts of `range` that are not contended.
    pub(super) fn unclaimed(&self, range: PageRange) -> Vec<PageRange> {
        let bounds = range.start()..range.end();
        self.claims
            .gaps(&bounds)
            .map(|gap| PageRange::new(gap.start, gap.end))
            .collect()
    }

    /// Changes how many spaces claim `range`, which is contended.
    pub(super) fn count_claim(&mut self, range: PageRange, change: i32) {
        let counts: Vec<_> = overlapping(&self.claims, range)
            .map(|(part, &count)| (part, count))
            .collect();
        for (part, count) in counts {
            self.claims
                .insert(part.start()..part.end(), count.strict_add_signed(change));
        }
    }

    /// Makes `range` contended, which the space of `maps` has had to itself.
    pub(super) fn start_contention(
        &mut self,
        space: &SpaceInner,
        maps: &mut Maps,
        range: PageRange,
    ) {
        self.note_contended(space, maps, range);
        self.claims.insert(range.start()..range.end(), 1);
        for (part, area) in maps.within(range) {
            self.placed.insert(part.start()..part.end(), area.clone());
        }
        space.has_new_pages.store(true, Relaxed);
    }

    fn note_contended(&mut self, space: &SpaceInner, maps: &mut Maps, range: PageRange) {
        if maps.contended.is_empty() {
            self.residents.insert(space.number);
        }
        maps.contended.add(range);
    }

    /// Keeps what only the pages of `range` hold, and forgets that `placed` is in place there. The
    /// caller has the manager replace it.
    pub(super) fn evict(&mut self, memory: &Memory, range: PageRange, placed: &Area) -> Result<()> {
        self.slots.evict(memory, range)?;
        if let Some(file) = placed.shared_file() {
            file.pages().write_back(file.bytes_of(range))?;
        }
        placed.unmap_shared(range)?;
        self.placed.remove(range.start()..range.end());
        self.disputed.add(range);
        Ok(())
    }

    /// Frees the private pages of `range`, which no space needs.
    pub(super) fn vacate(&mut self, memory: &Memory, range: PageRange) {
        if memory.hold_over(range).is_ok() {
            self.slots
                .within(range)
                .for_each(|(block, mask)| block.remove(mask));
            self.placed.remove(range.start()..range.end());
            self.disputed.add(range);
        }
    }
}

impl MapsGuard<'_> {
    /// Whether another space claims any of `range`, which this one may claim too.
    pub fn is_contested(&self, range: PageRange) -> bool {
        overlapping(&self.group.claims, range)
            .any(|(part, &count)| count > 1 || !self.claimed.covers(part))
    }

    /// Claims free addresses for a mapping that is to follow.
    pub fn claim_free(&mut self, len: usize, placement: Placement) -> Result<PageRange> {
        self.memory
            .hold(len, placement)
            .inspect(|&range| self.claimed.add(range))
    }

    /// Claims all of `range` if no other space does. On an error, part may be claimed.
    pub fn claim_if_unshared(&mut self, range: PageRange) -> Result<()> {
        ensure!(
            self.is_free(range) && !self.is_contested(range),
            EEXIST,
            "the addresses are in use"
        );
        self.claim_rest(range)
    }

    /// Claims what this space has yet to claim of `range`, if that is one piece and is free.
    pub fn claim_rest(&mut self, range: PageRange) -> Result<()> {
        let gaps: Vec<_> = self.claimed.gaps(range).collect();
        ensure!(gaps.len() <= 1, EEXIST, "the addresses are held in part");
        gaps.into_iter().try_for_each(|gap| {
            self.claim_free(gap.len(), Placement::Exactly(gap.start()))
                .map(drop)
        })
    }

    /// Claims `range`, whoever else has. On an error, part may be claimed.
    pub fn claim(&mut self, range: PageRange) -> Result<()> {
        let gaps = self
            .claimed
            .gaps(range)
            .flat_map(|gap| self.group.unclaimed(gap));
        for gap in gaps.collect::<Vec<_>>() {
            self.memory.drop_kept(gap);
            if self.claim_rest(gap).is_ok() {
                continue;
            }
            let mut free = Ranges::of(gap);
            for other in self.others() {
                let theirs = &mut *other.maps.write();
                for part in theirs.claimed.within(gap).collect::<Vec<_>>() {
                    heap::charging(None, || self.contend_with(&other, theirs, part))?;
                    free.remove(part);
                }
            }
            if let Some(taken) = free.iter().find(|&part| self.claim_rest(part).is_err()) {
                return Err(self.needs(Outsider::Claimants(taken)));
            }
        }
        for gap in self.claimed.gaps(range).collect::<Vec<_>>() {
            self.group.count_claim(gap, 1);
            self.group.note_contended(self.space, self.maps, gap);
            self.group.disputed.add(gap);
            self.claimed.add(gap);
        }
        Ok(())
    }

    fn contend_with(
        &mut self,
        other: &SpaceInner,
        theirs: &mut Maps,
        range: PageRange,
    ) -> Result<()> {
        other.replace_leftovers(theirs);
        self.group.start_contention(other, theirs, range);
        if self.group.residents.contains(&other.number) {
            return Ok(());
        }
        // Nobody will displace it, so its pages must be recorded now.
        let (slots, table) = self.group.pages_of(other);
        let areas = theirs.private_in_place(range);
        let captured = { areas }.try_for_each(|area| {
            slots.capture_new(theirs.memory, table, area, Evidence::ContentOfZeros)
        });
        captured.inspect_err(|_| other.mark_out_of_memory())
    }

    /// Makes `range` this space's own, now that no other claims it. Its private pages there are
    /// about to go.
    pub(super) fn end_contention(&mut self, range: PageRange) {
        let (memory, mut foreign) = (self.memory, Ranges::of(range));
        self.in_place(range)
            .for_each(|(part, _)| foreign.remove(part));
        for (part, placed) in foreign
            .iter()
            .flat_map(|it| overlapping(&self.group.placed, it))
        {
            if !placed.is_anonymous() {
                placed.write_back_before_loss(part);
            }
            _ = placed
                .unmap_shared(part)
                .and_then(|()| memory.hold_over(part));
        }
        let (group, bounds) = (&mut *self.group, range.start()..range.end());
        group.claims.remove(bounds.clone());
        group.placed.remove(bounds);
        group.disputed.remove(range);
        group.slots.forget(range, |base| {
            overlapping(&group.claims, block_at(base)).next().is_some()
        });
        self.drop_contended(range);
    }

    fn drop_contended(&mut self, range: PageRange) {
        self.contended.remove(range);
        if self.contended.is_empty() {
            self.group.residents.remove(&self.space.number);
        }
    }

    /// Removes the areas of `range`, and leaves the manager's mappings for the caller to replace
    /// where they are this space's own.
    fn remove_areas(&mut self, range: PageRange, claim: Claim) -> Result<()> {
        self.abandon(range, claim);
        let shared = self
            .in_place(range)
            .filter(|(_, area)| area.shared_file().is_some());
        for (part, area) in shared
            .map(|(part, area)| (part, area.clone()))
            .collect::<Vec<_>>()
        {
            // Where they are not disputed, the last sibling to unmap them writes them back.
            let written = self
                .contended
                .gaps(part)
                .chain(self.group.disputed.within(part));
            written
                .filter(|_| !area.is_anonymous())
                .for_each(|it| area.write_back_before_loss(it));
            self.contended
                .gaps(part)
                .try_for_each(|it| area.unmap_shared(it))?;
            self.forget(part);
        }
        let areas = self
            .contended
            .within(range)
            .flat_map(|part| self.within(part));
        for part in areas.map(|(part, _)| part).collect::<Vec<_>>() {
            self.unmapped.add(part);
        }
        self.forget(range);
        Ok(())
    }

    /// Puts `area` over `range`, which this space has claimed. On an error the range has no area.
    pub fn occupy(&mut self, range: PageRange, area: Area) -> Result<()> {
        self.remove_areas(range, Claim::Kept)?;
        self.set(range, area.clone());
        let mut result = Ok(());
        let reused = self.reuse_leftovers(range, &area);
        self.leftovers.ranges.remove(range);
        let own = self
            .contended
            .gaps(range)
            .flat_map(|part| reused.gaps(part));
        for part in own.collect::<Vec<_>>() {
            let placement = Placement::Replace(part.start());
            result =
                result.and_then(|()| area.reserve(self.memory, part.len(), placement).map(drop));
        }
        if result.is_ok() && self.contended.overlaps(range) {
            self.maps
                .contended
                .within(range)
                .for_each(|part| self.group.disputed.add(part));
            result = self.settle(range);
        }
        result.inspect_err(|_| _ = self.vacate(range))
    }

    /// Removes the areas of `range`, which this space has claimed and goes on claiming.
    pub fn vacate(&mut self, range: PageRange) -> Result<()> {
        self.remove_areas(range, Claim::Kept)?;
        self.leftovers.ranges.remove(range);
        self.contended
            .gaps(range)
            .try_for_each(|part| self.memory.hold_over(part))?;
        self.hide_unmapped(range)
    }

    fn hide_unmapped(&mut self, range: PageRange) -> Result<()> {
        match self.unmapped.overlaps(range) {
            true => self.settle(range),
            false => Ok(()),
        }
    }

    /// Removes the areas of `range`, and gives up whatever this space has claimed of it.
    pub fn release(&mut self, range: PageRange) -> Result<()> {
        self.give_up(range)?;
        self.hide_unmapped(range)
    }

    /// The same, for a space that will not run again.
    pub(super) fn give_up(&mut self, range: PageRange) -> Result<()> {
        for part in self.claimed.within(range).collect::<Vec<_>>() {
            self.remove_areas(part, Claim::GivenUp)?;
            let memory = self.memory;
            self.contended.gaps(part).try_for_each(|own| {
                memory
                    .pages
                    .release(own)
                    .map_err(|error| memory.refusal(error))
            })?;
            for shared in self.contended.within(part).collect::<Vec<_>>() {
                self.group.count_claim(shared, -1);
                self.drop_contended(shared);
            }
            self.leftovers.ranges.remove(part);
            self.claimed.remove(part);
        }
        Ok(())
    }
}
