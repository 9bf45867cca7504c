//! Copying an address space. The child takes over the pages that are in place, and the parent
//! keeps a copy, so that a child which soon calls `exec` costs one copy each way and no swap.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_rt::heap::{self, Shortage};
use bellows_rt::{clock, memory, stall, thread};

use super::{Editor, Turn, gate, swap};
use crate::errno::{Error, Result, ensure, error};
use crate::mm::AddressSpace;
use crate::mm::area::{Area, OnFork, Sharing};
use crate::mm::describe::used_pages;
use crate::mm::host_areas::HostAreas;

/// More heap than the copies of one area's records take.
const AREA_COST: usize = 512;
const DOOMED: Error = error!(ENOMEM, "the process is being killed");

/// A new child's address space, with a turn kept for its first thread.
pub struct Forked(Arc<AddressSpace>);

impl Forked {
    pub fn space(&self) -> &Arc<AddressSpace> {
        &self.0
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        self.0.0.gate.leave();
    }
}

impl Turn {
    /// Copies the space. On success this turn is given up, since the child runs first; it must be
    /// taken again only when the child has a thread.
    pub fn fork(&self) -> Result<Forked> {
        let member = &self.space().0;
        // The copy must be of one moment, so the other threads stop first.
        loop {
            let mut editor = self.space().edit();
            if member.is_doomed() {
                return Err(DOOMED);
            }
            if editor.absent.is_empty()
                && !core::mem::replace(&mut editor.standing(member).is_forking, true)
            {
                break;
            }
            drop(editor);
            self.give_up();
            self.take();
        }
        loop {
            gate::watch();
            if member.gate.close() == 1 {
                break;
            }
            thread::park(None);
        }
        gate::unwatch();
        let mut editor = self.space().edit();
        editor.standing(member).is_forking = false;
        let forked = stall::measure(|| editor.fork());
        drop(editor);
        self.give_up();
        forked.inspect_err(|_| self.take())
    }

    /// The turn of a child's first thread, already taken.
    pub fn adopt(forked: Forked) -> Self {
        let turn = Self::new(forked.0.clone());
        turn.seat.is_taken.store(true, SeqCst);
        forked.0.0.gate.join_holder();
        turn
    }
}

impl Editor<'_> {
    /// Saves the used pages of the private ones among `areas`, or else none.
    fn save_private(&mut self, areas: &[(PageRange, Area)]) -> Result<()> {
        let private = areas.iter().filter(|(_, area)| area.may_differ());
        let parts = private
            .flat_map(|(range, area)| (self.absent.gaps(*range)).map(move |part| (part, area)));
        let parts: Vec<_> = parts.collect();
        let mut saves = parts.iter();
        let result = saves.try_for_each(|&(part, area)| swap::save(part, area, &mut self.saved));
        if result.is_err() {
            let mut pages = 0;
            for (part, _) in parts {
                self.forget_saved(part);
                pages += used_pages(part);
            }
            heap::note_refusal(Shortage::Heap(pages * PAGE_SIZE));
        }
        result
    }

    fn fork(&mut self) -> Result<Forked> {
        let start = clock::uptime();
        if self.member.is_doomed() {
            return Err(DOOMED);
        }
        let has_room = heap::check_room(self.areas.len() * AREA_COST);
        ensure!(has_room, ENOMEM, "no room to copy the mappings");
        let areas = self
            .within(memory::user_span())
            .filter(|(_, area)| area.on_fork != OnFork::Skip);
        let areas: Vec<_> = areas.map(|(range, area)| (range, area.clone())).collect();
        self.save_private(&areas)?;

        let child = self.stage.add();
        let mut maps = child.maps.write();
        maps.claimed = self.claimed.clone();
        // A thread that mapped over a rival just before it stopped may have left an area absent.
        maps.absent = self.absent.clone();
        maps.unmapped = self.unmapped.clone();
        maps.program_break = self.program_break;
        maps.stubs = self.stubs.clone();
        maps.rivals = self.rivals.clone();
        maps.rivals.insert(self.member.number);
        let skipped = self.within(memory::user_span());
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
                && area.discard(range).is_err()
            {
                child.give_up();
            }
            if let Some(file) = &mut area.file
                && let Sharing::Shared { view, .. } = &mut file.sharing
            {
                *view = file.content.views().register(&child, file.bias);
            }
            maps.set(range, area);
        }
        for rival in self.rivals() {
            rival.maps.write().rivals.insert(child.number);
        }
        self.rivals.insert(child.number);
        self.start_slice(&child, start);
        child.gate.open_and_enter();
        if !maps.absent.is_empty() || maps.would_reach(self) {
            child.gate.close();
        }
        drop(maps);
        Ok(Forked(Arc::new(AddressSpace(child, HostAreas::default()))))
    }
}
