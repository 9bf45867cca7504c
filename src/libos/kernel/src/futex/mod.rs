//! Futexes.

mod buckets;
mod robust;

use core::cmp::Ordering;

use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_OP_ADD, FUTEX_OP_ANDN,
    FUTEX_OP_CMP_EQ, FUTEX_OP_CMP_GE, FUTEX_OP_CMP_GT, FUTEX_OP_CMP_LE, FUTEX_OP_CMP_LT,
    FUTEX_OP_CMP_NE, FUTEX_OP_OPARG_SHIFT, FUTEX_OP_OR, FUTEX_OP_SET, FUTEX_OP_XOR,
    FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE,
    FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
};

pub use self::robust::{ROBUST_HEAD_SIZE, release_robust};
use crate::args::Args;
use crate::errno::{Error, Result, ensure, error};
use crate::mm::{FutexKey, UserAddr};
use crate::signal;
use crate::task::Task;
use crate::time::{Clock, Deadline, Timespec};
use crate::wait::Woken;

const UNSUPPORTED: Error = error!(ENOSYS, "this futex operation is not supported");
const CHANGED: Error = error!(EAGAIN, "the futex holds another value");

#[derive(Clone, Copy)]
struct Futex {
    address: UserAddr,
    key: FutexKey,
}

impl Futex {
    fn find(task: &Task, address: UserAddr, flags: u32) -> Result<Self> {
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
    fn while_holding<T>(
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

pub fn futex(task: &Task, args: &Args) -> Result<u64> {
    let flags = args.uint(1);
    let find = |index| Futex::find(task, args.addr(index), flags);
    let bitset = || {
        ensure!(args.uint(5) != 0, EINVAL, "the bitset is empty");
        Ok(args.uint(5))
    };
    let timeout = || {
        let given = task.read_optional(args.addr(3))?;
        given.map(Timespec::duration).transpose()
    };
    let wait_until = |clock| {
        let deadline = timeout()?.map(|time| Deadline { clock, time });
        wait(task, find(0)?, args.uint(2), bitset()?, deadline)
    };
    match flags & !FUTEX_PRIVATE_FLAG {
        FUTEX_WAIT => {
            let deadline = timeout()?.map(Deadline::after);
            wait(
                task,
                find(0)?,
                args.uint(2),
                FUTEX_BITSET_MATCH_ANY,
                deadline,
            )
        }
        FUTEX_WAIT_BITSET => wait_until(Clock::Monotonic),
        operation if operation == FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME => {
            wait_until(Clock::Realtime)
        }
        FUTEX_WAKE => Ok(wake(find(0)?, args.int(2), FUTEX_BITSET_MATCH_ANY)),
        FUTEX_WAKE_BITSET => Ok(wake(find(0)?, args.int(2), bitset()?)),
        operation @ (FUTEX_REQUEUE | FUTEX_CMP_REQUEUE) => {
            let (Ok(woken), Ok(moved)) = (args.int(2).try_into(), args.int(3).try_into()) else {
                return Err(error!(EINVAL, "negative count"));
            };
            let (from, to) = (find(0)?, find(4)?);
            let requeue =
                |check: &dyn Fn() -> _| buckets::requeue(from.key, to.key, (woken, moved), check);
            match operation {
                FUTEX_REQUEUE => requeue(&|| Some(Ok(()))).unwrap_or(Ok(0)),
                _ => from.while_holding(task, args.uint(5), requeue),
            }
        }
        FUTEX_WAKE_OP => {
            let (first, second) = (find(0)?, find(4)?);
            let wakes_second = operate(task, second.address, args.uint(5))?;
            let mut count = wake(first, args.int(2), FUTEX_BITSET_MATCH_ANY);
            if wakes_second {
                count += wake(second, args.int(3), FUTEX_BITSET_MATCH_ANY);
            }
            Ok(count)
        }
        _ => Err(UNSUPPORTED),
    }
}

/// Wakes a waiter on behalf of a thread that ends.
pub fn wake_one(task: &Task, address: UserAddr) {
    if let Ok(futex) = Futex::find(task, address, 0) {
        wake(futex, 1, FUTEX_BITSET_MATCH_ANY);
    }
}

/// As on Linux, a count below 1 wakes one.
fn wake(futex: Futex, count: i32, bitset: u32) -> u64 {
    buckets::wake(futex.key, count.max(1).unsigned_abs() as usize, bitset)
}

fn wait(
    task: &Task,
    futex: Futex,
    expected: u32,
    bitset: u32,
    deadline: Option<Deadline>,
) -> Result<u64> {
    let waiter = futex.while_holding(task, expected, |check| {
        buckets::enqueue(futex.key, bitset, check)
    })?;
    match task.wait_for(&[], deadline, || waiter.is_woken().then_some(())) {
        Ok(()) => Ok(0),
        Err(_) if !waiter.withdraw() => Ok(0),
        Err(Woken::ByDeadline) => Err(error!(ETIMEDOUT, "nobody woke the futex")),
        Err(Woken::BySignal) if deadline.is_some() => Err(signal::INTERRUPTED),
        Err(Woken::BySignal) => Err(signal::RESTART),
    }
}

/// Changes a word atomically, unless `change` declines, and returns what it held.
fn update(task: &Task, address: UserAddr, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
    let mut old = task.memory().read_value(address)?;
    while let Some(new) = change(old) {
        match task.memory().compare_exchange_u32(address, old, new)? {
            found if found == old => break,
            found => old = found,
        }
    }
    Ok(old)
}

/// Applies `FUTEX_WAKE_OP`'s encoded change, and says whether the old value passes its test.
fn operate(task: &Task, address: UserAddr, encoded: u32) -> Result<bool> {
    let signed_field = |shift: u32| (encoded << (20 - shift)).cast_signed() >> 20;
    let operand = match (encoded >> 28) & FUTEX_OP_OPARG_SHIFT {
        0 => signed_field(12).cast_unsigned(),
        _ => 1 << (signed_field(12) & 31),
    };
    let apply: fn(u32, u32) -> u32 = match (encoded >> 28) & !FUTEX_OP_OPARG_SHIFT {
        FUTEX_OP_SET => |_, operand| operand,
        FUTEX_OP_ADD => u32::wrapping_add,
        FUTEX_OP_OR => |old, operand| old | operand,
        FUTEX_OP_ANDN => |old, operand| old & !operand,
        FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(UNSUPPORTED),
    };
    let old = update(task, address, |old| Some(apply(old, operand)))?;
    let test = match (encoded >> 24) & 0xf {
        FUTEX_OP_CMP_EQ => Ordering::is_eq,
        FUTEX_OP_CMP_NE => Ordering::is_ne,
        FUTEX_OP_CMP_LT => Ordering::is_lt,
        FUTEX_OP_CMP_LE => Ordering::is_le,
        FUTEX_OP_CMP_GT => Ordering::is_gt,
        FUTEX_OP_CMP_GE => Ordering::is_ge,
        _ => return Err(UNSUPPORTED),
    };
    Ok(test(old.cast_signed().cmp(&signed_field(0))))
}
