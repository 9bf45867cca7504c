//! Waiting for files. No signal arrives during a wait, so a signal mask is only checked.

use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::file_call::{FileCall, Handle, Time, Watch};
use bellows_rt::{clock, host};
use linux_raw_sys::general::{
    POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, POLLRDNORM, POLLWRNORM,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::fs::inode::Object;
use crate::fs::{reserve, zeroed};
use crate::mm::UserAddr;
use crate::task::Task;

const fn events(bits: u32) -> u16 {
    (bits & 0xffff) as u16
}

const ALWAYS_READY: u16 = events(POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM);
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

/// A time on the monotonic clock, or never.
#[derive(Clone, Copy)]
struct Deadline(Option<Duration>);

impl Deadline {
    fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| clock::monotonic().saturating_add(timeout)))
    }

    fn remaining(self) -> Option<Duration> {
        self.0
            .map(|deadline| deadline.saturating_sub(clock::monotonic()))
    }
}

pub fn poll(task: &Task, args: &Args) -> Result<u64> {
    let timeout = u64::try_from(args.int(2)).ok().map(Duration::from_millis);
    poll_array(task, args, Deadline::after(timeout))
}

pub fn ppoll(task: &Task, args: &Args) -> Result<u64> {
    check_mask(task, args.addr(3), args.size(4))?;
    with_timeout(task, args.addr(2), 1, |deadline| {
        poll_array(task, args, deadline)
    })
}

pub fn select(task: &Task, args: &Args) -> Result<u64> {
    with_timeout(task, args.addr(4), NANOS_PER_MICRO, |deadline| {
        select_sets(task, args, deadline)
    })
}

pub fn pselect(task: &Task, args: &Args) -> Result<u64> {
    if !args.addr(5).is_null() {
        let [mask, size]: [usize; 2] = task.memory().read_value(args.addr(5))?;
        check_mask(task, UserAddr(mask), size)?;
    }
    with_timeout(task, args.addr(4), 1, |deadline| {
        select_sets(task, args, deadline)
    })
}

fn check_mask(task: &Task, mask: UserAddr, size: usize) -> Result<()> {
    if !mask.is_null() {
        ensure!(
            size == size_of::<u64>(),
            EINVAL,
            "a signal mask has 8 bytes"
        );
        task.memory().read_value::<u64>(mask)?;
    }
    Ok(())
}

/// Waits with the timeout at `address`, whose fraction counts in `unit` nanoseconds, and leaves
/// the remaining time there.
fn with_timeout(
    task: &Task,
    address: UserAddr,
    unit: i64,
    wait: impl FnOnce(Deadline) -> Result<u64>,
) -> Result<u64> {
    if address.is_null() {
        return wait(Deadline(None));
    }
    let [seconds, fraction]: [i64; 2] = task.memory().read_value(address)?;
    let nanos = fraction.saturating_mul(unit);
    // Only microseconds may add up to more than a second.
    let is_valid = unit == NANOS_PER_MICRO || Time { seconds, nanos }.is_valid();
    let (true, Ok(seconds), Ok(nanos)) = (is_valid, seconds.try_into(), nanos.try_into()) else {
        return Err(error!(EINVAL, "the timeout is out of range"));
    };
    let deadline = Deadline::after(Some(
        Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)),
    ));
    let result = wait(deadline);
    let left = deadline.remaining().unwrap_or_default();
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

fn poll_array(task: &Task, args: &Args, deadline: Deadline) -> Result<u64> {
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
    let ready = wait(task, &mut entries, ALWAYS_WATCHED, deadline)?;
    task.memory().write(address, entries.as_bytes())?;
    Ok(ready)
}

fn select_sets(task: &Task, args: &Args, deadline: Deadline) -> Result<u64> {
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
fn wait(task: &Task, entries: &mut [Entry], also: u16, deadline: Deadline) -> Result<u64> {
    // There are few streams, so the host hears of each only once.
    let mut watches: Vec<Watch> = Vec::new();
    let mut on_host: Vec<(usize, Handle)> = Vec::new();
    for (index, entry) in entries.iter_mut().enumerate() {
        let file = task.files().descriptors.usable(entry.fd);
        let handle = match file.as_ref().map(|file| &file.object) {
            Ok(Object::Channel(channel)) => channel.host_handle(),
            _ => None,
        };
        entry.ready = match (&file, handle) {
            (Err(_), _) if entry.fd < 0 => 0,
            (Err(_), _) => events(POLLNVAL),
            (Ok(_), None) => entry.wanted & ALWAYS_READY,
            (Ok(_), Some(handle)) => {
                reserve(&mut on_host, 1)?;
                on_host.push((index, handle));
                match watches.iter_mut().find(|watch| { watch.handle } == handle) {
                    Some(watch) => watch.events |= entry.wanted,
                    None => watches.push(Watch {
                        handle,
                        events: entry.wanted,
                    }),
                }
                0
            }
        };
    }

    let count_ready =
        |entries: &[Entry]| entries.iter().filter(|entry| entry.ready != 0).count() as u64;
    loop {
        let timeout = if count_ready(entries) > 0 {
            Some(Duration::ZERO)
        } else {
            deadline.remaining()
        };
        let is_last = timeout == Some(Duration::ZERO);
        if !(is_last && watches.is_empty()) {
            for Watch { handle, events } in ask_host(&watches, timeout)? {
                for &(index, _) in on_host.iter().filter(|(_, watched)| *watched == handle) {
                    entries[index].ready = events & (entries[index].wanted | also);
                }
                // A stream that has hung up would end every further wait at once.
                watches.retain(|watch| events == 0 || { watch.handle } != handle);
            }
        }
        let ready = count_ready(entries);
        if is_last || ready > 0 {
            return Ok(ready);
        }
    }
}

/// The events that the host reports for each watch.
fn ask_host(watches: &[Watch], timeout: Option<Duration>) -> Result<Vec<Watch>> {
    let timeout_ns = timeout.map(|timeout| u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX));
    host::call(
        HostCall::File(FileCall::Poll {
            count: watches.len(),
            timeout_ns,
        }),
        watches.as_bytes(),
    )?;
    let mut answers = watches.to_vec();
    host::take_output(answers.as_mut_bytes());
    for (answer, watch) in answers.iter_mut().zip(watches) {
        answer.handle = watch.handle;
    }
    Ok(answers)
}
