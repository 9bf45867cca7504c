//! The clocks inside: a sample of Linux's, carried forward by the timestamp counter for up to a millisecond.
//!
//! The rate is taken a little too slow. So no reading is ahead of Linux's, and each sample moves a clock on.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::sys;

pub const COUNT: usize = 8;
const LIFETIME_NS: u64 = 1_000_000;
/// Twice what NTP may slow a clock by.
const SLACK_DIVISOR: u128 = 1000;

/// The time is `offset + (ticks * rate >> 32)`, until the ticks reach `deadline`. The hooks read this.
#[repr(C)]
struct Clock {
    deadline: AtomicU64,
    offset: AtomicI64,
    rate: AtomicU64,
}

static CLOCKS: [Clock; COUNT] = [const {
    Clock {
        deadline: AtomicU64::new(0),
        offset: AtomicI64::new(i64::MIN),
        rate: AtomicU64::new(0),
    }
}; _];
/// In ticks.
static LIFETIME: AtomicU64 = AtomicU64::new(0);

pub fn address() -> usize {
    sys::address(&CLOCKS)
}

fn read(clock: usize) -> i64 {
    let mut time = [0_i64; 2];
    sys::call(
        libc::SYS_clock_gettime,
        &[clock, sys::address_mut(&mut time)],
    );
    time[0] * 1_000_000_000 + time[1]
}

/// A time, and the ticks just before and after it.
pub struct Sample(u64, i64, u64);

impl Sample {
    pub fn now() -> Self {
        let samples = [(); 3].map(|()| {
            Self(
                sys::ticks(),
                read(sys::flag(libc::CLOCK_MONOTONIC_RAW)),
                sys::ticks(),
            )
        });
        samples
            .into_iter()
            .min_by_key(|it| it.2.wrapping_sub(it.0))
            .expect("there are three")
    }
}

/// Finds the rate, once: a thread may still hold a sample from the stay before.
pub fn calibrate(first: &Sample) {
    if LIFETIME.load(SeqCst) != 0 {
        return;
    }
    let last = Sample::now();
    let rate = (u128::from(last.1.abs_diff(first.1)) << 32)
        / u128::from(last.2.saturating_sub(first.0).max(1));
    let rate = u64::try_from(rate - rate / SLACK_DIVISOR)
        .unwrap_or(u64::MAX)
        .max(1);
    for clock in [
        libc::CLOCK_REALTIME,
        libc::CLOCK_MONOTONIC,
        libc::CLOCK_MONOTONIC_RAW,
        libc::CLOCK_BOOTTIME,
    ] {
        CLOCKS[sys::flag(clock)].rate.store(rate, SeqCst);
    }
    LIFETIME.store((LIFETIME_NS << 32) / rate, SeqCst);
}

/// After a thread has asked Linux the time. Clocks of CPU time are never sampled.
pub fn refresh(id: usize) {
    let is_cpu_time = [
        libc::CLOCK_PROCESS_CPUTIME_ID,
        libc::CLOCK_THREAD_CPUTIME_ID,
    ]
    .map(sys::flag)
    .contains(&id);
    let Some(clock) = CLOCKS.get(id).filter(|_| !is_cpu_time) else {
        return;
    };
    let (before, time, after) = (sys::ticks(), read(id), sys::ticks());
    let elapsed = i64::try_from((u128::from(after) * u128::from(clock.rate.load(SeqCst))) >> 32)
        .unwrap_or(i64::MAX);
    let offset = time - elapsed;
    let is_wall = [libc::CLOCK_REALTIME, libc::CLOCK_REALTIME_COARSE]
        .map(sys::flag)
        .contains(&id);
    let old = clock.offset.fetch_max(offset, SeqCst);
    // A second reading that is behind too shows that the clock was set back, and that this thread was not just slow.
    let is_behind = |offset: i64| offset < old.saturating_sub(LIFETIME_NS.cast_signed());
    if is_wall && is_behind(offset) && is_behind(read(id) - elapsed) {
        clock.offset.store(offset, SeqCst);
    }
    clock
        .deadline
        .fetch_max(before + LIFETIME.load(SeqCst), SeqCst);
}
