//! `futex`.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;

use bellows_base::errno::{Error, Result};
use bellows_base::time::{Deadline, Timespec, WallClock};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_task::Task;
use bellows_task::futex::{Futex, pi, update, wait, wake};
use linux_raw_sys::general::{
    CLOCK_MONOTONIC, CLOCK_REALTIME, FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME,
    FUTEX_CMP_REQUEUE, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_OP_ADD, FUTEX_OP_ANDN, FUTEX_OP_CMP_EQ,
    FUTEX_OP_CMP_GE, FUTEX_OP_CMP_GT, FUTEX_OP_CMP_LE, FUTEX_OP_CMP_LT, FUTEX_OP_CMP_NE,
    FUTEX_OP_OPARG_SHIFT, FUTEX_OP_OR, FUTEX_OP_SET, FUTEX_OP_XOR, FUTEX_PRIVATE_FLAG,
    FUTEX_REQUEUE, FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI, FUTEX_WAIT, FUTEX_WAIT_BITSET,
    FUTEX_WAITV_MAX, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP, FUTEX2_SIZE_U32,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::args::Args;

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
    let lock_until = |clock| {
        pi::lock(
            task,
            find(0)?,
            true,
            timeout()?.map(|time| Deadline { clock, time }),
        )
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
        FUTEX_WAIT_BITSET => wait_until(WallClock::Monotonic),
        operation if operation == FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME => {
            wait_until(WallClock::Realtime)
        }
        FUTEX_LOCK_PI => lock_until(WallClock::Realtime),
        FUTEX_LOCK_PI2 => lock_until(WallClock::Monotonic),
        operation if operation == FUTEX_LOCK_PI2 | FUTEX_CLOCK_REALTIME => {
            lock_until(WallClock::Realtime)
        }
        FUTEX_TRYLOCK_PI => pi::lock(task, find(0)?, false, None),
        FUTEX_UNLOCK_PI => pi::unlock(task, find(0)?),
        FUTEX_WAKE => Ok(wake(
            task.kernel,
            find(0)?,
            args.int(2),
            FUTEX_BITSET_MATCH_ANY,
        )),
        FUTEX_WAKE_BITSET => Ok(wake(task.kernel, find(0)?, args.int(2), bitset()?)),
        operation @ (FUTEX_REQUEUE | FUTEX_CMP_REQUEUE) => {
            let (Ok(woken), Ok(moved)) = (args.int(2).try_into(), args.int(3).try_into()) else {
                return Err(error!(EINVAL, "negative count"));
            };
            let (from, to) = (find(0)?, find(4)?);
            let requeue = |check: &dyn Fn() -> _| {
                task.kernel
                    .futexes
                    .requeue(from.key, to.key, (woken, moved), check)
            };
            match operation {
                FUTEX_REQUEUE => requeue(&|| Some(Ok(()))).unwrap_or(Ok(0)),
                _ => from.while_holding(task, args.uint(5), requeue),
            }
        }
        FUTEX_WAKE_OP => {
            let (first, second) = (find(0)?, find(4)?);
            let wakes_second = operate(task, second.address, args.uint(5))?;
            let mut count = wake(task.kernel, first, args.int(2), FUTEX_BITSET_MATCH_ANY);
            if wakes_second {
                count += wake(task.kernel, second, args.int(3), FUTEX_BITSET_MATCH_ANY);
            }
            Ok(count)
        }
        _ => Err(UNSUPPORTED),
    }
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

const UNSUPPORTED: Error = unsupported!(ENOSYS, "operation");

/// `struct futex_waitv`.
#[derive(Clone, Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Awaited {
    expected: u64,
    address: usize,
    flags: u32,
    reserved: u32,
}

/// `futex_waitv`.
pub fn wait_for_any(task: &Task, args: &Args) -> Result<usize> {
    let is_valid = !args.addr(0).is_null()
        && (1..=FUTEX_WAITV_MAX).contains(&args.uint(1))
        && args.uint(2) == 0;
    ensure!(is_valid, EINVAL, "no futexes, too many, or flags");
    let deadline = |time: Timespec| match args.uint(4) {
        CLOCK_REALTIME => time.duration().map(|time| Deadline {
            clock: WallClock::Realtime,
            time,
        }),
        CLOCK_MONOTONIC => time.duration().map(|time| Deadline {
            clock: WallClock::Monotonic,
            time,
        }),
        _ => Err(error!(EINVAL, "this clock has no timers")),
    };
    let deadline = task
        .read_optional(args.addr(3))?
        .map(deadline)
        .transpose()?;
    let mut all = vec![Awaited::default(); args.uint(1) as usize];
    task.memory().read(args.addr(0), all.as_mut_bytes())?;
    let parse = |it: Awaited| {
        let is_word = it.flags & !FUTEX_PRIVATE_FLAG == FUTEX2_SIZE_U32 && it.reserved == 0;
        let expected = u32::try_from(it.expected)
            .ok()
            .filter(|_| is_word)
            .ok_or(error!(EINVAL, "not a 32-bit futex"))?;
        Ok((Futex::find(task, UserAddr(it.address), it.flags)?, expected))
    };
    bellows_task::futex::wait_for_any(
        task,
        &all.into_iter().map(parse).collect::<Result<Vec<_>>>()?,
        deadline,
    )
}
