//! Deadlines, and times as programs give them.

use core::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::Result;
use crate::error;
use crate::rt::clock;

const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// A clock that runs whatever programs do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WallClock {
    Realtime,
    Monotonic,
}

impl WallClock {
    pub fn now(self) -> Duration {
        match self {
            Self::Realtime => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
        }
    }
}

/// When a wait ends.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub clock: WallClock,
    pub time: Duration,
}

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self {
            clock: WallClock::Monotonic,
            time: clock::monotonic().saturating_add(wait),
        }
    }

    pub fn remaining(self) -> Duration {
        self.time.saturating_sub(self.clock.now())
    }
}

/// `struct timespec`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl Timespec {
    pub fn duration(self) -> Result<Duration> {
        match (u64::try_from(self.seconds), u32::try_from(self.nanos)) {
            (Ok(seconds), Ok(nanos @ ..NANOS_PER_SECOND)) => Ok(Duration::new(seconds, nanos)),
            _ => Err(error!(EINVAL, "the time is out of range")),
        }
    }
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        let seconds = i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
        Self {
            seconds,
            nanos: time.subsec_nanos().into(),
        }
    }
}

/// `struct timeval`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Timeval {
    seconds: i64,
    micros: i64,
}

impl Timeval {
    pub fn duration(self) -> Result<Duration> {
        let (seconds, nanos) = (self.seconds, self.micros.saturating_mul(1000));
        Timespec { seconds, nanos }.duration()
    }
}

impl From<Duration> for Timeval {
    fn from(time: Duration) -> Self {
        let Timespec { seconds, nanos } = time.into();
        Self {
            seconds,
            micros: nanos / 1000,
        }
    }
}
