//! Threads that wait for host descriptors take turns to wait in the host for all.

use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::{CHUNK_SIZE, Event, MAX_EVENTS, SocketCall};
use bellows_rt::host::{self, Output};
use bellows_rt::thread::{self, Handle};
use bellows_rt::{Mutex, violation};

use super::{outbox, sources};
use crate::fs;

/// The room for input that the buffer starts with, and that it grows to when exchanges fill it.
const MIN_ROOM: usize = 2 * CHUNK_SIZE;
const MAX_ROOM: usize = 16 * CHUNK_SIZE;
const EVENTS_SIZE: usize = MAX_EVENTS * size_of::<Event>();

static ROLE: Mutex<Role> = Mutex::new(Role {
    vacancy: Some(Poller { buffer: Vec::new() }),
    waiters: Vec::new(),
});

struct Role {
    /// `None` while a thread polls.
    vacancy: Option<Poller>,
    /// Parked threads that need some thread to poll.
    waiters: Vec<Handle>,
}

/// The right to poll.
struct Poller {
    /// Takes the host's answer.
    buffer: Vec<u8>,
}

/// An exchange whose answer is in the poller's buffer.
struct Exchanged {
    len: usize,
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
    let Some(mut poller) = role.vacancy.take_if(|_| sources::are_watched()) else {
        let this = thread::current();
        role.waiters.push(this.clone());
        drop(role);
        park(timeout);
        ROLE.lock().waiters.retain(|waiter| *waiter != this);
        return;
    };
    drop(role);
    let mut exchanged = None;
    thread::park_with(|| exchanged = Some(poller.exchange(timeout)), wake);
    // Delivered once awake, so that the thread's own notifications cost no exit.
    poller.finish(exchanged);
}

/// Wakes a thread to poll, if one needs that and none does it.
pub fn hand_over() {
    let role = ROLE.lock();
    let is_vacant = role.vacancy.is_some() && sources::are_watched();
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
    let Some(mut poller) = ROLE.lock().vacancy.take() else {
        return outbox::submit_writes();
    };
    let exchanged = poller.exchange(Some(Duration::ZERO));
    poller.finish(Some(exchanged));
    hand_over();
}

fn wake() {
    // A host that fails it only delays the poller.
    _ = host::call(HostCall::Socket(SocketCall::Wake), &[]);
}

impl Poller {
    fn exchange(&mut self, timeout: Option<Duration>) -> Exchanged {
        if self.buffer.is_empty() {
            let room = sources::room().min(MIN_ROOM);
            self.buffer.resize(EVENTS_SIZE + room, 0);
        }
        let room = sources::room().min(self.buffer.len() - EVENTS_SIZE);
        let timeout_ns = timeout.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
        let call = if timeout_ns == Some(0) {
            host::call_short
        } else {
            host::call_into
        };
        let output = Output::Counted(&mut self.buffer[..EVENTS_SIZE + room]);
        let answer = outbox::ship(|batch, orders| {
            let request = SocketCall::Exchange {
                batch,
                room,
                timeout_ns,
            };
            call(HostCall::Socket(request), orders, output)
        });
        let len = answer.unwrap_or_else(|error| {
            violation(format_args!("polling failed with errno {}", error.0))
        });
        let len = usize::try_from(len).expect("usize has 64 bits");
        Exchanged { len, room }
    }

    /// Delivers what was heard, and frees the role.
    fn finish(mut self, exchanged: Option<Exchanged>) {
        if let Some(Exchanged { len, room }) = exchanged {
            sources::deliver(&self.buffer[..len], room);
            let size = EVENTS_SIZE + MAX_ROOM.min(2 * room);
            let more = size.saturating_sub(self.buffer.len());
            if len >= room / 2 && fs::reserve(&mut self.buffer, more).is_ok() {
                self.buffer.resize(self.buffer.len() + more, 0);
            }
        }
        ROLE.lock().vacancy = Some(self);
    }
}
