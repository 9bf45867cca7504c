//! Futexes.

pub mod buckets;
pub mod pi;
mod robust;

use alloc::vec::Vec;

use bellows_base::errno::{Error, INTERRUPTED, RESTART, Result};
use bellows_base::time::Deadline;
use bellows_base::user::UserAddr;
use bellows_base::wait::{WaiterExt, Woken};
use bellows_base::{ensure, error};
use bellows_mm::FutexKey;
use linux_raw_sys::general::{FUTEX_BITSET_MATCH_ANY, FUTEX_PRIVATE_FLAG};

pub use self::robust::{ROBUST_HEAD_SIZE, release_robust};
use crate::{Kernel, Task};

const CHANGED: Error = error!(EAGAIN, "the futex holds another value");

#[derive(Clone, Copy)]
pub struct Futex {
    pub address: UserAddr,
    pub key: FutexKey,
}

impl Futex {
    pub fn find(task: &Task, address: UserAddr, flags: u32) -> Result<Self> {
        ensure!(
            address.0.is_multiple_of(size_of::<u32>()),
            EINVAL,
            "the futex is misaligned"
        );
        let key = match flags & FUTEX_PRIVATE_FLAG {
            0 => task.memory().futex_key(address)?,
            _ => task.memory().private_futex_key(address),
        };
        Ok(Self { address, key })
    }

    /// Repeats `attempt` until it could read the word. It gets a check to make under its locks,
    /// which gives `None` where it would have to fault.
    pub fn while_holding<T>(
        self,
        task: &Task,
        expected: u32,
        attempt: impl Fn(&dyn Fn() -> Option<Result<()>>) -> Option<Result<T>>,
    ) -> Result<T> {
        let compare = |value| (value == expected).then_some(()).ok_or(CHANGED);
        loop {
            if let Some(result) = attempt(&|| task.memory().try_read_u32(self.address).map(compare))
            {
                return result;
            }
            compare(task.memory().read_value(self.address)?)?;
        }
    }
}

/// Wakes a waiter on behalf of a thread that ends.
pub fn wake_one(task: &Task, address: UserAddr) {
    if let Ok(futex) = Futex::find(task, address, 0) {
        wake(task.kernel, futex, 1, FUTEX_BITSET_MATCH_ANY);
    }
}

/// As on Linux, a count below 1 wakes one.
pub fn wake(kernel: &Kernel, futex: Futex, count: i32, bitset: u32) -> u64 {
    kernel
        .futexes
        .wake(futex.key, count.max(1).unsigned_abs() as usize, bitset)
}

pub fn wait(
    task: &Task,
    futex: Futex,
    expected: u32,
    bitset: u32,
    deadline: Option<Deadline>,
) -> Result<u64> {
    let waiter = futex.while_holding(task, expected, |check| {
        task.kernel
            .futexes
            .enqueue(task.turn.waker(), futex.key, bitset, check)
    })?;
    match task.wait_for(&[], deadline, || waiter.is_woken().then_some(())) {
        Ok(()) => Ok(0),
        Err(_) if !task.kernel.futexes.withdraw(&waiter) => Ok(0),
        Err(Woken::ByDeadline) => Err(error!(ETIMEDOUT, "nobody woke the futex")),
        Err(Woken::BySignal) if deadline.is_some() => Err(INTERRUPTED),
        Err(Woken::BySignal) => Err(RESTART),
    }
}

/// Changes a word atomically, unless `change` declines, and returns what it held.
pub fn update(task: &Task, address: UserAddr, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
    let mut old = task.memory().read_value(address)?;
    while let Some(new) = change(old) {
        match task.memory().compare_exchange_u32(address, old, new)? {
            found if found == old => break,
            found => old = found,
        }
    }
    Ok(old)
}

/// Waits on several futexes, each with the value that it must hold. Returns the index of one that was woken.
pub fn wait_for_any(
    task: &Task,
    futexes: &[(Futex, u32)],
    deadline: Option<Deadline>,
) -> Result<usize> {
    let (buckets, mut waiters) = (&task.kernel.futexes, Vec::new());
    let enqueued = futexes.iter().try_for_each(|&(futex, expected)| {
        let waiter = futex.while_holding(task, expected, |check| {
            buckets.enqueue(task.turn.waker(), futex.key, FUTEX_BITSET_MATCH_ANY, check)
        });
        waiter.map(|waiter| waiters.push(waiter))
    });
    let waited = enqueued.map(|()| {
        task.wait_for(&[], deadline, || {
            waiters.iter().any(|it| it.is_woken()).then_some(())
        })
    });
    let woken: Vec<_> = waiters
        .iter()
        .map(|waiter| !buckets.withdraw(waiter))
        .collect();
    woken.iter().position(|&it| it).ok_or(match waited {
        Err(error) => error,
        Ok(Err(Woken::ByDeadline)) => error!(ETIMEDOUT, "nobody woke a futex"),
        Ok(_) => RESTART,
    })
}
