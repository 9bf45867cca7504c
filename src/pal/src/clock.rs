//! The host's clocks, and the frequency of the TSC.

use std::time::Duration;

use bellows_abi::call::ClockSample;
use rustix::time::{ClockId, clock_gettime};

use crate::cpu;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// Readings from which the tightest is kept, since an interrupt can spoil any one.
const READINGS: usize = 4;

/// Measures the TSC against `CLOCK_MONOTONIC`, over all the time since it was started.
pub(crate) struct Clock {
    origin: Pair,
}

#[derive(Clone, Copy, Default)]
struct Pair {
    ticks: u64,
    monotonic_ns: u64,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            origin: Pair::now(),
        }
    }

    pub(crate) fn sample(&self) -> ClockSample {
        let now = Pair::now();
        ClockSample {
            realtime_ns: nanoseconds(ClockId::Realtime),
            ticks: now.ticks,
            ticks_per_second: now.frequency_since(self.origin),
            monotonic_ns: now.monotonic_ns,
        }
    }
}

impl Pair {
    fn now() -> Self {
        let readings = (0..READINGS).map(|_| {
            let before = cpu::ticks();
            let monotonic_ns = nanoseconds(ClockId::Monotonic);
            let width = cpu::ticks().wrapping_sub(before);
            (
                width,
                Self {
                    ticks: before.wrapping_add(width / 2),
                    monotonic_ns,
                },
            )
        });
        readings
            .min_by_key(|&(width, _)| width)
            .unwrap_or_default()
            .1
    }

    fn frequency_since(self, origin: Self) -> u64 {
        let ticks = u128::from(self.ticks.saturating_sub(origin.ticks));
        let elapsed_ns = u128::from(self.monotonic_ns - origin.monotonic_ns);
        u64::try_from(ticks * NANOS_PER_SECOND / elapsed_ns.max(1)).unwrap_or(u64::MAX)
    }
}

/// A clock's reading; 0 if it is set before its epoch.
pub(crate) fn nanoseconds(clock: ClockId) -> u64 {
    let time = Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frequency_is_exact_after_a_millisecond_and_after_a_year() {
        let origin = Pair {
            ticks: 500,
            monotonic_ns: 70,
        };
        for milliseconds in [1, 365 * 86_400_000] {
            let ticks = 500 + milliseconds * 2_700_000;
            let later = Pair {
                ticks,
                monotonic_ns: 70 + milliseconds * 1_000_000,
            };
            assert_eq!(later.frequency_since(origin), 2_700_000_000);
        }
    }
}
