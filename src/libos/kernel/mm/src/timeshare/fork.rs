//! Copying an address space. The child takes over the pages that are in place, and the parent
//! keeps a copy, so that a child which soon calls `exec` costs one copy each way and no swap.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_base::errno::{Error, Result};
use bellows_base::rt::heap::Shortage;
use bellows_base::rt::{clock, heap, stall, thread};
use bellows_base::{ensure, error};

use super::{MapsGuard, Turn, swap};
use crate::AddressSpace;
use crate::area::{Area, OnFork, Sharing};

/// More heap than the copies of one area's records take.
const AREA_COST: usize = 512;
const BEING_KILLED: Error = error!(ENOMEM, "the process is being killed");

/// A new child's address space, with a turn kept for its first thread.
pub struct Forked {
    space: Arc<AddressSpace>,
}

impl Forked {
    pub fn space(&self) -> &Arc<AddressSpace> {
        &self.space
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        self.space.inner.gate.leave();
    }
}

impl Turn {
    /// Copies the space. On success this turn is released, since the child runs first; it must be
    /// taken again only when the child has a thread.
    pub fn fork(&self) -> Result<Forked> {
        let space = &self.space().inner;
        // The copy must be of one moment.
        self.stop_others()?;
        let forked = space.lock(|maps| {
            maps.entry(space).is_forking = false;
            stall::measure(|| maps.fork())
        });
        self.release();
        forked.inspect_err(|_| self.take())
    }

    /// Returns once each other thread of the space has passed through the kernel, and so a barrier.
    pub fn barrier(&self) -> Result<()> {
        let space = &self.space().inner;
        self.stop_others()?;
        space.lock(|maps| maps.entry(space).is_forking = false);
        self.release();
        self.take();
        Ok(())
    }

    /// They stay stopped until `is_forking` is cleared.
    fn stop_others(&self) -> Result<()> {
        let space = &self.space().inner;
        while !space.lock(|maps| maps.begin_fork())? {
            self.release();
            self.take();
        }
        loop {
            space.gate.watch();
            if space.gate.close() == 1 {
                return Ok(());
            }
            thread::park(None);
        }
    }

    /// The turn of a child's first thread, already taken.
    pub fn adopt(forked: Forked) -> Self {
        let turn = Self::new(forked.space.clone());
        turn.slot.is_taken.store(true, SeqCst);
        forked.space.inner.gate.join_holder();
        turn
    }
}

impl MapsGuard<'_> {
    /// Says whether the calling thread may fork now, and then keeps the others from doing so.
    fn begin_fork(&mut self) -> Result<bool> {
        if self.space.is_out_of_memory() {
            return Err(BEING_KILLED);
        }
        Ok(self.absent.is_empty()
            && !core::mem::replace(&mut self.entry(self.space).is_forking, true))
    }

    /// Saves the used pages of the private ones among `areas`, or else none.
    fn save_private(&mut self, areas: &[(PageRange, Area)]) -> Result<()> {
        let private = areas.iter().filter(|(_, area)| area.may_differ());
        let parts = private
            .flat_map(|(range, area)| (self.absent.gaps(*range)).map(move |part| (part, area)));
        let parts: Vec<_> = parts.collect();
        let mut saves = parts.iter();
        let result = saves
            .try_for_each(|&(part, area)| swap::save(self.memory, part, area, &mut self.saved));
        if result.is_err() {
            let mut pages = 0;
            for (part, _) in parts {
                self.forget_saved(part);
                pages += self.used_pages(part);
            }
            heap::note_refusal(Shortage::Heap(pages * PAGE_SIZE));
        }
        result
    }

    fn fork(&mut self) -> Result<Forked> {
        let start = clock::uptime();
        if self.space.is_out_of_memory() {
            return Err(BEING_KILLED);
        }
        let has_room = heap::check_room(self.areas.len() * AREA_COST);
        ensure!(has_room, ENOMEM, "no room to copy the mappings");
        let areas = self
            .within(self.memory.span)
            .filter(|(_, area)| area.on_fork != OnFork::Skip);
        let areas: Vec<_> = areas.map(|(range, area)| (range, area.clone())).collect();
        self.save_private(&areas)?;

        let child = self.add_to_group();
        let mut maps = child.maps.write();
        maps.claimed = self.claimed.clone();
        // A thread that mapped over a sibling just before it stopped may have left an area absent.
        maps.absent = self.absent.clone();
        maps.unmapped = self.unmapped.clone();
        maps.program_break = self.program_break;
        maps.stubs = self.stubs.clone();
        maps.siblings = self.siblings.clone();
        maps.siblings.insert(self.space.number);
        let skipped = self.within(self.memory.span);
        for (range, area) in skipped.filter(|(_, area)| area.on_fork == OnFork::Skip) {
            if area.may_differ() {
                maps.unmapped.add(range);
            }
        }
        for (range, mut area) in areas {
            if area.may_differ() {
                self.absent.add(range);
            }
            if area.on_fork == OnFork::Wipe
                && !maps.absent.overlaps(range)
                && area.discard(self.memory, range).is_err()
            {
                child.mark_out_of_memory();
            }
            if let Some(file) = &mut area.file
                && let Sharing::Shared { view, .. } = &mut file.sharing
            {
                *view = file.content.cache().add_view(&child, file.bias);
            }
            area.is_locked = false;
            maps.set(range, area);
        }
        for sibling in self.siblings() {
            sibling.maps.write().siblings.insert(child.number);
        }
        self.siblings.insert(child.number);
        self.start_slice(&child, start);
        child.gate.open_and_enter();
        if !maps.absent.is_empty() || maps.would_reach(self) {
            child.gate.close();
        }
        drop(maps);
        let space = AddressSpace::of(child);
        Ok(Forked { space })
    }
}
