//! Waiting for any of several files.

use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use core::time::Duration;

use bellows_abi::file_call::Time;
use bellows_base::buffer::{reserve, zeroed};
use bellows_base::errno::{INTERRUPTED, Result};
use bellows_base::time::Deadline;
use bellows_base::user::UserAddr;
use bellows_base::wait::{WaitQueue, WaiterExt, Woken};
use bellows_base::{ensure, error};
use bellows_fs::Caller;
use bellows_rt::clock;
use bellows_task::Task;
use linux_raw_sys::general::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::args::Args;

/// How long files in the enclave that are always ready can hide news from the host.
const MAX_STALENESS_MICROS: u64 = 1000;

const fn events(bits: u32) -> u16 {
    (bits & 0xffff) as u16
}

const ALWAYS_WATCHED: u16 = events(POLLERR | POLLHUP | POLLNVAL);
/// The events that put a descriptor in each of `select`'s sets.
const SET_EVENTS: [u16; 3] = [
    events(POLLIN | POLLHUP | POLLERR),
    events(POLLOUT | POLLERR),
    events(POLLPRI),
];
const NANOS_PER_MICRO: i64 = 1000;

/// `struct pollfd`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Entry {
    fd: i32,
    wanted: u16,
    ready: u16,
}

/// A timeout, which is none if it is negative.
pub fn milliseconds(count: i32) -> Option<Duration> {
    u64::try_from(count).ok().map(Duration::from_millis)
}

fn now_in_micros() -> u64 {
    u64::try_from(clock::monotonic().as_micros()).unwrap_or(u64::MAX)
}

/// Waits until `scan` finds something, or gives `None` at a deadline on the monotonic clock.
pub fn until_ready<T>(
    task: &Task,
    queues: &[&WaitQueue],
    deadline: Option<Deadline>,
    mut scan: impl FnMut() -> Option<T>,
) -> Result<Option<T>> {
    let now = now_in_micros();
    let is_stale = now.saturating_sub(task.kernel.last_host_poll.load(Ordering::Relaxed))
        > MAX_STALENESS_MICROS;
    if is_stale {
        task.kernel.last_host_poll.store(now, Ordering::Relaxed);
        task.kernel.io.refresh(&task.turn);
    }
    if let Some(found) = scan() {
        return Ok(Some(found));
    }
    if deadline.is_some_and(|deadline| deadline.remaining().is_zero()) {
        task.kernel.io.refresh(&task.turn);
    }
    let result = task.wait_for(queues, deadline, scan);
    task.kernel
        .last_host_poll
        .store(now_in_micros(), Ordering::Relaxed);
    match result {
        Ok(found) => Ok(Some(found)),
        Err(Woken::ByDeadline) => Ok(None),
        Err(Woken::BySignal) => Err(INTERRUPTED),
    }
}

pub fn poll(task: &Task, args: &Args) -> Result<u64> {
    poll_array(task, args, milliseconds(args.int(2)).map(Deadline::after))
}

pub fn ppoll(task: &Task, args: &Args) -> Result<u64> {
    with_timeout(task, args.addr(2), 1, |deadline| {
        task.with_signal_mask(args.addr(3), args.size(4), || {
            poll_array(task, args, deadline)
        })
    })
}

pub fn select(task: &Task, args: &Args) -> Result<u64> {
    with_timeout(task, args.addr(4), NANOS_PER_MICRO, |deadline| {
        select_sets(task, args, deadline)
    })
}

pub fn pselect(task: &Task, args: &Args) -> Result<u64> {
    let [mask, size]: [usize; 2] = task.read_optional(args.addr(5))?.unwrap_or_default();
    with_timeout(task, args.addr(4), 1, |deadline| {
        task.with_signal_mask(UserAddr(mask), size, || select_sets(task, args, deadline))
    })
}

