//! Affinity, policies and priorities. They are recorded and reported; the host does the scheduling.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::time::Timespec;
use bellows_base::user::{UserAddr, low_half};
use bellows_base::{ensure, error, unsupported};
use bellows_fs::attributes::saturated;
use bellows_fs::channel::bits_if;
use bellows_task::Task;
use bellows_task::machine::MAX_CPUS;
use bellows_task::process::affinity::CpuSet;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::process::{Thread, table};
use linux_raw_sys::general::{
    CAP_SYS_NICE, PRIO_PGRP, PRIO_PROCESS, PRIO_USER, RLIMIT_NICE, SCHED_BATCH, SCHED_DEADLINE,
    SCHED_FIFO, SCHED_FLAG_RESET_ON_FORK, SCHED_IDLE, SCHED_NORMAL, SCHED_RESET_ON_FORK, SCHED_RR,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::args::{Args, read_extensible};

const LEAST_NICE: i32 = -20;
const MOST_NICE: i32 = 19;

pub fn getaffinity(task: &Task, tid: u32, room: u32, to: UserAddr) -> Result<u64> {
    let len = task.kernel.cpus.div_ceil(64) * 8;
    ensure!(
        room as usize >= len && room.is_multiple_of(8),
        EINVAL,
        "bad size of mask"
    );
    let set = table::named_thread(task, tid)?.attributes.lock().affinity;
    task.memory().write(to, &set.0[..len])?;
    Ok(len as u64)
}

pub fn setaffinity(task: &Task, tid: u32, len: u32, from: UserAddr) -> Result<()> {
    let mut set = CpuSet([0; MAX_CPUS / 8]);
    let len = set.0.len().min(len as usize);
    task.memory().read(from, &mut set.0[..len])?;
    let thread = table::named_thread(task, tid)?;
    check_own(task, &thread)?;
    for (asked, present) in set.0.iter_mut().zip(CpuSet::all(task.kernel.cpus).0) {
        *asked &= present;
    }
    ensure!(set.first().is_some(), EINVAL, "the mask has no processor");
    thread.attributes.lock().affinity = set;
    Ok(())
}

/// The enclave cannot see where it runs, so a thread is on the first processor that it may use.
pub fn getcpu(task: &Task, processor: UserAddr, node: UserAddr) -> Result<()> {
    let first = task.thread.attributes.lock().affinity.first();
    task.write_optional(processor, &first.unwrap_or(0))?;
    task.write_optional(node, &0_u32)
}

pub fn getscheduler(task: &Task, tid: u32) -> Result<u64> {
    ensure!(tid.cast_signed() >= 0, EINVAL, "negative id");
    table::named_thread(task, tid).map(|it| it.attributes.lock().policy.into())
}

fn check_own(task: &Task, thread: &Thread) -> Result<()> {
    ensure!(
        task.thread
            .credentials()
            .may_schedule(&thread.credentials()),
        EPERM,
        "the thread is another user's"
    );
    Ok(())
}

/// With no policy, the thread keeps its own.
pub fn setscheduler(task: &Task, tid: u32, policy: Option<u32>, from: UserAddr) -> Result<()> {
    let priority: u32 = task
        .read_optional(from)?
        .ok_or(error!(EINVAL, "no parameters"))?;
    let old = low_half(getscheduler(task, tid)?);
    set_policy(task, tid, policy.unwrap_or(old), priority)
}

fn set_policy(task: &Task, tid: u32, policy: u32, priority: u32) -> Result<()> {
    let (thread, kind) = (
        table::named_thread(task, tid)?,
        policy & !SCHED_RESET_ON_FORK,
    );
    let (least, most) = priorities(kind)?;
    ensure!(
        (least..=most).contains(&priority.into()),
        EINVAL,
        "bad priority"
    );
    check_own(task, &thread)?;
    if !matches!(kind, SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE) {
        return Err(unsupported!(EPERM, "real-time policy"));
    }
    thread.attributes.lock().policy = policy;
    Ok(())
}

/// `struct sched_attr`.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Scheduling {
    len: u32,
    policy: u32,
    flags: u64,
    niceness: i32,
    priority: u32,
    deadline: [u64; 3],
}

pub fn getattr(task: &Task, args: &Args) -> Result<()> {
    let is_valid = !args.addr(1).is_null()
        && (size_of::<Scheduling>()..=PAGE_SIZE).contains(&(args.uint(2) as usize))
        && args.uint(3) == 0;
    ensure!(is_valid, EINVAL, "a bad buffer, or flags");
    let policy = low_half(getscheduler(task, args.uint(0))?);
    let niceness = table::named_thread(task, args.uint(0))?
        .attributes
        .lock()
        .niceness;
    let flags = (policy & SCHED_RESET_ON_FORK != 0).into();
    let len = saturated(size_of::<Scheduling>() as u64);
    task.memory().write_value(
        args.addr(1),
        &Scheduling {
            len,
            policy: policy & !SCHED_RESET_ON_FORK,
            flags,
            niceness,
            ..Scheduling::default()
        },
    )
}

