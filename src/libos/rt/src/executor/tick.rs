//! A common beat for the tasks that watch over a busy program.
//!
//! Each wake-up of the executor is an exit and a context switch, so those tasks share theirs.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::timer::sleep_until;
use crate::clock;

const TICK_NS: u64 = 1_000_000;
/// The events within one tick that make watching cheaper than an exit for each.
const FREQUENT: u64 = 4;

/// Completes at the next tick.
pub fn tick() -> impl Future<Output = ()> {
    let next = (clock::uptime_ns() / TICK_NS).saturating_add(1);
    sleep_until(Duration::from_nanos(next.saturating_mul(TICK_NS)))
}

/// Tells whether some event is frequent. Threads that race may lose a count.
#[derive(Default)]
pub struct Pulse {
    tick: AtomicU64,
    count: AtomicU64,
}

impl Pulse {
    /// One that has not beaten.
    #[must_use]
    pub const fn new() -> Self {
        Self {
            tick: AtomicU64::new(0),
            count: AtomicU64::new(0),
        }
    }

    /// Counts an event, and says whether this tick has had several.
    pub fn beat(&self) -> bool {
        let now = clock::uptime_ns() / TICK_NS;
        let before = if self.tick.swap(now, Relaxed) == now {
            self.count.load(Relaxed)
        } else {
            0
        };
        self.count.store(FREQUENT.min(before + 1), Relaxed);
        before + 1 >= FREQUENT
    }
}