/// Waits with the timeout at `address`, whose fraction counts in `unit` nanoseconds, and leaves
/// the remaining time there.
fn with_timeout(
    task: &Task,
    address: UserAddr,
    unit: i64,
    wait: impl FnOnce(Option<Deadline>) -> Result<u64>,
) -> Result<u64> {
    if address.is_null() {
        return wait(None);
    }
    let [seconds, fraction]: [i64; 2] = task.memory().read_value(address)?;
    let nanos = fraction.saturating_mul(unit);
    // Only microseconds may add up to more than a second.
    let is_valid = unit == NANOS_PER_MICRO || Time { seconds, nanos }.is_valid();
    let (true, Ok(seconds), Ok(nanos)) = (is_valid, seconds.try_into(), nanos.try_into()) else {
        return Err(error!(EINVAL, "the timeout is out of range"));
    };
    let deadline =
        Deadline::after(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)));
    let result = wait(Some(deadline));
    let left = deadline.remaining();
    // The timeout may be in read-only memory, which Linux allows.
    _ = task.memory().write_value(
        address,
        &[
            left.as_secs().cast_signed(),
            i64::from(left.subsec_nanos()) / unit,
        ],
    );
    result
}

fn poll_array(task: &Task, args: &Args, deadline: Option<Deadline>) -> Result<u64> {
    let (address, count) = (args.addr(0), args.uint(1));
    ensure!(
        u64::from(count) <= task.open_file_limit(),
        EINVAL,
        "more entries than open files"
    );
    let mut entries = Vec::new();
    reserve(&mut entries, count as usize)?;
    entries.resize(count as usize, Entry::default());
    task.memory().read(address, entries.as_mut_bytes())?;
    let ready = wait(task, &mut entries, ALWAYS_WATCHED, deadline);
    task.memory().write(address, entries.as_bytes())?;
    ready
}

fn select_sets(task: &Task, args: &Args, deadline: Option<Deadline>) -> Result<u64> {
    /// Linux's table of descriptors is never smaller.
    const LEAST_BOUND: usize = 64;
    let descriptors = &task.files().descriptors;
    let count = usize::try_from(args.int(0)).map_err(|_| error!(EINVAL, "a negative count"))?;
    let count = count.min(descriptors.bound().next_power_of_two().max(LEAST_BOUND));
    let set_len = count.div_ceil(64) * 8;
    let sets = || {
        (1..)
            .zip(SET_EVENTS)
            .map(|(index, events)| (args.addr(index), events))
            .filter(|(address, _)| !address.is_null())
    };

    let mut bits = zeroed(set_len)?;
    let mut entries = Vec::new();
    for (address, wanted) in sets() {
        task.memory().read(address, &mut bits)?;
        for (fd, _) in (0..)
            .zip(0..count)
            .filter(|(_, bit)| bits[bit / 8] >> (bit % 8) & 1 != 0)
        {
            descriptors.usable(fd)?;
            reserve(&mut entries, 1)?;
            entries.push(Entry {
                fd,
                wanted,
                ready: 0,
            });
        }
    }
    let ready = wait(task, &mut entries, 0, deadline)?;
    for (address, wanted) in sets() {
        bits.fill(0);
        for entry in entries
            .iter()
            .filter(|entry| entry.wanted == wanted && entry.ready != 0)
        {
            let bit = entry.fd.unsigned_abs() as usize;
            bits[bit / 8] |= 1 << (bit % 8);
        }
        task.memory().write(address, &bits)?;
    }
    Ok(ready)
}

/// Waits until an entry has an event that it wants or one of `also`. Returns how many have.
fn wait(task: &Task, entries: &mut [Entry], also: u16, deadline: Option<Deadline>) -> Result<u64> {
    let (mut files, mut queues) = (Vec::new(), Vec::new());
    reserve(&mut files, entries.len())?;
    reserve(&mut queues, entries.len())?;
    files.extend(entries.iter().map(|entry| task.files().get(entry.fd).ok()));
    queues.extend(files.iter().flatten().filter_map(|file| file.queue()));
    let scan = || {
        let mut count = 0;
        for (entry, file) in entries.iter_mut().zip(&files) {
            entry.ready = match file {
                Some(file) => events(file.poll(task)) & (entry.wanted | also),
                None if entry.fd < 0 => 0,
                None => events(POLLNVAL),
            };
            count += u64::from(entry.ready != 0);
        }
        (count > 0).then_some(count)
    };
    Ok(until_ready(task, &queues, deadline, scan)?.unwrap_or(0))
}
