//! Futexes of a process with one thread: nobody else waits, and nobody else wakes.

use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
};

use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::signal::{self, Woken};
use crate::task::Task;
use crate::time::{Clock, Deadline, Timespec};

pub fn futex(task: &Task, args: &Args) -> Result<u64> {
    let (address, flags) = (args.addr(0), args.uint(1));
    let operation = flags & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let clock = if flags & FUTEX_CLOCK_REALTIME == 0 {
        Clock::Monotonic
    } else {
        Clock::Realtime
    };
    let bitset = match (operation, clock) {
        (FUTEX_WAIT | FUTEX_WAKE, Clock::Monotonic) => FUTEX_BITSET_MATCH_ANY,
        (FUTEX_WAIT_BITSET, _) | (FUTEX_WAKE_BITSET, Clock::Monotonic) => args.uint(5),
        _ => return Err(error!(ENOSYS, "this futex operation is not supported")),
    };
    ensure!(bitset != 0, EINVAL, "the bitset is empty");
    ensure!(
        address.0.is_multiple_of(size_of::<u32>()),
        EINVAL,
        "the futex is misaligned"
    );

    if matches!(operation, FUTEX_WAKE | FUTEX_WAKE_BITSET) {
        // Linux looks up the page of a shared futex, but only the address of a private one.
        if flags & FUTEX_PRIVATE_FLAG == 0 {
            task.memory().read_value::<u32>(address)?;
        }
        return Ok(0);
    }
    let timeout = task
        .read_optional(args.addr(3))?
        .map(Timespec::duration)
        .transpose()?;
    let deadline = timeout.map(|time| match operation {
        FUTEX_WAIT => Deadline::after(time),
        _ => Deadline { clock, time },
    });
    let value: u32 = task.memory().read_value(address)?;
    ensure!(
        value == args.uint(2),
        EAGAIN,
        "the futex holds another value"
    );
    Err(match signal::sleep(task, deadline) {
        Woken::ByDeadline => error!(ETIMEDOUT, "nobody woke the futex"),
        Woken::BySignal => signal::INTERRUPTED,
    })
}
