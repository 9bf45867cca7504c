//! Time, from the TSC and so without an exit.
//!
//! The host sets the TSC and names its frequency, so none of this is trustworthy. All that the
//! enclave guarantees is that [`monotonic`] never goes back.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use bellows_abi::call::{ClockSample, HostCall};

use crate::{Mutex, cpu, fatal, host, park};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// A clock that is read this long after its last sample takes a new one, to follow the host's.
const RESAMPLE_AFTER_SECONDS: u64 = 1;
const PLAUSIBLE_FREQUENCY: core::ops::Range<u64> = 1_000_000..100_000_000_000;

/// Nanoseconds in 2^32 ticks, as first reported. Zero until then.
static BOOT_SCALE: AtomicU64 = AtomicU64::new(0);
static BOOT_TICKS: AtomicU64 = AtomicU64::new(0);
pub(crate) static CLOCK: Clock = Clock {
    version: AtomicU64::new(0),
    ticks: AtomicU64::new(0),
    lifetime: AtomicU64::new(0),
    scale: AtomicU64::new(0),
    monotonic_ns: AtomicU64::new(0),
    realtime_ns: AtomicU64::new(0),
    floor: Floor(AtomicU64::new(0)),
};
/// Held while a sample is taken.
static SAMPLING: Mutex<()> = Mutex::new(());

/// The host's last sample, which the [vDSO](crate::vdso) reads too, with no lock.
#[repr(C)]
pub(crate) struct Clock {
    /// Odd while the next five change.
    pub version: AtomicU64,
    pub ticks: AtomicU64,
    /// For how many ticks the sample stands.
    pub lifetime: AtomicU64,
    pub scale: AtomicU64,
    pub monotonic_ns: AtomicU64,
    pub realtime_ns: AtomicU64,
    pub floor: Floor,
}

/// The last monotonic time that was given out. Every reader writes it, so it has its own cache line.
#[repr(C, align(64))]
pub(crate) struct Floor(AtomicU64);

impl Clock {
    /// Moves one of the sample's times on to now, unless the sample is old or is being replaced.
    fn advance(&self, time_ns: &AtomicU64) -> Option<u64> {
        let version = self.version.load(SeqCst);
        let age = cpu::ticks().wrapping_sub(self.ticks.load(SeqCst));
        let now = time_ns
            .load(SeqCst)
            .saturating_add(scaled(age, self.scale.load(SeqCst)));
        let is_fresh = age < self.lifetime.load(SeqCst);
        (is_fresh && version.is_multiple_of(2) && self.version.load(SeqCst) == version)
            .then_some(now)
    }

    fn resample(&self) {
        let sample: ClockSample = host::query(HostCall::Clock);
        let frequency = sample.ticks_per_second;
        if !PLAUSIBLE_FREQUENCY.contains(&frequency) {
            fatal::violation(format_args!("the TSC is said to run at {frequency} Hz"));
        }
        self.version.fetch_add(1, SeqCst);
        self.ticks.store(sample.ticks, SeqCst);
        self.lifetime
            .store(frequency * RESAMPLE_AFTER_SECONDS, SeqCst);
        self.scale
            .store((NANOS_PER_SECOND << 32) / frequency, SeqCst);
        self.monotonic_ns.store(sample.monotonic_ns, SeqCst);
        self.realtime_ns.store(sample.realtime_ns, SeqCst);
        self.version.fetch_add(1, SeqCst);
    }

    fn read(&self, time_ns: &AtomicU64) -> u64 {
        self.advance(time_ns).unwrap_or_else(|| {
            let _sampling = SAMPLING.lock();
            if self.advance(time_ns).is_none() {
                self.resample();
            }
            self.advance(time_ns)
                .unwrap_or_else(|| time_ns.load(SeqCst))
        })
    }
}

/// Where [`CLOCK`] lies.
pub(crate) fn addresses() -> core::ops::Range<u64> {
    let start = (&raw const CLOCK).addr() as u64;
    start..start + size_of::<Clock>() as u64
}

fn scaled(ticks: u64, scale: u64) -> u64 {
    u64::try_from((u128::from(ticks) * u128::from(scale)) >> 32).unwrap_or(u64::MAX)
}

pub(crate) fn start() {
    CLOCK.resample();
    BOOT_TICKS.store(cpu::ticks(), Ordering::Relaxed);
    BOOT_SCALE.store(CLOCK.scale.load(SeqCst), Ordering::Relaxed);
}

/// `CLOCK_MONOTONIC`.
#[must_use]
pub fn monotonic() -> Duration {
    let now = CLOCK.read(&CLOCK.monotonic_ns);
    Duration::from_nanos(CLOCK.floor.0.fetch_max(now, SeqCst).max(now))
}

/// `CLOCK_REALTIME`: the time since the Unix epoch.
#[must_use]
pub fn realtime() -> Duration {
    Duration::from_nanos(CLOCK.read(&CLOCK.realtime_ns))
}

/// Roughly the time since boot. It takes no lock and never exits, but may go back.
#[must_use]
pub fn uptime() -> Duration {
    Duration::from_nanos(uptime_ns())
}

pub(crate) fn uptime_ns() -> u64 {
    nanos(cpu::ticks().saturating_sub(BOOT_TICKS.load(Ordering::Relaxed)))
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
