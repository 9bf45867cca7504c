//! Clocks, sleeping and the use of the processor.

use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::page::PAGE_SIZE;
use bellows_rt::{clock, host, memory};
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW,
    CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI,
    CLOCK_THREAD_CPUTIME_ID, RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD, TIMER_ABSTIME,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::args::Args;
use crate::ending::PAGE_FAULTS;
use crate::errno::{Result, ensure, error};
use crate::mm::UserAddr;
use crate::signal::{self, Woken};
use crate::task::Task;

/// The unit of `clock_t`.
pub const TICKS_PER_SECOND: u32 = 100;
const NANOS_PER_SECOND: u32 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Realtime,
    Monotonic,
    /// The time of the thread, which is also that of its process.
    Processor,
}

impl Clock {
    fn from_id(task: &Task, id: i32) -> Result<Self> {
        match u32::try_from(id) {
            Ok(CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI) => Ok(Self::Realtime),
            Ok(CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME) => {
                Ok(Self::Monotonic)
            }
            Ok(CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID) => Ok(Self::Processor),
            // The complement of a thread's or process's id, above three bits for the kind.
            Err(_) if id & 3 != 3 && task.find(!(id >> 3)).is_ok() => Ok(Self::Processor),
            _ => Err(error!(EINVAL, "no such clock")),
        }
    }

    fn now(self, task: &Task) -> Duration {
        match self {
            Self::Realtime => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
            Self::Processor => host_thread_time().saturating_sub(task.cpu_time_before),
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

    pub fn remaining(self, task: &Task) -> Duration {
        self.time.saturating_sub(self.clock.now(task))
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

/// `struct rusage`. The host cannot tell the LibOS from the program, so all time is user time.
#[derive(FromZeros, Immutable, IntoBytes)]
#[repr(C)]
struct Usage {
    user_time: [u64; 2],
    system_time: [u64; 2],
    peak_kilobytes: usize,
    integral_sizes: [u64; 3],
    minor_faults: u64,
    other_counts: [u64; 9],
}

/// The processor time of the calling host thread.
pub fn host_thread_time() -> Duration {
    Duration::from_nanos(host::require(HostCall::CpuTime))
}

fn timeval(time: Duration) -> [u64; 2] {
    [time.as_secs(), time.subsec_micros().into()]
}

fn ticks(time: Duration) -> u64 {
    time.saturating_mul(TICKS_PER_SECOND).as_secs()
}

pub fn clock_gettime(task: &Task, id: i32, to: UserAddr) -> Result<()> {
    let now = Clock::from_id(task, id)?.now(task);
    task.memory().write_value(to, &Timespec::from(now))
}

pub fn clock_getres(task: &Task, id: i32, to: UserAddr) -> Result<()> {
    Clock::from_id(task, id)?;
    task.write_optional(to, &Timespec::from(Duration::from_nanos(1)))
}

pub fn gettimeofday(task: &Task, time: UserAddr, zone: UserAddr) -> Result<()> {
    const UTC: [i32; 2] = [0, 0];
    task.write_optional(time, &timeval(clock::realtime()))?;
    task.write_optional(zone, &UTC)
}

pub fn time(task: &Task, to: UserAddr) -> Result<u64> {
    let seconds = clock::realtime().as_secs();
    task.write_optional(to, &seconds)?;
    Ok(seconds)
}

pub fn times(task: &Task, to: UserAddr) -> Result<u64> {
    task.write_optional(to, &[ticks(Clock::Processor.now(task)), 0, 0, 0])?;
    Ok(ticks(clock::monotonic()))
}

pub fn getrusage(task: &Task, who: i32, to: UserAddr) -> Result<()> {
    let mut usage = Usage::new_zeroed();
    if who != RUSAGE_CHILDREN {
        ensure!(
            matches!(who.cast_unsigned(), RUSAGE_SELF | RUSAGE_THREAD),
            EINVAL,
            "bad target"
        );
        usage.user_time = timeval(Clock::Processor.now(task));
        usage.peak_kilobytes = memory::manager().usage().peak * (PAGE_SIZE / 1024);
        usage.minor_faults = PAGE_FAULTS.get();
    }
    task.memory().write_value(to, &usage)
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
    if signal::sleep(task, Some(deadline)) == Woken::ByDeadline {
        return Ok(());
    }
    task.write_optional(remainder, &Timespec::from(deadline.remaining(task)))?;
    Err(signal::INTERRUPTED)
}
