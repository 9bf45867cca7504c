//! Locking memory. A page in use is never trimmed, and never leaves the EPC in the clear, so locking
//! commits pages and keeps `madvise` from discarding them.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::PageRange;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::channel::bits_if;
use bellows_mm::Advice;
use bellows_task::Task;
use bellows_task::process::limits::UNLIMITED;
use linux_raw_sys::general::{
    CAP_IPC_LOCK, MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT, RLIMIT_MEMLOCK,
};

use crate::args::Args;
use crate::fs::check_flags;

fn range_of(args: &Args) -> Result<PageRange> {
    PageRange::covering(args.size(0), args.size(1)).ok_or(error!(EINVAL, "the range wraps around"))
}

/// Checks `RLIMIT_MEMLOCK`, for `more` bytes beyond those that are locked.
pub fn check_limit(task: &Task, more: usize) -> Result<()> {
    let limit = task.process.limits.soft(RLIMIT_MEMLOCK);
    if limit != UNLIMITED && !task.has(CAP_IPC_LOCK) {
        ensure!(limit > 0, EPERM, "RLIMIT_MEMLOCK is 0");
        let locked = task.memory().locked_len(task.memory().span());
        ensure!(
            locked.saturating_add(more) as u64 <= limit,
            ENOMEM,
            "RLIMIT_MEMLOCK is reached"
        );
    }
    Ok(())
}

pub fn mlock(task: &Task, args: &Args, flags: u32) -> Result<()> {
    check_flags(flags, MLOCK_ONFAULT)?;
    let (memory, range) = (task.memory(), range_of(args)?);
    check_limit(task, range.len() - memory.locked_len(range))?;
    memory.check_mapped(range)?;
    memory.advise(range, Advice::SetLocked(true))?;
    if flags == MLOCK_ONFAULT {
        Ok(())
    } else {
        memory.populate(range)
    }
}

pub fn munlock(task: &Task, args: &Args) -> Result<()> {
    task.memory()
        .advise(range_of(args)?, Advice::SetLocked(false))
}

pub fn mlockall(task: &Task, flags: u32) -> Result<()> {
    check_flags(flags, MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)?;
    ensure!(flags & !MCL_ONFAULT != 0, EINVAL, "nothing is to be locked");
    let mappings = if flags & MCL_CURRENT == 0 {
        Vec::new()
    } else {
        task.memory().mappings()
    };
    check_limit(
        task,
        mappings
            .iter()
            .filter(|it| !it.is_locked)
            .map(|it| it.range.len())
            .sum(),
    )?;
    task.process
        .locks_future
        .store(bits_if(flags & MCL_FUTURE != 0, flags), Relaxed);
    mappings
        .iter()
        .for_each(|it| lock_new(task, it.range, flags));
    Ok(())
}

pub fn munlockall(task: &Task) -> Result<()> {
    task.process.locks_future.store(0, Relaxed);
    // Another thread may unmap it meanwhile.
    task.memory()
        .mappings()
        .iter()
        .for_each(|it| _ = task.memory().advise(it.range, Advice::SetLocked(false)));
    Ok(())
}

/// Locks a mapping under the flags of `mlockall`. As on Linux, a page that cannot be had is no error.
pub fn lock_new(task: &Task, range: PageRange, flags: u32) {
    _ = task.memory().advise(range, Advice::SetLocked(true));
    if flags & MCL_ONFAULT == 0 {
        _ = task.memory().populate(range);
    }
}
