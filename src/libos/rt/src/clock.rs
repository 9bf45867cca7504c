//! Time, from the TSC and so without an exit.
//!
//! The host sets the TSC and names its frequency, so none of this is trustworthy. All that the
//! enclave guarantees is that [`monotonic`] never goes back.

use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use bellows_abi::call::{ClockSample, HostCall};

use crate::{Mutex, cpu, fatal, host, park};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// A clock that is read this long after its last sample takes a new one, to follow the host's.
const RESAMPLE_AFTER_NS: u64 = NANOS_PER_SECOND;
const PLAUSIBLE_FREQUENCY: core::ops::Range<u64> = 1_000_000..100_000_000_000;

/// Nanoseconds in 2^32 ticks, as first reported. Zero until then.
static BOOT_SCALE: AtomicU64 = AtomicU64::new(0);
static BOOT_TICKS: AtomicU64 = AtomicU64::new(0);
static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);

struct Clock {
    sample: ClockSample,
    scale: u64,
    /// The last monotonic time that was given out.
    floor_ns: u64,
}

impl Clock {
    fn sample(floor_ns: u64) -> Self {
        let sample: ClockSample = host::query(HostCall::Clock);
        let frequency = sample.ticks_per_second;
        if !PLAUSIBLE_FREQUENCY.contains(&frequency) {
            fatal::violation(format_args!("the TSC is said to run at {frequency} Hz"));
        }
        Self {
            sample,
            scale: (NANOS_PER_SECOND << 32) / frequency,
            floor_ns,
        }
    }

    fn age_ns(&self) -> u64 {
        scaled(cpu::ticks().saturating_sub(self.sample.ticks), self.scale)
    }
}

fn scaled(ticks: u64, scale: u64) -> u64 {
    u64::try_from((u128::from(ticks) * u128::from(scale)) >> 32).unwrap_or(u64::MAX)
}

pub(crate) fn start() {
    let clock = Clock::sample(0);
    BOOT_TICKS.store(cpu::ticks(), Ordering::Relaxed);
    BOOT_SCALE.store(clock.scale, Ordering::Relaxed);
    *CLOCK.lock() = Some(clock);
}

fn read(pick: impl FnOnce(&mut Clock, u64) -> u64) -> Duration {
    let mut clock = CLOCK.lock();
    let clock = clock.as_mut().expect("the clock starts at boot");
    let mut age = clock.age_ns();
    if age >= RESAMPLE_AFTER_NS {
        *clock = Clock::sample(clock.floor_ns);
        age = clock.age_ns();
    }
    Duration::from_nanos(pick(clock, age))
}

/// `CLOCK_MONOTONIC`.
#[must_use]
pub fn monotonic() -> Duration {
    read(|clock, age| {
        clock.floor_ns = clock
            .floor_ns
            .max(clock.sample.monotonic_ns.saturating_add(age));
        clock.floor_ns
    })
}

/// `CLOCK_REALTIME`: the time since the Unix epoch.
#[must_use]
pub fn realtime() -> Duration {
    read(|clock, age| clock.sample.realtime_ns.saturating_add(age))
}

/// Roughly the time since boot. It takes no lock and never exits, but may go back.
#[must_use]
pub fn uptime() -> Duration {
    let ticks = cpu::ticks().saturating_sub(BOOT_TICKS.load(Ordering::Relaxed));
    Duration::from_nanos(nanos(ticks))
}

/// Spins while `condition` holds, for at most `time`, unless that could only hold others up.
pub(crate) fn spin_while(time: Duration, condition: impl Fn() -> bool) {
    let start = uptime();
    while park::spinning_helps() && condition() && uptime().abs_diff(start) < time {
        core::hint::spin_loop();
    }
}

pub(crate) fn nanos(ticks: u64) -> u64 {
    scaled(ticks, BOOT_SCALE.load(Ordering::Relaxed))
}
