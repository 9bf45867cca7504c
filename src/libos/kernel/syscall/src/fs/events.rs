//! Making files that have no name, and setting those that report events.

use alloc::sync::Arc;

use bellows_abi::file_call::Change;
use bellows_base::errno::{Error, Result};
use bellows_base::time::Timespec;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::channel::bits_if;
use bellows_fs::{Caller, Channel, OpenFile, anonymous, memory_file, pipe};
use bellows_pseudo::eventfd::EventFd;
use bellows_pseudo::pidfd::PidFd;
use bellows_pseudo::signalfd::SignalFd;
use bellows_pseudo::timerfd::TimerFd;
use bellows_rt::clock;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::time::Clock;
use bellows_task::{Task, process};
use linux_raw_sys::errno::ENAMETOOLONG;
use linux_raw_sys::general::{
    CAP_SYS_PTRACE, CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, EFD_SEMAPHORE, F_SEAL_SEAL,
    MFD_ALLOW_SEALING, MFD_CLOEXEC, O_CLOEXEC, O_DIRECT, O_NONBLOCK, O_RDWR, TFD_TIMER_ABSTIME,
    TFD_TIMER_CANCEL_ON_SET,
};

use super::{check_flags, descriptor, install_pair};
use crate::args::Args;

const COMMON_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;
const MAX_MEMFD_NAME_LEN: usize = 249;
pub const WRONG_KIND: Error = error!(EINVAL, "the descriptor is of another kind");

/// Gives `channel` a descriptor. Of `flags`, it takes `O_CLOEXEC` and `O_NONBLOCK`.
pub fn install(task: &Task, channel: impl Channel, label: &'static str, flags: u32) -> Result<u64> {
    let file = anonymous(
        task.kernel.vfs,
        Arc::new(channel),
        0o600,
        label,
        O_RDWR | flags & O_NONBLOCK,
    );
    task.files()
        .install(task, file, flags & O_CLOEXEC != 0)
        .map(descriptor)
}

/// Makes the caller the owner of a new file.
fn own(task: &Task, file: &OpenFile) -> Result<()> {
    let by = task.credentials();
    file.node
        .change(Change::Owner(Some(by.user), Some(by.group)))
}

pub fn pipe(task: &Task, to: UserAddr, flags: u32) -> Result<()> {
    check_flags(flags, COMMON_FLAGS | O_DIRECT)?;
    let ends = pipe::pair(task.kernel.vfs, flags & O_NONBLOCK);
    own(task, &ends[0])?;
    ends[1].set_flags(flags)?;
    install_pair(task, ends, flags & O_CLOEXEC != 0, to)
}

pub fn eventfd(task: &Task, count: u32, flags: u32) -> Result<u64> {
    check_flags(flags, COMMON_FLAGS | EFD_SEMAPHORE)?;
    install(task, EventFd::new(count, flags), "eventfd", flags)
}

pub fn signalfd(task: &Task, args: &Args, flags: u32) -> Result<u64> {
    ensure!(
        args.size(2) == size_of::<u64>(),
        EINVAL,
        "a signal mask has 8 bytes"
    );
    let (fd, mask) = (args.int(0), task.memory().read_value(args.addr(1))?);
    check_flags(flags, COMMON_FLAGS)?;
    if fd == -1 {
        let channel = SignalFd::new(task.kernel);
        channel.set_mask(mask);
        return install(task, channel, "signalfd", flags);
    }
    let file = task.files().get(fd)?;
    file.channel_as::<SignalFd>()
        .ok_or(WRONG_KIND)?
        .set_mask(mask);
    Ok(descriptor(fd))
}

pub fn pidfd_open(task: &Task, pid: i32, flags: u32) -> Result<u64> {
    check_flags(flags, O_NONBLOCK)?;
    ensure!(pid > 0, EINVAL, "not a process id");
    let pid = pid.cast_unsigned();
    ensure!(
        process::owner(task.kernel, pid).is_none_or(|owner| owner == pid),
        EINVAL,
        "the id names a thread"
    );
    let exit = process::exit_watch(task.kernel, pid).ok_or(error!(ESRCH, "no such process"))?;
    install(task, PidFd { pid, exit }, "pidfd", flags | O_CLOEXEC)
}

pub fn pidfd_getfd(task: &Task, args: &Args) -> Result<u64> {
    check_flags(args.uint(2), 0)?;
    let file = task.files().get(args.int(0))?;
    file.channel_as::<PidFd>()
        .ok_or(error!(EBADF, "the file is not a process"))?;
    let other = bellows_pseudo::pidfd::process_of(task.kernel, &file)?;
    ensure!(
        task.thread
            .credentials()
            .may_inspect(&process::credentials(&other)?, CAP_SYS_PTRACE),
        EPERM,
        "the process is another user's"
    );
    let files = process::describe(task.kernel, other.pid)
        .and_then(|it| it.files)
        .ok_or(NO_PROCESS)?;
    task.files()
        .install(task, files.get_any(args.int(1))?, true)
        .map(descriptor)
}

pub fn memfd_create(task: &Task, name: UserAddr, flags: u32) -> Result<u64> {
    check_flags(flags, MFD_CLOEXEC | MFD_ALLOW_SEALING)?;
    let name = task
        .memory()
        .read_c_string(name, MAX_MEMFD_NAME_LEN)
        .map_err(|error| match error.errno {
            ENAMETOOLONG => error!(EINVAL, "the name is over 249 bytes"),
            _ => error,
        })?;
    let file = memory_file(
        task.kernel.vfs,
        &name,
        bits_if(flags & MFD_ALLOW_SEALING == 0, F_SEAL_SEAL),
    )?;
    own(task, &file)?;
    task.files()
        .install(task, file, flags & MFD_CLOEXEC != 0)
        .map(descriptor)
}

pub fn timerfd_create(task: &Task, id: u32, flags: u32) -> Result<u64> {
    check_flags(flags, COMMON_FLAGS)?;
    let clock = match id {
        CLOCK_REALTIME => Clock::Realtime,
        CLOCK_MONOTONIC | CLOCK_BOOTTIME => Clock::Monotonic,
        _ => return Err(error!(EINVAL, "this clock has no timers")),
    };
    install(task, TimerFd::new(task.kernel, clock), "timerfd", flags)
}

/// A `struct itimerspec`.
fn setting(timer: &TimerFd) -> [Timespec; 2] {
    let (remaining, interval) = timer.get();
    [interval.into(), remaining.into()]
}

pub fn timerfd_gettime(task: &Task, fd: i32, to: UserAddr) -> Result<()> {
    let file = task.files().get(fd)?;
    task.memory()
        .write_value(to, &setting(file.channel_as().ok_or(WRONG_KIND)?))
}

pub fn timerfd_settime(task: &Task, args: &Args) -> Result<()> {
    let [interval, value]: [Timespec; 2] = task.memory().read_value(args.addr(2))?;
    let (flags, interval, value) = (args.uint(1), interval.duration()?, value.duration()?);
    // Nothing in the enclave sets a clock, so no timer is ever cancelled.
    check_flags(flags, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)?;
    let file = task.files().get(args.int(0))?;
    let timer = file.channel_as::<TimerFd>().ok_or(WRONG_KIND)?;
    let first = match (flags & TFD_TIMER_ABSTIME, timer.clock) {
        (0, Clock::Realtime) => clock::realtime().saturating_add(value),
        (0, _) => clock::monotonic().saturating_add(value),
        _ => value,
    };
    let old = setting(timer);
    timer.set((!value.is_zero()).then_some(first), interval);
    task.write_optional(args.addr(3), &old)
}
