//! Clocks, sleeping and the use of the processor.

use core::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::time::Timeval;
use bellows_base::{ensure, error};
use bellows_rt::clock;
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW,
    CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI,
    CLOCK_THREAD_CPUTIME_ID,
};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::process::Usage;
use crate::{Kernel, Task, process};

/// The unit of `clock_t`.
pub const TICKS_PER_SECOND: u32 = 100;
/// In the id of a clock of processor time, it marks a thread's.
const PER_THREAD: i32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Realtime,
    Monotonic,
    /// The processor time of the process with this id.
    Process(u32),
    Thread(u32),
}

impl Clock {
    pub fn from_id(task: &Task, id: i32) -> Result<Self> {
        match u32::try_from(id) {
            Ok(CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI) => Some(Self::Realtime),
            Ok(CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME) => {
                Some(Self::Monotonic)
            }
            Ok(CLOCK_PROCESS_CPUTIME_ID) => Some(Self::Process(task.pid())),
            Ok(CLOCK_THREAD_CPUTIME_ID) => Some(Self::Thread(task.tid)),
            // The complement of a thread's or process's id, above three bits for the kind.
            Err(_) if id & 3 != 3 => match ((!(id >> 3)).cast_unsigned(), id & PER_THREAD) {
                (0, PER_THREAD) => Some(Self::Thread(task.tid)),
                (tid, PER_THREAD) => (process::owner(task.kernel, tid) == Some(task.pid()))
                    .then_some(Self::Thread(tid)),
                (own, _) if own == 0 || own == task.tid => Some(Self::Process(task.pid())),
                (pid, _) => process::exit_watch(task.kernel, pid).map(|_| Self::Process(pid)),
            },
            _ => None,
        }
        .ok_or(error!(EINVAL, "no such clock"))
    }

    /// The same, among the clocks that have timers.
    pub fn for_timer(task: &Task, id: i32) -> Result<Self> {
        let is_only_read = matches!(
            id.cast_unsigned(),
            CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_REALTIME_COARSE
        );
        ensure!(!is_only_read, EOPNOTSUPP, "this clock has no timers");
        Self::from_id(task, id)
    }

    /// Processor time comes from the host, and is zero once its thread or process is gone.
    pub fn now(self, kernel: &Kernel) -> Duration {
        match self {
            Self::Realtime => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
            Self::Process(pid) => process::process_usage(kernel, pid).unwrap_or_default().time,
            Self::Thread(tid) => process::thread_usage(kernel, tid).unwrap_or_default().time,
        }
    }
}

/// `struct rusage`. The host cannot tell the LibOS from the program, so all time is user time.
#[derive(FromZeros, Immutable, IntoBytes)]
#[repr(C)]
pub struct ResourceUsage {
    user_time: Timeval,
    system_time: Timeval,
    peak_kilobytes: usize,
    integral_sizes: [u64; 3],
    minor_faults: u64,
    other_counts: [u64; 9],
}

impl ResourceUsage {
    /// The peak is the whole enclave's.
    pub fn new(kernel: &Kernel, usage: Usage) -> Self {
        let has_run = !usage.time.is_zero();
        let peak = if has_run {
            kernel.memory.manager.usage().peak
        } else {
            0
        };
        Self {
            user_time: usage.time.into(),
            peak_kilobytes: peak * (PAGE_SIZE / 1024),
            minor_faults: usage.faults,
            ..Self::new_zeroed()
        }
    }
}

pub fn ticks(time: Duration) -> u64 {
    time.saturating_mul(TICKS_PER_SECOND).as_secs()
}
