//! Copying an address space. The parent stays resident, and the child shares its frames.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::errno::{Error, Result};
use bellows_base::rt::{heap, stall, thread};
use bellows_base::{ensure, error};

use super::capture::Evidence;
use super::frames::{block_at, indices, mask_of, runs};
use super::slots::Spare;
use super::{MapsGuard, Turn};
use crate::AddressSpace;
use crate::area::{OnFork, Sharing};
use crate::maps::{Ranges, overlapping};

/// More heap than the copies of one area's records take.
const AREA_COST: usize = 1024;
/// The most written pages that a fork copies, from the smallest areas. It makes the others
/// read-only, which costs ten times as much, and as much again if they are written.
const COPIED_PAGES: u32 = 512;

const BEING_KILLED: Error = error!(ENOMEM, "the process is being killed");

impl Turn {
    /// Copies the space, as it is at one moment.
    pub fn fork(&self) -> Result<Arc<AddressSpace>> {
        self.alone(|maps| stall::measure(|| maps.fork()))
    }

    /// Returns once each other thread of the space has passed through the kernel, and so a barrier.
    pub fn barrier(&self) -> Result<()> {
        self.alone(|_| Ok(()))
    }

    /// Runs `work` with the other threads of the space stopped, and every area in place.
    fn alone<T>(&self, work: impl Fn(&mut MapsGuard<'_>) -> Result<T>) -> Result<T> {
        let space = &self.space().inner;
        loop {
            if space.is_out_of_memory() {
                return Err(BEING_KILLED);
            }
            let is_first = space.lock(|_| {
                let mut stopper = space.stopper.lock();
                stopper.is_none() && stopper.replace(thread::current()).is_none()
            });
            if is_first {
                let was_closed = space.gate.is_closed();
                while space.gate.close() > 1 {
                    thread::park(None);
                }
                let result = space.lock(|maps| {
                    let is_ready = maps.absent.is_empty() && !space.is_out_of_memory();
                    let result = is_ready.then(|| work(maps));
                    *space.stopper.lock() = None;
                    if is_ready && !was_closed && maps.may_go_on() {
                        space.with_queue(|line| line.open(space));
                    }
                    result
                });
                space.gate.wake_waiters();
                if let Some(result) = result {
                    return result;
                }
            }
            self.leave();
            self.take();
        }
    }
}

impl MapsGuard<'_> {
    /// Whether nothing that a thread did while the gate was closed calls for a switch.
    fn may_go_on(&mut self) -> bool {
        let is_eager = !self.member().is_lazy || self.space.gate.threads.lock().len() == 1;
        is_eager && (self.unmapped.is_empty() || self.blockers(self.memory.span).is_empty())
    }

    /// Readies the frames that this space has alone to be shared.
    fn share_frames(&mut self) {
        let (maps, slots) = (&*self.maps, &mut self.group.slots);
        let mut areas = Vec::new();
        for (range, area) in maps.private_in_place(maps.memory.span) {
            let counts = slots
                .within(range)
                .map(|(block, mask)| (block.exclusive & mask).count_ones());
            areas.push((counts.sum::<u32>(), range, area.perms - Perms::WRITE));
        }
        areas.sort_by_key(|&(count, ..)| count);
        let (mut total, spare) = (0, &mut Spare::default());
        for (count, range, perms) in areas {
            total += count;
            let mut restricted = Ranges::default();
            for (block, mask) in slots.within(range) {
                let exclusive = block.exclusive & mask;
                block.exclusive &= !exclusive;
                let mut pages = indices(exclusive);
                if total > COPIED_PAGES
                    || pages.any(|index| block.save(maps.memory, index, spare).is_err())
                {
                    block.note_perms(exclusive, perms);
                    runs(exclusive, block.base).for_each(|run| restricted.add(run));
                }
            }
            restricted
                .iter()
                .for_each(|run| maps.memory.pages.protect_pinned(run, perms));
        }
        heap::take_refusal();
    }

    /// Forgets how siblings that have ended differed, so that switches need not look there.
    fn forget_differences(&mut self) {
        let group = &mut *self.group;
        let claims = self
            .maps
            .contended
            .iter()
            .flat_map(|range| overlapping(&group.claims, range));
        let mut own = Ranges::default();
        claims
            .filter(|(_, count)| **count == 1)
            .for_each(|(part, _)| own.add(part));
        if own.is_empty() {
            return;
        }
        own.iter().for_each(|part| group.disputed.remove(part));
        let (table, slots) = (&group.members[&self.space.number].table, &mut group.slots);
        slots.uneven.retain(|&base| {
            let block = slots.blocks.get_mut(&base).expect("an uneven block exists");
            let mask = own
                .within(block_at(base))
                .fold(0, |mask, part| mask | mask_of(part, base));
            block.varied &= !mask | block.stale(table.wanted(base), mask);
            block.varied | block.writable != 0
        });
    }

    fn fork(&mut self) -> Result<Arc<AddressSpace>> {
        let (me, span) = (self.space, self.memory.span);
        let cost = self.areas.len() * AREA_COST + self.member().table.clone_cost();
        ensure!(
            heap::check_room(cost),
            ENOMEM,
            "no room to copy the mappings"
        );
        heap::charging(None, || {
            let own = self
                .claimed
                .iter()
                .flat_map(|range| self.contended.gaps(range));
            for range in own.collect::<Vec<PageRange>>() {
                self.group.start_contention(me, self.maps, range);
            }
            self.group
                .capture(me, self.maps, Evidence::ContentOfZeros)?;
            self.share_frames();
            self.forget_differences();
            self.maps
                .claimed
                .iter()
                .for_each(|range| self.group.count_claim(range, 1));
            Ok::<(), Error>(())
        })?;
        self.group.slots.now = self.group.slots.now.wrapping_add(1);

        let mut table = self.member().table.clone();
        let child = self.add_child();
        let mut maps = child.maps.write();
        maps.claimed = self.claimed.clone();
        maps.contended = self.contended.clone();
        maps.unmapped = self.unmapped.clone();
        maps.program_break = self.program_break;
        maps.extents = self.extents.clone();
        maps.stubs = self.stubs.clone();
        for (range, area) in self.maps.within(span) {
            if area.on_fork != OnFork::Inherit {
                table.clear(range);
                self.group.slots.vary(range);
            }
            if area.on_fork == OnFork::Skip {
                maps.unmapped.add(range);
                self.group.disputed.add(range);
                continue;
            }
            let mut area = area.clone();
            if let Some(file) = &mut area.file
                && let Sharing::Shared { view, .. } = &mut file.sharing
            {
                *view = file.content.cache().add_view(&child, file.bias);
            }
            area.is_locked = false;
            maps.set(range, area);
        }
        drop(maps);
        *self.group.pages_of(&child).1 = table;
        Ok(AddressSpace::of(child))
    }
}
