//! Affinity and niceness. They are recorded and reported; the host does the scheduling.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_task::Task;
use bellows_task::machine::MAX_CPUS;
use bellows_task::process::affinity::CpuSet;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::process::{Thread, table};
use linux_raw_sys::general::{
    PRIO_PGRP, PRIO_PROCESS, PRIO_USER, SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO, SCHED_IDLE,
    SCHED_NORMAL, SCHED_RR,
};
use zerocopy::IntoBytes;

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
    table::named_thread(task, tid).map(|_| SCHED_NORMAL.into())
}

pub fn setscheduler(task: &Task, tid: u32, policy: u32, from: UserAddr) -> Result<()> {
    let priority: Option<u32> = task.read_optional(from)?;
    getscheduler(task, tid)?;
    let (least, most) = priorities(policy)?;
    ensure!(
        priority.is_some_and(|priority| (least..=most).contains(&priority.into())),
        EINVAL,
        "bad priority"
    );
    ensure!(
        policy == SCHED_NORMAL,
        EPERM,
        "the host does the scheduling"
    );
    Ok(())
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
    let is_root = task.thread.credentials().is_root();
    for thread in named_threads(task, kind, id)? {
        let old = &mut thread.attributes.lock().niceness;
        ensure!(is_root || niceness >= *old, EACCES, "only root may do that");
        *old = niceness.clamp(LEAST_NICE, MOST_NICE);
    }
    Ok(())
}
