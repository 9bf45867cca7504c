//! Timers for what memory management costs the program's threads.
//!
//! Time in EDMM leaves and host calls is kept apart, because the emulator counts those itself.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::thread::page::Thread;
use crate::{clock, cpu, gauges};

static LIBOS_TICKS: AtomicU64 = AtomicU64::new(0);
static MACHINE_TICKS: AtomicU64 = AtomicU64::new(0);

/// Runs a memory call or a fault, counts its time and publishes its effect. Calls may nest.
pub fn measure<T>(work: impl FnOnce() -> T) -> T {
    let work = || {
        let value = work();
        gauges::publish();
        value
    };
    let thread = Thread::current();
    if !thread.runs_program() || thread.stalling.replace(true) {
        return work();
    }
    thread.machine_ticks.set(0);
    let (value, ticks) = timed(work);
    thread.stalling.set(false);
    let machine = thread.machine_ticks.get();
    LIBOS_TICKS.fetch_add(ticks.saturating_sub(machine), Ordering::Relaxed);
    MACHINE_TICKS.fetch_add(machine, Ordering::Relaxed);
    value
}

/// Runs EDMM leaves or host calls.
pub(crate) fn in_machine<T>(work: impl FnOnce() -> T) -> T {
    let (value, ticks) = timed(work);
    let total = &Thread::current().machine_ticks;
    total.set(total.get().saturating_add(ticks));
    value
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let start = cpu::ticks();
    let value = work();
    (value, cpu::ticks().saturating_sub(start))
}

/// The nanoseconds counted in the LibOS and in the machine since the last call.
pub fn take_totals() -> (u64, u64) {
    let take = |total: &AtomicU64| clock::nanos(total.swap(0, Ordering::Relaxed));
    (take(&LIBOS_TICKS), take(&MACHINE_TICKS))
}
