//! Who gets the next turn: the space that has waited longest, once those in its way have blocked
//! or used up their slice.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use bellows_base::rt::heap::Shortage;
use bellows_base::rt::{clock, heap, stall, thread};

use super::gate::ThreadSlot;
use super::{MapsGuard, SpaceInner};
use crate::AddressSpace;
use crate::memory::Attempts;

/// The least that a space runs before a sibling may push it out.
const SLICE: Duration = Duration::from_millis(10);
/// A slice is at least this many times as long as the swap that began it.
const SLICE_PER_SWAP: u32 = 8;

/// A space's place in the queue.
#[derive(Clone, Copy, Default)]
pub struct QueueEntry {
    /// Its number in the queue, while a thread of it waits.
    ticket: Option<u64>,
    slice_end: Duration,
    /// Whether a thread of it waits for the others to stop, in order to fork.
    pub is_forking: bool,
}

/// Why a thread has no turn yet.
enum Delay {
    /// It must wait for a change, and at most so long.
    Queued(Option<Duration>),
    NoRoom(Shortage),
}

/// One thread's right to run in an address space, and to copy to and from it.
pub struct Turn {
    space: Arc<AddressSpace>,
    pub(super) slot: Arc<ThreadSlot>,
}

impl Turn {
    /// The calling thread's turn, not yet taken.
    pub fn new(space: Arc<AddressSpace>) -> Self {
        let slot = space.inner.gate.add_slot();
        Self { space, slot }
    }

    pub fn space(&self) -> &Arc<AddressSpace> {
        &self.space
    }

    /// Waits until the space is in place. No lock may be held.
    pub fn take(&self) {
        if !self.slot.is_taken.swap(true, SeqCst) && !self.space.inner.gate.try_enter() {
            self.wait();
        }
    }

    #[cold]
    fn wait(&self) {
        // That of the system call, if any, which the swap's must not be taken for.
        let refusal = heap::take_refusal();
        let (space, mut attempts) = (&self.space.inner, Attempts::default());
        loop {
            match space.lock(|maps| maps.admit()) {
                Ok(()) => break,
                Err(Delay::Queued(timeout)) => thread::park(timeout),
                Err(Delay::NoRoom(shortage)) => {
                    space.gate.wake_watchers();
                    if !space.memory.make_room(&mut attempts, shortage) {
                        self.space.mark_out_of_memory();
                    }
                }
            }
        }
        heap::take_refusal();
        refusal.into_iter().for_each(heap::note_refusal);
        space.gate.wake_watchers();
    }

    pub fn release(&self) {
        if self.slot.is_taken.swap(false, Relaxed) {
            self.space.inner.gate.leave();
        }
    }

    /// Lets a sibling have its turn, if one is due.
    #[inline]
    pub fn renew(&self) {
        if self.space.inner.gate.is_closed() {
            self.release();
            self.take();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.release();
        self.space.inner.gate.remove_slot(&self.slot);
    }
}

impl MapsGuard<'_> {
    /// Starts the slice of a space whose swap began at `start`.
    pub(super) fn start_slice(&mut self, space: &SpaceInner, start: Duration) {
        let now = clock::uptime();
        let slice = now
            .saturating_sub(start)
            .saturating_mul(SLICE_PER_SWAP)
            .max(SLICE);
        *self.entry(space) = QueueEntry {
            slice_end: now.saturating_add(slice),
            ..QueueEntry::default()
        };
    }

    /// Lets the calling thread through the gate.
    fn admit(&mut self) -> Result<(), Delay> {
        let me = self.space;
        // Each gate is watched before it is read, so that no change is missed.
        me.gate.watch();
        if me.gate.try_enter() {
            return Ok(());
        }
        if me.is_out_of_memory() {
            self.entry(me).ticket = None;
            me.gate.join_holder();
            return Ok(());
        }
        let fresh = self.memory.spaces.next_number();
        let ticket = *self.entry(me).ticket.get_or_insert(fresh);
        let siblings = self.siblings();
        let tickets = siblings
            .iter()
            .filter_map(|it| Some((self.entry(it).ticket?, it)));
        let ahead = tickets
            .filter(|(other, _)| *other < ticket)
            .max_by_key(|(other, _)| *other);
        if let Some((_, ahead)) = ahead {
            ahead.gate.watch();
        }
        if ahead.is_some() || self.entry(me).is_forking {
            return Err(Delay::Queued(None));
        }

        let now = clock::uptime();
        let blockers: Vec<_> = siblings
            .iter()
            .filter(|sibling| self.is_blocked_by(sibling))
            .collect();
        blockers.iter().for_each(|blocker| blocker.gate.watch());
        let busy = blockers.iter().filter(|blocker| blocker.gate.want() > 0);
        let slice_left = busy
            .map(|blocker| self.entry(blocker).slice_end.saturating_sub(now))
            .max();
        if slice_left.is_some_and(|left| !left.is_zero()) {
            return Err(Delay::Queued(slice_left));
        }
        if blockers
            .iter()
            .map(|blocker| blocker.gate.close())
            .sum::<u32>()
            > 0
        {
            return Err(Delay::Queued(None));
        }
        if let Err(shortage) = stall::measure(|| heap::charging(None, || self.swap_in(&siblings))) {
            // Its siblings must not queue behind it while it waits for memory.
            self.entry(me).ticket = None;
            return Err(Delay::NoRoom(shortage));
        }
        self.start_slice(me, now);
        me.gate.open_and_enter();
        Ok(())
    }
}
