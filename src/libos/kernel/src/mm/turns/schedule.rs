//! Who gets the next turn: the space that has waited longest, once those in its way have blocked
//! or used up their slice.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use bellows_rt::heap::{self, Shortage};
use bellows_rt::{clock, stall, thread};

use super::gate::{self, Seat};
use super::{Editor, Member};
use crate::mm::AddressSpace;
use crate::oom;

/// The least that a space runs before a rival may push it out.
const SLICE: Duration = Duration::from_millis(10);
/// A slice is at least this many times as long as the swap that began it.
const SLICE_PER_SWAP: u32 = 8;

/// A space's place in the queue.
#[derive(Clone, Copy, Default)]
pub struct Standing {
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
    pub(super) seat: Arc<Seat>,
}

impl Turn {
    /// The calling thread's turn, not yet taken.
    pub fn new(space: Arc<AddressSpace>) -> Self {
        let seat = space.0.gate.add_seat();
        Self { space, seat }
    }

    pub fn space(&self) -> &Arc<AddressSpace> {
        &self.space
    }

    /// Waits until the space is in place. No lock may be held.
    pub fn take(&self) {
        if !self.seat.is_taken.swap(true, SeqCst) && !self.space.0.gate.try_enter() {
            self.wait();
        }
    }

    #[cold]
    fn wait(&self) {
        // That of the system call, if any, which the swap's must not be taken for.
        let refusal = heap::take_refusal();
        let mut attempts = oom::Attempts::default();
        loop {
            gate::watch();
            let admitted = self.space.edit().admit();
            match admitted {
                Ok(()) => break,
                Err(Delay::Queued(timeout)) => thread::park(timeout),
                Err(Delay::NoRoom(shortage)) => {
                    gate::wake_waiters();
                    if !attempts.make_room(shortage) {
                        self.space.give_up();
                    }
                }
            }
        }
        heap::take_refusal();
        refusal.into_iter().for_each(heap::note_refusal);
        gate::unwatch();
        gate::wake_waiters();
    }

    pub fn give_up(&self) {
        if self.seat.is_taken.swap(false, Relaxed) {
            self.space.0.gate.leave();
        }
    }

    /// Lets a rival have its turn, if one is due.
    #[inline]
    pub fn renew(&self) {
        if self.space.0.gate.is_closed() {
            self.give_up();
            self.take();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.give_up();
        self.space.0.gate.remove_seat(&self.seat);
    }
}

impl Editor<'_> {
    pub(super) fn standing(&mut self, member: &Member) -> &mut Standing {
        &mut self
            .stage
            .members
            .get_mut(&member.number)
            .expect("the space is on the stage")
            .1
    }

    /// Starts the slice of a space whose swap began at `start`.
    pub(super) fn start_slice(&mut self, member: &Member, start: Duration) {
        let now = clock::uptime();
        let slice = now
            .saturating_sub(start)
            .saturating_mul(SLICE_PER_SWAP)
            .max(SLICE);
        *self.standing(member) = Standing {
            slice_end: now.saturating_add(slice),
            ..Standing::default()
        };
    }

    /// Lets the calling thread through the gate.
    fn admit(&mut self) -> Result<(), Delay> {
        let me = self.member;
        if me.gate.try_enter() {
            return Ok(());
        }
        if me.is_doomed() {
            self.standing(me).ticket = None;
            me.gate.join_holder();
            return Ok(());
        }
        let fresh = self.stage.next_number();
        let ticket = *self.standing(me).ticket.get_or_insert(fresh);
        let rivals = self.rivals();
        let is_ahead = |standing: &Standing| standing.ticket.is_some_and(|other| other < ticket);
        if self.standing(me).is_forking || rivals.iter().any(|rival| is_ahead(self.standing(rival)))
        {
            return Err(Delay::Queued(None));
        }

        let now = clock::uptime();
        let blockers: Vec<_> = rivals
            .iter()
            .filter(|rival| self.is_blocked_by(rival))
            .collect();
        let busy = blockers.iter().filter(|blocker| blocker.gate.want() > 0);
        let slice_left = busy
            .map(|blocker| self.standing(blocker).slice_end.saturating_sub(now))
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
        if let Err(shortage) = stall::measure(|| heap::charging(None, || self.swap_in(&rivals))) {
            // Its rivals must not queue behind it while it waits for memory.
            self.standing(me).ticket = None;
            return Err(Delay::NoRoom(shortage));
        }
        self.start_slice(me, now);
        me.gate.open_and_enter();
        Ok(())
    }
}
