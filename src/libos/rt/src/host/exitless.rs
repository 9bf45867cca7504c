//! Short calls over the ring, when that is measured to be quicker than exiting.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use bellows_abi::call_ring::CALL_SLOTS;

use super::block::Carrier;
use super::shared;
use crate::thread::page::Thread;
use crate::{Mutex, clock};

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

/// Runs a short call with the quicker carrier, and times it.
pub(super) fn with_carrier(call: impl FnOnce(Carrier) -> i64) -> i64 {
    let slots = SLOTS_IN_USE.load(Relaxed);
    if slots == 0 || !Thread::current().runs_program() {
        return call(Carrier::Exit);
    }
    // The choice is only a matter of speed, so no thread waits for it.
    let route = CHOOSER.try_lock().map(|chooser| chooser.route());
    let usable = if route == Some(Route::Ring) { slots } else { 0 };
    let start = clock::uptime();
    let result = match (0..usable).find(|&index| !TAKEN[index].swap(true, Acquire)) {
        Some(index) => {
            let result = call(Carrier::Ring(&shared().calls[index], index));
            TAKEN[index].store(false, Release);
            result
        }
        None => call(Carrier::Exit),
    };
    if let Some(mut chooser) = route.and_then(|_| CHOOSER.try_lock()) {
        chooser.record(start, clock::uptime());
    }
    result
}
