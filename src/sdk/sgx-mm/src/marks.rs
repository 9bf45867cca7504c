//! Which threads are in the manager, and so may hold any of its locks.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{Errno, Result, require, runtime};

/// Threads that can be in the manager at once. More wait for a mark.
const MARKS: usize = 256;
/// How often in a row the manager's own access to one address may fault.
const MAX_REPEATS: usize = 10_000;

static INSIDE: [Mark; MARKS] = [const { Mark::new() }; _];

struct Mark {
    /// The thread, or 0.
    thread: AtomicUsize,
    last_fault: AtomicUsize,
    repeats: AtomicUsize,
}

pub struct Inside(&'static Mark);

/// A number that no other running thread has, and that is never 0.
fn thread() -> usize {
    runtime::gs_base() | 1
}

impl Mark {
    const fn new() -> Self {
        Self {
            thread: AtomicUsize::new(0),
            last_fault: AtomicUsize::new(0),
            repeats: AtomicUsize::new(0),
        }
    }

    fn own() -> Option<&'static Self> {
        let thread = thread();
        INSIDE
            .iter()
            .find(|mark| mark.thread.load(Relaxed) == thread)
    }
}

impl Inside {
    /// Fails if the thread is inside already, which takes a hook that calls back.
    pub fn enter() -> Result<Self> {
        require(Mark::own().is_none(), Errno::Fault)?;
        let thread = thread();
        let take = |mark: &&Mark| {
            mark.thread
                .compare_exchange(0, thread, Acquire, Relaxed)
                .is_ok()
        };
        loop {
            if let Some(mark) = INSIDE.iter().find(take) {
                mark.repeats.store(0, Relaxed);
                return Ok(Self(mark));
            }
            core::hint::spin_loop();
        }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.thread.store(0, Release);
    }
}

/// Whether a fault has interrupted the manager itself, which touches only pages that should be
/// there. So it lost a race in the driver, or AEX-Notify reports a fault that was repaired, and
/// trying again is all that it needs. If that never helps, this stops the enclave.
pub fn is_own_fault(address: usize) -> bool {
    let Some(mark) = Mark::own() else {
        return false;
    };
    if mark.last_fault.swap(address, Relaxed) != address {
        mark.repeats.store(0, Relaxed);
    } else if mark.repeats.fetch_add(1, Relaxed) == MAX_REPEATS {
        runtime::abort();
    }
    true
}
