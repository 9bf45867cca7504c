//! A process's interval timers and POSIX timers.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_base::errno::Result;
use bellows_base::time::{Timespec, Timeval};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_task::signal::{Event, Signal, Target};
use bellows_task::time::Clock;
use bellows_task::timer::Timer;
use bellows_task::timer::process::NO_TIMER;
use bellows_task::{Task, process, signal};
use linux_raw_sys::general::{
    ITIMER_PROF, ITIMER_REAL, ITIMER_VIRTUAL, SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD,
    SIGEV_THREAD_ID, TIMER_ABSTIME,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::args::Args;

const MAX_POSIX_TIMERS: usize = signal::MAX_QUEUED;
/// `struct sigevent`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Notification {
    pub value: u64,
    pub signal: u32,
    pub kind: u32,
    tid: u32,
    padding: [u32; 11],
}

fn with_interval_timer<T>(task: &Task, which: u32, work: impl FnOnce(&Timer) -> T) -> Result<T> {
    let (clock, signal) = match which {
        ITIMER_REAL => (Clock::Monotonic, Signal::ALRM),
        ITIMER_VIRTUAL => (Clock::Process(task.pid()), Signal::VTALRM),
        ITIMER_PROF => (Clock::Process(task.pid()), Signal::PROF),
        _ => return Err(NO_TIMER),
    };
    let mut timers = task.process.timers.lock();
    let timer = timers.interval[which as usize].get_or_insert_with(|| {
        let process = Arc::downgrade(&task.process);
        Timer::new(task.kernel, clock, move |_| {
            if let Some(process) = process.upgrade() {
                signal::notify(&process, Event::from_kernel(signal));
            }
        })
    });
    Ok(work(timer))
}

/// Sets a timer to expire `value` after `origin`, or disarms it if that is zero. Settings are in
/// the order of `struct itimerspec`, and the old one is returned.
fn rearm(timer: &Timer, origin: Duration, [interval, value]: [Duration; 2]) -> [Duration; 2] {
    let old = setting(timer);
    if value.is_zero() {
        timer.set(None, Duration::ZERO);
    } else {
        timer.set(Some(origin.saturating_add(value)), interval);
    }
    old
}

fn setting(timer: &Timer) -> [Duration; 2] {
    let (remaining, interval) = timer.get();
    [interval, remaining]
}

fn set_interval_timer(task: &Task, which: u32, new: [Duration; 2]) -> Result<[Duration; 2]> {
    with_interval_timer(task, which, |timer| {
        rearm(timer, timer.clock().now(task.kernel), new)
    })
}

pub fn alarm(task: &Task, seconds: u32) -> Result<u64> {
    let new = [Duration::ZERO, Duration::from_secs(seconds.into())];
    let [_, left] = set_interval_timer(task, ITIMER_REAL, new)?;
    let rounded = left.saturating_add(Duration::from_millis(500)).as_secs();
    Ok(rounded.max((!left.is_zero()).into()))
}

pub fn getitimer(task: &Task, which: u32, to: UserAddr) -> Result<()> {
    let now = with_interval_timer(task, which, setting)?;
    task.memory().write_value(to, &now.map(Timeval::from))
}

pub fn setitimer(task: &Task, args: &Args) -> Result<()> {
    let [interval, value]: [Timeval; 2] = task.read_optional(args.addr(1))?.unwrap_or_default();
    let new = [interval.duration()?, value.duration()?];
    let old = set_interval_timer(task, args.uint(0), new)?;
    task.write_optional(args.addr(2), &old.map(Timeval::from))
}

/// Whom a timer signals and with what, unless it is silent.
fn recipient(task: &Task, asked: &Notification) -> Result<Option<(Target, Signal)>> {
    let target = match asked.kind {
        SIGEV_NONE => return Ok(None),
        SIGEV_SIGNAL | SIGEV_THREAD => Target::Process,
        SIGEV_THREAD_ID if process::owner(task.kernel, asked.tid) == Some(task.pid()) => {
            Target::Thread(asked.tid)
        }
        _ => return Err(error!(EINVAL, "bad kind of notification, or bad thread")),
    };
    Ok(Some((target, Signal::new(asked.signal)?)))
}

pub fn create(task: &Task, args: &Args) -> Result<()> {
    let asked: Option<Notification> = task.read_optional(args.addr(1))?;
    let clock = Clock::for_timer(task, args.int(0))?;
    let recipient = match &asked {
        Some(asked) => recipient(task, asked)?,
        None => Some((Target::Process, Signal::ALRM)),
    };
    let mut timers = task.process.timers.lock();
    ensure!(
        timers.posix.len() < MAX_POSIX_TIMERS,
        EAGAIN,
        "too many timers"
    );
    let id = loop {
        let id = timers.next_id;
        timers.next_id = (id + 1) & i32::MAX.cast_unsigned();
        if !timers.posix.contains_key(&id) {
            break id;
        }
    };
    let value = asked.map_or(id.into(), |asked| asked.value);
    let process = Arc::downgrade(&task.process);
    let timer = Timer::new(task.kernel, clock, move |expirations| {
        if let Some(((target, signal), process)) = recipient.zip(process.upgrade()) {
            let event = Event::from_timer(signal, id, expirations - 1, value);
            // The thread may be gone.
            _ = signal::send(&process, target, event);
        }
    });
    timers.posix.insert(id, timer);
    task.process.signals.reset_overrun(id);
    drop(timers);
    let told = task.memory().write_value(args.addr(2), &id);
    told.inspect_err(|_| _ = delete(task, id))
}

pub fn settime(task: &Task, args: &Args) -> Result<()> {
    let new: Option<[Timespec; 2]> = task.read_optional(args.addr(2))?;
    let [interval, value] = new.ok_or(error!(EINVAL, "no setting"))?;
    let new = [interval.duration()?, value.duration()?];
    let timers = task.process.timers.lock();
    let timer = timers.posix(args.uint(0))?;
    let origin = match args.uint(1) & TIMER_ABSTIME {
        0 => timer.clock().now(task.kernel),
        _ => Duration::ZERO,
    };
    task.process.signals.reset_overrun(args.uint(0));
    let old = rearm(timer, origin, new);
    drop(timers);
    task.write_optional(args.addr(3), &old.map(Timespec::from))
}

pub fn gettime(task: &Task, id: u32, to: UserAddr) -> Result<()> {
    let now = setting(task.process.timers.lock().posix(id)?);
    task.memory().write_value(to, &now.map(Timespec::from))
}

pub fn overrun(task: &Task, id: u32) -> Result<u64> {
    let count = task.process.signals.overrun(id);
    count.map(u64::from).ok_or(NO_TIMER)
}

pub fn delete(task: &Task, id: u32) -> Result<()> {
    let mut timers = task.process.timers.lock();
    task.process.signals.forget_timer(id);
    timers.posix.remove(&id).map(drop).ok_or(NO_TIMER)
}