pub fn setattr(task: &Task, tid: u32, from: UserAddr, flags: u32) -> Result<()> {
    ensure!(
        !from.is_null() && flags == 0 && tid.cast_signed() >= 0,
        EINVAL,
        "no attributes, flags, or a negative id"
    );
    let len = (task.memory().read_value::<u32>(from)? as usize).max(size_of::<Scheduling>());
    let new: Scheduling = read_extensible(task, from, len, 0)?;
    crate::fs::check_flags(saturated(new.flags), SCHED_FLAG_RESET_ON_FORK)?;
    set_policy(
        task,
        tid,
        new.policy | bits_if(new.flags != 0, SCHED_RESET_ON_FORK),
        new.priority,
    )?;
    setpriority(task, PRIO_PROCESS, tid, new.niceness)
}

/// No thread has a fixed slice.
pub fn rr_get_interval(task: &Task, tid: u32, to: UserAddr) -> Result<()> {
    getscheduler(task, tid)?;
    task.memory()
        .write_value(to, &Timespec::from(Duration::ZERO))
}

/// The kinds of id are those of `getpriority`, counted from 1.
pub fn get_io_priority(task: &Task, kind: u32, id: u32) -> Result<u64> {
    let threads = named_threads(task, kind.wrapping_sub(1), id)?;
    Ok(threads
        .iter()
        .map(|it| it.attributes.lock().io_priority)
        .min()
        .unwrap_or(0)
        .into())
}

pub fn set_io_priority(task: &Task, kind: u32, id: u32, priority: u32) -> Result<()> {
    match (priority >> 13, priority & 0x1fff) {
        (0, 0) | (2, 0..8) | (3, _) => {}
        (1, 0..8) => return Err(unsupported!(EPERM, "real-time class")),
        _ => return Err(error!(EINVAL, "no such class or level")),
    }
    named_threads(task, kind.wrapping_sub(1), id)?
        .iter()
        .try_for_each(|thread| {
            check_own(task, thread).map(|()| thread.attributes.lock().io_priority = priority)
        })
}

pub fn getparam(task: &Task, tid: u32, to: UserAddr) -> Result<()> {
    ensure!(!to.is_null(), EINVAL, "no room for the parameters");
    getscheduler(task, tid)?;
    task.memory().write(to, 0_u32.as_bytes())
}

/// The lowest and highest of a policy.
pub fn priorities(policy: u32) -> Result<(u64, u64)> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok((1, 99)),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok((0, 0)),
        _ => Err(error!(EINVAL, "no such policy")),
    }
}

fn named_threads(task: &Task, kind: u32, id: u32) -> Result<Vec<Arc<Thread>>> {
    let or_own = |own| if id == 0 { own } else { id };
    let mut table = task.kernel.processes.lock();
    let threads: Vec<_> = match kind {
        PRIO_PROCESS => vec![table.thread(or_own(task.tid))?.clone()],
        PRIO_PGRP => {
            let group = or_own(table.entry(task.pid()).group);
            let threads = table.members(group).flat_map(|it| it.threads.values());
            threads.cloned().collect()
        }
        PRIO_USER => {
            let user = or_own(task.thread.credentials().real_user());
            let threads = table.all().flat_map(|it| it.threads.values());
            let owned = threads.filter(|thread| thread.credentials().real_user() == user);
            owned.cloned().collect()
        }
        _ => return Err(error!(EINVAL, "unknown kind of id")),
    };
    (!threads.is_empty()).then_some(threads).ok_or(NO_PROCESS)
}

/// The system call counts down from 40, so that no result looks like an error.
pub fn getpriority(task: &Task, kind: u32, id: u32) -> Result<u64> {
    let threads = named_threads(task, kind, id)?;
    let values = threads.iter().map(|it| it.attributes.lock().niceness);
    Ok(values
        .fold(MOST_NICE, i32::min)
        .abs_diff(MOST_NICE + 1)
        .into())
}

pub fn setpriority(task: &Task, kind: u32, id: u32, niceness: i32) -> Result<()> {
    let niceness = niceness.clamp(LEAST_NICE, MOST_NICE);
    let is_root = task.has(CAP_SYS_NICE)
        || u64::from(niceness.abs_diff(MOST_NICE + 1)) <= task.process.limits.soft(RLIMIT_NICE);
    for thread in named_threads(task, kind, id)? {
        check_own(task, &thread)?;
        let old = &mut thread.attributes.lock().niceness;
        ensure!(is_root || niceness >= *old, EACCES, "only root may do that");
        *old = niceness;
    }
    Ok(())
}
