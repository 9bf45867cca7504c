//! Threads that wait for host descriptors take turns to wait in the host for all.

use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::{CHUNK_SIZE, Event, MAX_EVENTS, SocketCall};

use super::HostIo;
use crate::buffer::reserve;
use crate::rt::host::Output;
use crate::rt::thread::Handle;
use crate::rt::{host, thread, violation};

/// The room for input that the buffer starts with, and that it grows to when exchanges fill it.
const MIN_ROOM: usize = 2 * CHUNK_SIZE;
const MAX_ROOM: usize = 16 * CHUNK_SIZE;
const EVENTS_SIZE: usize = MAX_EVENTS * size_of::<Event>();

pub struct Role {
    /// `None` while a thread polls.
    vacancy: Option<Poller>,
    /// Parked threads that need some thread to poll.
    waiters: Vec<Handle>,
}

impl Default for Role {
    fn default() -> Self {
        Self {
            vacancy: Some(Poller { buffer: Vec::new() }),
            waiters: Vec::new(),
        }
    }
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

fn wake() {
    // A host that fails it only delays the poller.
    _ = host::call(HostCall::Socket(SocketCall::Wake), &[]);
}

impl HostIo {
    /// Parks a thread that waits only for things inside the enclave.
    pub fn park(&self, timeout: Option<Duration>) {
        self.submit_writes();
        thread::park(timeout);
    }

    /// Parks a thread that may wait for a host descriptor, perhaps as the poller. When its wait is
    /// over, and it will not sleep again, it must [`hand_over`].
    pub fn sleep(&'static self, timeout: Option<Duration>) {
        let mut role = self.role.lock();
        let Some(mut poller) = role.vacancy.take_if(|_| self.are_watched()) else {
            let this = thread::current();
            role.waiters.push(this.clone());
            drop(role);
            self.park(timeout);
            self.role.lock().waiters.retain(|waiter| *waiter != this);
            return;
        };
        drop(role);
        let mut exchanged = None;
        thread::park_with(|| exchanged = Some(poller.exchange(self, timeout)), wake);
        // Delivered once awake, so that the thread's own notifications cost no exit.
        poller.finish(self, exchanged);
    }

    /// Wakes a thread to poll, if one needs that and none does it.
    pub fn hand_over(&self) {
        let role = self.role.lock();
        let is_vacant = role.vacancy.is_some() && self.are_watched();
        let next = role.waiters.last().filter(|_| is_vacant).cloned();
        drop(role);
        if let Some(next) = next {
            next.unpark();
        }
    }

    /// Brings the readiness of host descriptors up to date, without blocking.
    pub fn refresh(&'static self) {
        if !self.are_watched() {
            return;
        }
        let Some(mut poller) = self.role.lock().vacancy.take() else {
            return self.submit_writes();
        };
        let exchanged = poller.exchange(self, Some(Duration::ZERO));
        poller.finish(self, Some(exchanged));
        self.hand_over();
    }
}

impl Poller {
    fn exchange(&mut self, io: &HostIo, timeout: Option<Duration>) -> Exchanged {
        if self.buffer.is_empty() {
            let room = io.room().min(MIN_ROOM);
            self.buffer.resize(EVENTS_SIZE + room, 0);
        }
        let room = io.room().min(self.buffer.len() - EVENTS_SIZE);
        let timeout_ns = timeout.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
        let call = if timeout_ns == Some(0) {
            host::call_short
        } else {
            host::call_into
        };
        let output = Output::Counted(&mut self.buffer[..EVENTS_SIZE + room]);
        let answer = io.ship(|batch, orders| {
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
    fn finish(mut self, io: &'static HostIo, exchanged: Option<Exchanged>) {
        if let Some(Exchanged { len, room }) = exchanged {
            io.deliver(&self.buffer[..len], room);
            let size = EVENTS_SIZE + MAX_ROOM.min(2 * room);
            let more = size.saturating_sub(self.buffer.len());
            if len >= room / 2 && reserve(&mut self.buffer, more).is_ok() {
                self.buffer.resize(self.buffer.len() + more, 0);
            }
        }
        io.role.lock().vacancy = Some(self);
    }
}
