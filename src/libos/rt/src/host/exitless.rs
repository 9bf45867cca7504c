//! Short calls over the ring, when that is measured to be quicker than exiting.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::call_ring::{CALL_SLOTS, Slot};

use super::{exit_with, leave, shared};
use crate::thread::page::Thread;
use crate::{Mutex, clock};

/// How long a call may lie unclaimed: about the cost of the exit that then makes it.
const CLAIM_WITHIN: Duration = Duration::from_micros(6);
/// The calls in one measurement.
const TRIAL_CALLS: u32 = 64;
/// The calls for which a verdict stands. Each loss of the ring doubles it, up to the maximum.
const MIN_TERM: u32 = 1 << 10;
const MAX_TERM: u32 = 1 << 15;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static SLOTS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static TAKEN: [AtomicBool; CALL_SLOTS] = [const { AtomicBool::new(false) }; CALL_SLOTS];
static CHOOSER: Mutex<Chooser> = Mutex::new(Chooser {
    phase: Phase::Keep(Route::Exit),
    calls_left: MIN_TERM,
    term: MIN_TERM,
    began: Duration::ZERO,
    in_calls: Duration::ZERO,
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Exit,
    Ring,
}

#[derive(Clone, Copy)]
enum Phase {
    Keep(Route),
    TryExit,
    /// With what the exits took: in the calls, and from the first to the last.
    TryRing(Duration, Duration),
}

struct Chooser {
    phase: Phase,
    calls_left: u32,
    term: u32,
    began: Duration,
    in_calls: Duration,
}

impl Chooser {
    fn route(&self) -> Route {
        match self.phase {
            Phase::Keep(route) => route,
            Phase::TryExit => Route::Exit,
            Phase::TryRing(..) => Route::Ring,
        }
    }

    fn record(&mut self, start: Duration, end: Duration) {
        self.in_calls = self.in_calls.saturating_add(end.saturating_sub(start));
        self.calls_left -= 1;
        if self.calls_left > 0 {
            return;
        }
        let elapsed = end.saturating_sub(self.began);
        (self.phase, self.calls_left) = match self.phase {
            Phase::Keep(_) => (Phase::TryExit, TRIAL_CALLS),
            Phase::TryExit => (Phase::TryRing(self.in_calls, elapsed), TRIAL_CALLS),
            // Elapsed time counts too, since a worker can take the processor of the program's peer.
            Phase::TryRing(in_exits, with_exits)
                if self.in_calls < in_exits - in_exits / 8 && elapsed < with_exits =>
            {
                self.term = MIN_TERM;
                (Phase::Keep(Route::Ring), MIN_TERM)
            }
            Phase::TryRing(..) => {
                self.term = MAX_TERM.min(self.term * 2);
                (Phase::Keep(Route::Exit), self.term)
            }
        };
        (self.began, self.in_calls) = (end, Duration::ZERO);
    }
}

/// Turns on batching and, with a processor to spare for each worker, the ring.
pub(crate) fn enable(cpus: u16) {
    IS_ENABLED.store(true, Relaxed);
    SLOTS_IN_USE.store(CALL_SLOTS.min(usize::from(cpus / 2)), Relaxed);
}

/// The value of `resource_limits.exitless`.
#[must_use]
pub fn is_exitless() -> bool {
    IS_ENABLED.load(Relaxed)
}

/// Has the host serve `request`, which is in this thread's block.
pub(super) fn deliver(request: HostCall) {
    let slots = SLOTS_IN_USE.load(Relaxed);
    if slots == 0 || !Thread::current().runs_program() {
        return leave();
    }
    let route = CHOOSER.lock().route();
    let start = clock::uptime();
    if route == Route::Exit || !try_ring(slots) {
        exit_with(request);
    }
    CHOOSER.lock().record(start, clock::uptime());
}

/// Says whether the call was served. If not, the block's request may have been overwritten.
fn try_ring(slots: usize) -> bool {
    let Some(index) = (0..slots).find(|&index| !TAKEN[index].swap(true, Acquire)) else {
        return false;
    };
    let (slot, block) = (&shared().calls[index], Thread::current().call_block.get());
    let is_served = if slot.post(block) {
        await_answer(slot, block)
    } else {
        exit_with(HostCall::WakeCallWorker { slot: index });
        false
    };
    TAKEN[index].store(false, Release);
    is_served
}

/// A claimed block is the worker's, so the thread cannot exit until it has it back.
fn await_answer(slot: &Slot, block: usize) -> bool {
    let start = clock::uptime();
    let mut is_claimed = false;
    while !slot.collect() {
        let waited = clock::uptime().abs_diff(start);
        if !is_claimed && waited > CLAIM_WITHIN {
            if slot.withdraw(block) {
                return false;
            }
            is_claimed = true;
        }
        spin_loop();
    }
    true
}
