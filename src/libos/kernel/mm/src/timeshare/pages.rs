//! A running space's faults on its contended pages, and its changes to them.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::rt::heap;

use super::capture::Evidence;
use super::frames::{BLOCK_SIZE, block_at};
use super::load::Pass;
use super::{MapsGuard, SpaceInner};
use crate::area::Area;
use crate::maps::{Ranges, overlapping};

/// The fewest pages that nobody needs for which it is worth remapping a range.
const GARBAGE_PAGES: usize = 256;

/// What becomes of a space's claim on addresses whose pages it drops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Kept,
    GivenUp,
}

impl MapsGuard<'_> {
    /// Resolves a fault on a slot, for an `access` that its area allows. Faults that follow one
    /// another bring ever more pages.
    pub(crate) fn fault_on_slot(&mut self, address: usize, access: Perms) -> Result<()> {
        let (page, last) = (PageRange::page_of(address), self.member().last_fault);
        let len = if last.end() == page.start() {
            2 * last.len()
        } else {
            PAGE_SIZE
        };
        let window = PageRange::sized(page.start(), len.min(BLOCK_SIZE));
        let first = self.private_in_place(window).next().map(|(part, _)| part);
        // Otherwise another thread has changed the mapping, which the next fault will show.
        let Some(window) = first.filter(|part| part.covers(page)) else {
            return Ok(());
        };
        self.member().last_fault = window;
        self.reveal(window, access)
            .or_else(|_| self.reveal(page, access))
    }

    /// Lets the LibOS or the program make an `access` to the slots of `range`, where areas allow it.
    pub(crate) fn reveal(&mut self, range: PageRange, access: Perms) -> Result<()> {
        let (maps, (slots, table)) = (&*self.maps, self.group.pages_of(self.space));
        let mut areas = maps
            .private_in_place(range)
            .filter(|(_, area)| area.perms.contains(access));
        heap::charging(None, || {
            areas.try_for_each(|area| slots.reveal(maps.memory, table, area, access))
        })
    }

    /// A byte of a space that has given up its pages.
    pub(crate) fn peek(&mut self, address: usize) -> Option<u8> {
        let may_show = !self.is_mapped_by_resident(PageRange::page_of(address));
        let (slots, table) = self.group.pages_of(self.space);
        slots.peek(self.maps.memory, table, address, may_show)
    }

    /// Changes the permissions of `range`, which is in place, from those of `old` to those of `new`.
    /// No other resident space has an area there.
    pub(crate) fn protect_contended(
        &mut self,
        range: PageRange,
        old: &Area,
        new: Area,
    ) -> Result<()> {
        let (slots, table) = self.group.pages_of(self.space);
        heap::charging(None, || {
            slots.capture(self.maps, table, range, Evidence::Assumed)
        })?;
        self.space.has_new_pages.store(true, Relaxed);
        self.reprotect(range, old, new)
    }

    /// The same, once every write to it is recorded. A slot gains a permission only at a fault.
    pub(super) fn reprotect(&mut self, range: PageRange, old: &Area, new: Area) -> Result<()> {
        let memory = self.memory;
        old.protect(memory, range, new.perms)?;
        let kept = old.perms & new.perms;
        for (block, mask) in self.group.slots.within(range) {
            let (readable, writable) = (block.readable & mask, block.writable & mask);
            block.protect(memory, writable, kept);
            block.protect(memory, readable & !writable, kept - Perms::WRITE);
        }
        self.group.disputed.add(range);
        self.group.placed.insert(range.start()..range.end(), new);
        Ok(())
    }

    /// Makes `range` of a private area, which is in place, read as it did when it was mapped.
    pub(crate) fn discard(&mut self, range: PageRange, area: &Area) -> Result<()> {
        self.abandon(range, Claim::Kept);
        let own: Vec<_> = self.contended.gaps(range).collect();
        own.into_iter()
            .try_for_each(|part| area.discard(self.memory, part))?;
        if self.contended.overlaps(range) && self.settle(range).is_err() {
            // The next turn can wait for memory.
            self.defer(range);
        }
        Ok(())
    }

    /// Drops what this space has in the contended pages of `range`. Addresses that no other space
    /// claims stop being contended, unless this one's next pages must be hidden from another.
    pub(crate) fn abandon(&mut self, range: PageRange, claim: Claim) {
        let parts: Vec<_> = self.contended.within(range).collect();
        for part in parts {
            let (slots, table) = self.group.pages_of(self.space);
            slots.vary(part);
            table.clear(part);
            let counts = overlapping(&self.group.claims, part);
            let counts: Vec<_> = counts.map(|(piece, &count)| (piece, count)).collect();
            for (piece, count) in counts {
                let has_unmapped = |it: &Arc<SpaceInner>| it.maps.read().unmapped.overlaps(piece);
                if count == 1
                    && (claim == Claim::GivenUp || !self.others().iter().any(has_unmapped))
                {
                    self.end_contention(piece);
                } else {
                    heap::charging(None, || self.leave_slots(piece));
                }
            }
        }
    }

    /// Leaves the slots of `range` to siblings, less the long runs that none of them needs.
    fn leave_slots(&mut self, range: PageRange) {
        let (memory, mut unneeded) = (self.memory, Ranges::default());
        overlapping(&self.group.placed, range)
            .filter(|(_, placed)| placed.may_differ())
            .for_each(|(part, _)| unneeded.add(part));
        let mut garbage = 0;
        for (block, mask) in self.group.slots.within(range) {
            let needed = block.needed(mask);
            garbage += (block.live & mask & !needed).count_ones() as usize;
            if needed != 0 {
                unneeded.remove(block_at(block.base));
            }
        }
        for run in unneeded.iter() {
            let slots = self.group.slots.count(run);
            let mut pages = slots;
            memory
                .pages
                .each_unpinned_run(run, |new| pages += new.page_count());
            if pages >= GARBAGE_PAGES && !self.is_mapped_by_resident(run) {
                self.group.vacate(memory, run);
                garbage -= slots;
            }
        }
        for (part, area) in self.maps.private_in_place(range) {
            let slots = &mut self.group.slots;
            slots.pin(memory, part, area.perms, |_, _, _| {});
            for (block, mask) in slots.within(part) {
                // After a failed mapping, a sibling's own frame may still be there.
                block.spoil(block.writable & mask & !block.needed(block.exclusive));
            }
        }
        self.group.has_garbage |= garbage >= GARBAGE_PAGES;
    }

    /// Whether another resident space has an area in place in `range`.
    pub(crate) fn is_mapped_by_resident(&self, range: PageRange) -> bool {
        let mut others = self
            .group
            .residents
            .iter()
            .filter(|&&it| it != self.space.number);
        others.any(|it| {
            self.group.members[it]
                .space
                .maps
                .read()
                .in_place(range)
                .next()
                .is_some()
        })
    }

    /// Puts in place the contended areas of `range`, which have just changed. If a resident space
    /// is in the way, that happens when the calling thread renews its turn.
    pub(super) fn settle(&mut self, range: PageRange) -> Result<()> {
        if self.space.is_out_of_memory() || !self.blockers(range).is_empty() {
            self.defer(range);
            return Ok(());
        }
        let pass = Pass {
            is_lazy: self.member().is_lazy,
            ..Pass::default()
        };
        heap::charging(None, || self.bring_in(range, pass)).map(drop)
    }

    fn defer(&mut self, range: PageRange) {
        let parts = self
            .contended
            .within(range)
            .flat_map(|part| self.within(part));
        let parts: Vec<_> = parts.map(|(part, _)| part).collect();
        parts
            .into_iter()
            .for_each(|part| self.maps.absent.add(part));
        self.space.gate.close();
    }
}
