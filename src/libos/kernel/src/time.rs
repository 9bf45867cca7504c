//! Clocks, sleeping and the use of the processor.

use core::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_rt::{clock, memory};
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW,
    CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI,
    CLOCK_THREAD_CPUTIME_ID, RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD, TIMER_ABSTIME,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::mm::UserAddr;
use crate::process::{self, Usage};
use crate::signal;
use crate::task::Task;
use crate::wait::Woken;

/// The unit of `clock_t`.
pub const TICKS_PER_SECOND: u32 = 100;
const NANOS_PER_SECOND: u32 = 1_000_000_000;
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
                (tid, PER_THREAD) => {
                    (process::owner(tid) == Some(task.pid())).then_some(Self::Thread(tid))
                }
                (own, _) if own == 0 || own == task.tid => Some(Self::Process(task.pid())),
                (pid, _) => process::exit_watch(pid).map(|_| Self::Process(pid)),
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
    pub fn now(self) -> Duration {
        match self {
            Self::Realtime => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
            Self::Process(pid) => process::process_usage(pid).unwrap_or_default().time,
            Self::Thread(tid) => process::thread_usage(tid).unwrap_or_default().time,
        }
    }
}

/// When a wait ends.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub clock: Clock,
    pub time: Duration,
}

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self {
            clock: Clock::Monotonic,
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

impl From<Usage> for ResourceUsage {
    /// The peak is the whole enclave's.
    fn from(usage: Usage) -> Self {
        let has_run = !usage.time.is_zero();
        let peak = if has_run {
            memory::manager().usage().peak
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

pub fn clock_gettime(task: &Task, id: i32, to: UserAddr) -> Result<()> {
    let now = Clock::from_id(task, id)?.now();
    task.memory().write_value(to, &Timespec::from(now))
}

pub fn clock_getres(task: &Task, id: i32, to: UserAddr) -> Result<()> {
    Clock::from_id(task, id)?;
    task.write_optional(to, &Timespec::from(Duration::from_nanos(1)))
}

pub fn gettimeofday(task: &Task, time: UserAddr, zone: UserAddr) -> Result<()> {
    const UTC: [i32; 2] = [0, 0];
    task.write_optional(time, &Timeval::from(clock::realtime()))?;
    task.write_optional(zone, &UTC)
}

pub fn time(task: &Task, to: UserAddr) -> Result<u64> {
    let seconds = clock::realtime().as_secs();
    task.write_optional(to, &seconds)?;
    Ok(seconds)
}

pub fn times(task: &Task, to: UserAddr) -> Result<u64> {
    let own = Clock::Process(task.pid()).now();
    let children = process::children_usage(task).time;
    task.write_optional(to, &[ticks(own), 0, ticks(children), 0])?;
    Ok(ticks(clock::monotonic()))
}

pub fn getrusage(task: &Task, who: i32, to: UserAddr) -> Result<()> {
    let usage = match who.cast_unsigned() {
        RUSAGE_SELF => process::process_usage(task.pid()).unwrap_or_default(),
        RUSAGE_THREAD => task.thread.usage(),
        _ if who == RUSAGE_CHILDREN => process::children_usage(task),
        _ => return Err(error!(EINVAL, "bad target")),
    };
    task.memory().write_value(to, &ResourceUsage::from(usage))
}

pub fn nanosleep(task: &Task, request: UserAddr, remainder: UserAddr) -> Result<()> {
    let wait = task.memory().read_value::<Timespec>(request)?.duration()?;
    sleep(task, Deadline::after(wait), remainder)
}

pub fn clock_nanosleep(task: &Task, args: &Args) -> Result<()> {
    let clock = Clock::from_id(task, args.int(0))?;
    let can_sleep = matches!(
        args.uint(0),
        CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI
    );
    ensure!(can_sleep, EOPNOTSUPP, "this clock has no timers");
    if args.uint(1) & TIMER_ABSTIME == 0 {
        return nanosleep(task, args.addr(2), args.addr(3));
    }
    let time = task
        .memory()
        .read_value::<Timespec>(args.addr(2))?
        .duration()?;
    sleep(task, Deadline { clock, time }, UserAddr(0))
}

fn sleep(task: &Task, deadline: Deadline, remainder: UserAddr) -> Result<()> {
    if task.sleep(Some(deadline)) == Woken::ByDeadline {
        return Ok(());
    }
    task.write_optional(remainder, &Timespec::from(deadline.remaining()))?;
    Err(signal::INTERRUPTED)
}
