//! The calls on clocks, and sleeping.

use core::time::Duration;

use bellows_base::errno::{INTERRUPTED, Result};
use bellows_base::time::{Deadline, Timespec, Timeval, WallClock};
use bellows_base::user::UserAddr;
use bellows_base::wait::Woken;
use bellows_base::{ensure, error};
use bellows_rt::clock;
use bellows_task::time::{Clock, ResourceUsage, ticks};
use bellows_task::{Task, process};
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI, RUSAGE_CHILDREN, RUSAGE_SELF,
    RUSAGE_THREAD, TIMER_ABSTIME,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::args::Args;

pub fn clock_gettime(task: &Task, id: i32, to: UserAddr) -> Result<()> {
    let now = Clock::from_id(task, id)?.now(task.kernel);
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
    let own = Clock::Process(task.pid()).now(task.kernel);
    let children = process::children_usage(task).time;
    task.write_optional(to, &[ticks(own), 0, ticks(children), 0])?;
    Ok(ticks(clock::monotonic()))
}

pub fn getrusage(task: &Task, who: i32, to: UserAddr) -> Result<()> {
    let usage = match who.cast_unsigned() {
        RUSAGE_SELF => process::process_usage(task.kernel, task.pid()).unwrap_or_default(),
        RUSAGE_THREAD => task.thread.usage(),
        _ if who == RUSAGE_CHILDREN => process::children_usage(task),
        _ => return Err(error!(EINVAL, "bad target")),
    };
    task.memory()
        .write_value(to, &ResourceUsage::new(task.kernel, usage))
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
    sleep(
        task,
        Deadline {
            clock: if clock == Clock::Realtime {
                WallClock::Realtime
            } else {
                WallClock::Monotonic
            },
            time,
        },
        UserAddr(0),
    )
}

fn sleep(task: &Task, deadline: Deadline, remainder: UserAddr) -> Result<()> {
    if task.sleep(Some(deadline)) == Woken::ByDeadline {
        return Ok(());
    }
    task.write_optional(remainder, &Timespec::from(deadline.remaining()))?;
    Err(INTERRUPTED)
}

/// Refuses as Linux refuses a container.
pub fn set_clock<T: FromBytes + IntoBytes>(
    task: &Task,
    from: UserAddr,
    check: fn(T) -> Result<Duration>,
) -> Result<()> {
    task.read_optional(from)?.map(check).transpose()?;
    Err(error!(EPERM, "the clock is the host's"))
}
