//! The calls on epoll sets.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_abi::page::Perms;
use bellows_base::errno::Result;
use bellows_base::time::{Deadline, Timespec};
use bellows_base::{ensure, error};
use bellows_fs::epoll::{Epoll, Event};
use bellows_task::Task;
use linux_raw_sys::general::{
    EPOLL_CLOEXEC, EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLERR, EPOLLET, EPOLLEXCLUSIVE,
    EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLWAKEUP,
};
use zerocopy::IntoBytes;

use super::check_flags;
use super::events::{WRONG_KIND, install};
use super::poll::{milliseconds, until_ready};
use crate::args::Args;
use crate::buffers::BAD_BUFFER;

const WITH_EXCLUSIVE: u32 =
    EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET;

pub fn create(task: &Task, size: i32) -> Result<u64> {
    ensure!(size > 0, EINVAL, "the size is not positive");
    create1(task, 0)
}

pub fn create1(task: &Task, flags: u32) -> Result<u64> {
    check_flags(flags, EPOLL_CLOEXEC)?;
    install(task, Epoll::new(task.kernel.vfs), "eventpoll", flags)
}

pub fn control(task: &Task, args: &Args) -> Result<()> {
    let (operation, fd) = (args.uint(1), args.int(2));
    let interest = match operation {
        EPOLL_CTL_DEL => Event { events: 0, data: 0 },
        _ => task.memory().read_value(args.addr(3))?,
    };
    let (set, file) = (task.files().get(args.int(0))?, task.files().get(fd)?);
    ensure!(file.queue().is_some(), EPERM, "the file is always ready");
    ensure!(
        !Arc::ptr_eq(&set, &file),
        EINVAL,
        "a set cannot watch itself"
    );
    let set = set.channel_as::<Epoll>().ok_or(WRONG_KIND)?;
    if interest.events & EPOLLEXCLUSIVE != 0 {
        check_flags(interest.events, WITH_EXCLUSIVE)?;
        ensure!(
            operation == EPOLL_CTL_ADD && file.channel_as::<Epoll>().is_none(),
            EINVAL,
            "this item cannot be exclusive"
        );
    }
    match operation {
        EPOLL_CTL_ADD => set.add(fd, &file, interest),
        EPOLL_CTL_MOD => set.modify(fd, &file, interest),
        EPOLL_CTL_DEL => set.remove(fd, &file),
        _ => Err(error!(EINVAL, "an unknown operation")),
    }
}

pub fn wait(task: &Task, args: &Args) -> Result<u64> {
    wait_for_events(task, args, milliseconds(args.int(3)))
}

pub fn pwait(task: &Task, args: &Args) -> Result<u64> {
    task.with_signal_mask(args.addr(4), args.size(5), || wait(task, args))
}

pub fn pwait2(task: &Task, args: &Args) -> Result<u64> {
    let timeout = task.read_optional::<Timespec>(args.addr(3))?;
    let timeout = timeout.map(Timespec::duration).transpose()?;
    task.with_signal_mask(args.addr(4), args.size(5), || {
        wait_for_events(task, args, timeout)
    })
}

fn wait_for_events(task: &Task, args: &Args, timeout: Option<Duration>) -> Result<u64> {
    const EVENT_LEN: usize = size_of::<Event>();
    let (into, room) = (args.addr(1), (args.uint(2) as usize) * EVENT_LEN);
    ensure!(
        room > 0 && i32::try_from(room).is_ok(),
        EINVAL,
        "the number of events is out of range"
    );
    let file = task.files().get(args.int(0))?;
    let set = file.channel_as::<Epoll>().ok_or(WRONG_KIND)?;
    // An edge is reported only once, so no more are taken than can be delivered.
    let most = task.memory().accessible(into, room, Perms::WRITE) / EVENT_LEN;
    if most == 0 {
        return Err(BAD_BUFFER);
    }
    let collect = || Some(set.collect(task, most)).filter(|events| !events.is_empty());
    let events = until_ready(
        task,
        &[set.arrivals()],
        timeout.map(Deadline::after),
        collect,
    )?
    .unwrap_or_default();
    task.memory().write(into, events.as_bytes())?;
    Ok(events.len() as u64)
}
