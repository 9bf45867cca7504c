//! Threads that wait for host descriptors take turns to wait in the host for all.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::{Event, MAX_EVENTS, SocketCall};
use bellows_rt::thread::{self, Handle};
use bellows_rt::{Mutex, host, violation};

use super::{outbox, sources};

static ROLE: Mutex<Role> = Mutex::new(Role {
    is_taken: false,
    waiters: Vec::new(),
});
/// Only the poller uses it.
static ANSWER: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Role {
    is_taken: bool,
    /// Parked threads that need some thread to poll.
    waiters: Vec<Handle>,
}

/// An exchange whose answer is in the thread's call block.
struct Exchanged {
    len: u64,
    room: usize,
}

/// Parks a thread that waits only for things inside the enclave.
pub fn park(timeout: Option<Duration>) {
    outbox::submit_writes();
    thread::park(timeout);
}

/// Parks a thread that may wait for a host descriptor, perhaps as the poller. When its wait is
/// over, and it will not sleep again, it must [`hand_over`].
pub fn sleep(timeout: Option<Duration>) {
    let mut role = ROLE.lock();
    if role.is_taken || !sources::are_watched() {
        let this = thread::current();
        role.waiters.push(this.clone());
        drop(role);
        park(timeout);
        ROLE.lock().waiters.retain(|waiter| *waiter != this);
        return;
    }
    role.is_taken = true;
    drop(role);
    let mut exchanged = None;
    thread::park_with(|| exchanged = Some(exchange(timeout)), wake);
    // Delivered once awake, so that the thread's own notifications cost no exit.
    finish(exchanged);
}

/// Wakes a thread to poll, if one needs that and none does it.
pub fn hand_over() {
    let role = ROLE.lock();
    let is_vacant = !role.is_taken && sources::are_watched();
    let next = role.waiters.last().filter(|_| is_vacant).cloned();
    drop(role);
    if let Some(next) = next {
        next.unpark();
    }
}

/// Brings the readiness of host descriptors up to date, without blocking.
pub fn refresh() {
    if !sources::are_watched() {
        return;
    }
    let is_polled = mem::replace(&mut ROLE.lock().is_taken, true);
    if is_polled {
        outbox::submit_writes();
    } else {
        finish(Some(exchange(Some(Duration::ZERO))));
        hand_over();
    }
}

fn wake() {
    // A host that fails it only delays the poller.
    _ = host::call(HostCall::Socket(SocketCall::Wake), &[]);
}

fn exchange(timeout: Option<Duration>) -> Exchanged {
    let room = sources::room();
    let timeout_ns = timeout.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
    let call = if timeout_ns == Some(0) {
        host::call_short
    } else {
        host::call
    };
    let answer = outbox::ship(|batch, orders| {
        call(
            HostCall::Socket(SocketCall::Exchange {
                batch,
                room,
                timeout_ns,
            }),
            orders,
        )
    });
    match answer {
        Ok(len) => Exchanged { len, room },
        Err(error) => violation(format_args!("polling failed with errno {}", error.0)),
    }
}

/// Delivers what the poller heard, and frees its role.
fn finish(exchanged: Option<Exchanged>) {
    if let Some(Exchanged { len, room }) = exchanged {
        let longest = room + MAX_EVENTS * size_of::<Event>();
        let Some(len) = usize::try_from(len).ok().filter(|&len| len <= longest) else {
            violation(format_args!(
                "polling gave {len} bytes for {longest} of room"
            ));
        };
        let mut answer = ANSWER.lock();
        // The manager's host calls carry no data, so growing the heap leaves the output in place.
        answer.resize(len, 0);
        host::take_output(&mut answer);
        sources::deliver(&answer, room);
    }
    ROLE.lock().is_taken = false;
}
