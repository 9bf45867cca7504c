//! Gets a call worker running beside its caller, so that there are calls on the ring to lie about.
//!
//! The enclave withdraws a call after microseconds, and gives the ring up after a short trial. Left
//! to the scheduler, a worker often spends all of that waiting for its caller's processor.

use std::hint;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bellows_abi::call_ring::CALL_SLOTS;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Only a thread that is on another processor answers this soon.
const PROMPT: Duration = Duration::from_micros(20);
/// How long a caller is held for a worker that may never get one.
const PATIENCE: Duration = Duration::from_millis(100);
const NOBODY: usize = 0;

/// For each slot, [`NOBODY`] or one more than the processor on which a caller awaits the worker.
#[derive(Default)]
pub(super) struct RollCall([AtomicUsize; CALL_SLOTS]);

impl RollCall {
    /// Called by a worker that has nothing to do. Says whether a caller is waiting for it.
    pub(super) fn answer(&self, slot: usize) -> bool {
        let caller = self.0[slot].swap(NOBODY, Relaxed);
        if caller == sched_getcpu() + 1 {
            // If that is refused, the caller's patience ends.
            _ = move_off(caller - 1);
        }
        caller != NOBODY
    }

    /// Repeats `wake` until the slot's worker answers promptly.
    pub(super) fn summon<E>(
        &self,
        slot: usize,
        mut wake: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let began = Instant::now();
        loop {
            wake()?;
            if self.0.get(slot).is_none_or(is_prompt) || began.elapsed() > PATIENCE {
                return Ok(());
            }
        }
    }
}

/// Moves this thread to another processor, and leaves it free to move again.
fn move_off(processor: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut others = allowed;
    others.unset(processor);
    sched_setaffinity(None, &others)?;
    sched_setaffinity(None, &allowed)
}

fn is_prompt(caller: &AtomicUsize) -> bool {
    let began = Instant::now();
    caller.store(sched_getcpu() + 1, Relaxed);
    while caller.load(Relaxed) != NOBODY && began.elapsed() < PROMPT {
        hint::spin_loop();
    }
    began.elapsed() < PROMPT
}
