//! Futexes whose word names their owner. The host schedules, so no priority is inherited.

use core::time::Duration;

use bellows_base::errno::{RESTART_ALWAYS, Result};
use bellows_base::time::Deadline;
use bellows_base::{ensure, error};
use linux_raw_sys::errno::{EAGAIN, EINTR, ETIMEDOUT};
use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS,
};

use super::{update, wait, wake};
use crate::futex::Futex;
use crate::{Task, process};
/// How often a waiter looks whether the owner has ended without a robust list.
const OWNER_CHECK: Duration = Duration::from_millis(100);

/// Takes the lock. With `waits` false it only tries.
pub fn lock(task: &Task, futex: Futex, waits: bool, deadline: Option<Deadline>) -> Result<u64> {
    // Not 0 once it has waited.
    let mut waiters = 0;
    loop {
        let old = task.memory().read_value::<u32>(futex.address)?;
        let owner = old & FUTEX_TID_MASK;
        ensure!(owner != task.tid, EDEADLK, "the caller holds the lock");
        let is_abandoned = owner != 0 && process::owner(task.kernel, owner).is_none();
        let new = match (owner, is_abandoned) {
            (0, _) => old | task.tid,
            (_, true) if waiters != 0 => FUTEX_WAITERS | FUTEX_OWNER_DIED | task.tid,
            (_, true) if task.memory().read_value::<u32>(futex.address)? != old => continue,
            (_, true) => return Err(error!(ESRCH, "the lock's owner does not exist")),
            _ if waits => old | FUTEX_WAITERS,
            _ => return Err(error!(EAGAIN, "the lock is held")),
        };
        if task
            .memory()
            .compare_exchange_u32(futex.address, old, new)?
            != old
        {
            continue;
        }
        if new & FUTEX_TID_MASK == task.tid {
            return Ok(0);
        }
        let left = deadline.map_or(Duration::MAX, Deadline::remaining);
        ensure!(!left.is_zero(), ETIMEDOUT, "the lock is still held");
        waiters = FUTEX_WAITERS;
        let until = Deadline::after(left.min(OWNER_CHECK));
        match wait(task, futex, new, FUTEX_BITSET_MATCH_ANY, Some(until)) {
            Err(error) if error.errno == EINTR => return Err(RESTART_ALWAYS),
            Err(error) if !matches!(error.errno, EAGAIN | ETIMEDOUT) => return Err(error),
            _ => {}
        }
    }
}

pub fn unlock(task: &Task, futex: Futex) -> Result<u64> {
    let is_own = |word: u32| word & FUTEX_TID_MASK == task.tid;
    let old = update(task, futex.address, |word| is_own(word).then_some(0))?;
    ensure!(is_own(old), EPERM, "the caller does not hold the lock");
    // All, since one that is woken and then killed would leave the others asleep.
    wake(task.kernel, futex, i32::MAX, FUTEX_BITSET_MATCH_ANY);
    Ok(0)
}
