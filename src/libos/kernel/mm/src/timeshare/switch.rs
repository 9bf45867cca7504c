//! Making a space resident in place of others.
//!
//! In each step, whatever needs memory comes before anything is lost. So a switch that runs out of
//! memory can be tried again.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_base::errno::Result;
use bellows_base::rt::heap;
use bellows_base::rt::heap::Shortage;
use bellows_vm::Placement;

use super::capture::Evidence;
use super::load::Pass;
use super::{MapsGuard, SpaceInner};
use crate::area::Area;
use crate::maps::{Maps, Ranges, overlapping};

/// A space ends leases at one in so many of its turns, so that its restrictions come in batches.
const TURNS_PER_SWEEP: u32 = 8;

impl Maps {
    /// Whether, in `range`, a resident space has pages where this one needs others or none.
    fn is_blocked_by(&self, resident: &Self, range: PageRange) -> bool {
        let mut theirs = resident
            .contended
            .within(range)
            .flat_map(|part| resident.in_place(part));
        let differs = theirs.any(|(part, other)| {
            self.within(part).any(|(_, area)| !area.can_share(other))
                || (other.may_differ() && self.unmapped.overlaps(part))
        });
        let mut unmapped = resident
            .unmapped
            .within(range)
            .flat_map(|part| self.within(part));
        differs || unmapped.any(|(_, area)| area.may_differ())
    }
}

impl MapsGuard<'_> {
    /// The resident spaces that are in this one's way in `range`.
    pub(super) fn blockers(&self, range: PageRange) -> Vec<Arc<SpaceInner>> {
        let others = self
            .group
            .residents
            .iter()
            .filter(|&&it| it != self.space.number);
        let spaces = others.map(|number| &self.group.members[number].space);
        spaces
            .filter(|it| self.is_blocked_by(&it.maps.read(), range))
            .cloned()
            .collect()
    }

    pub(crate) fn is_resident(&self) -> bool {
        self.contended.is_empty() || self.group.residents.contains(&self.space.number)
    }

    /// Displaces `blockers`, which are stopped, as this space is. Returns how many pages it loaded.
    /// A failure that more memory cannot mend marks the space.
    pub(super) fn switch_from(
        &mut self,
        blockers: &[Arc<SpaceInner>],
    ) -> core::result::Result<u32, Shortage> {
        heap::take_refusal();
        self.try_switch_from(blockers).map_err(|error| {
            heap::take_refusal().unwrap_or_else(|| {
                log::error!("a process cannot be resumed: {}", error.reason);
                self.space.mark_out_of_memory();
                Shortage::Pages(PAGE_SIZE)
            })
        })
    }

    fn try_switch_from(&mut self, blockers: &[Arc<SpaceInner>]) -> Result<u32> {
        let (me, span) = (self.space, self.memory.span);
        for blocker in blockers {
            self.group
                .capture(blocker, &blocker.maps.read(), Evidence::Content)?;
            self.group.residents.remove(&blocker.number);
        }
        if self.group.residents.contains(&me.number) {
            self.group.capture(me, self.maps, Evidence::Content)?;
            self.group.residents.remove(&me.number);
        }
        let stale: Vec<_> = self
            .unmapped
            .iter()
            .flat_map(|it| self.group.unclaimed(it))
            .collect();
        stale
            .into_iter()
            .for_each(|range| self.maps.unmapped.remove(range));
        self.maps.absent = Ranges::default();
        let is_lazy = me.gate.threads.lock().len() == 1;
        let member = self.member();
        member.turns = member.turns.wrapping_add(1);
        member.is_lazy = is_lazy;
        let pass = Pass {
            is_lazy,
            ends_leases: member.turns.is_multiple_of(TURNS_PER_SWEEP),
            collects: core::mem::take(&mut self.group.has_garbage),
        };
        self.group.slots.now = self.group.slots.now.wrapping_add(1);
        me.has_new_pages.fetch_or(pass.collects, Relaxed);
        let pages = self.bring_in(span, pass)?;
        if !self.contended.is_empty() {
            self.group.residents.insert(me.number);
        }
        Ok(pages)
    }

    /// Puts in place the areas and pages of `range`, where no resident space is in the way.
    pub(super) fn bring_in(&mut self, range: PageRange, pass: Pass) -> Result<u32> {
        let result = self.place_areas(range).and_then(|()| {
            let (slots, table) = self.group.pages_of(self.space);
            slots.present(self.maps, table, range, pass)
        });
        for part in self.maps.unmapped.within(range) {
            self.group.slots.hide(self.maps.memory, part);
        }
        result.inspect_err(|_| {
            // The pages that new mappings came with must not be left for anybody to write.
            for (part, area) in self
                .maps
                .contended
                .within(range)
                .flat_map(|it| self.maps.private_in_place(it))
            {
                self.group
                    .slots
                    .pin(self.maps.memory, part, area.perms, |_, _, _| {});
            }
        })
    }

    fn place_areas(&mut self, range: PageRange) -> Result<()> {
        let (maps, group, mut work) = (&*self.maps, &*self.group, Vec::new());
        for (part, area) in group.disputed.within(range).flat_map(|it| maps.within(it)) {
            let mut start = part.start();
            let end = (PageRange::new(part.end(), part.end()), area);
            for (piece, placed) in overlapping(&group.placed, part).chain([end]) {
                if start < piece.start() {
                    work.push((PageRange::new(start, piece.start()), area.clone(), None));
                }
                if !area.can_share(placed) && !area.is_twin_of(placed) {
                    work.push((piece, area.clone(), Some(placed.clone())));
                }
                start = piece.end();
            }
        }
        work.into_iter()
            .try_for_each(|(part, area, placed)| self.place_area(part, area, placed))
    }

    fn place_area(&mut self, range: PageRange, area: Area, placed: Option<Area>) -> Result<()> {
        let memory = self.memory;
        self.space.has_new_pages.store(true, Relaxed);
        if let Some(placed) = placed {
            if placed.may_differ() && placed.file == area.file {
                return self.reprotect(range, &placed, area);
            }
            self.group.evict(memory, range, &placed)?;
        }
        let placement = Placement::Replace(range.start());
        area.reserve(memory, range.len(), placement)
            .inspect_err(|_| _ = memory.hold_over(range))?;
        self.group.placed.insert(range.start()..range.end(), area);
        Ok(())
    }

    /// Lets a space that is being killed run without its private pages, which it must not touch.
    pub(super) fn give_up_pages(&mut self) {
        if self.is_resident() {
            return;
        }
        let (maps, group) = (&mut *self.maps, &mut *self.group);
        let mut absent = Ranges::default();
        for range in maps.contended.iter() {
            let private = maps.within(range).filter(|(_, area)| area.may_differ());
            private
                .map(|(part, _)| part)
                .chain(group.disputed.within(range))
                .for_each(|it| absent.add(it));
        }
        (maps.absent, maps.unmapped) = (absent, Ranges::default());
        group.residents.insert(self.space.number);
    }
}
