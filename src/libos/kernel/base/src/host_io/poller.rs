//! Threads that wait for host descriptors take turns to wait in the host for all.

use crate::rt::thread::Moment;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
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

/// The flusher's looks for which nobody may poll, while a thread runs that is expected to.
const MAX_NEGLECT: u32 = 2;

/// A process that takes turns with the others of its family.
#[derive(Clone, Copy)]
pub struct Sibling {
    pub family: u64,
    pub member: u64,
}

impl Sibling {
    fn excludes(self, other: Self) -> bool {
        self.family == other.family && self.member != other.member
    }
}

/// A thread that is about to sleep.
pub trait Sleeper {
    fn sibling(&self) -> Option<Sibling> {
        None
    }

    /// Whether a sibling is to run once it has parked.
    fn has_successor(&self) -> bool {
        false
    }

    fn park(&self, timeout: Option<Duration>) {
        thread::park(timeout);
    }

    /// Hears that it is about to notify others of the host's news.
    fn prepare_to_notify(&self) {}
}

/// A thread that takes turns with nobody.
pub struct Alone;

impl Sleeper for Alone {}

pub struct Role {
    /// `None` while a thread polls.
    vacancy: Option<Poller>,
    /// Parked threads that need some thread to poll.
    waiters: Vec<(Handle, Option<Sibling>)>,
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
    pub fn park(&'static self, sleeper: &dyn Sleeper, timeout: Option<Duration>) {
        let is_last = || !sleeper.has_successor() && !thread::has_ready();
        if is_last() {
            self.end_neglect();
        }
        // The thread that is to poll may now be next, and then takes the writes along.
        if is_last() {
            self.submit_writes();
        }
        sleeper.park(timeout);
    }

    /// Does what the threads before it have left to a thread that has been woken, unless that will
    /// soon park in its turn.
    pub fn resume(&'static self, caller: &dyn Sleeper) {
        let has_chores = self.neglected.load(Relaxed) != 0 || self.has_writes();
        if has_chores && caller.sibling().is_none() && !thread::parks_soon_after(Moment::Resumed) {
            self.submit_writes();
            self.end_neglect();
        }
    }

    /// Parks a thread that may wait for a host descriptor, perhaps as the poller. When its wait is
    /// over, and it will not sleep again, it must [`Self::hand_over`].
    pub fn sleep(&'static self, sleeper: &dyn Sleeper, timeout: Option<Duration>) {
        let has_ready = thread::has_ready();
        let mut role = self.role.lock();
        let is_needed = role.vacancy.is_some() && self.are_watched();
        let Some(mut poller) = role
            .vacancy
            .take_if(|_| is_needed && !sleeper.has_successor() && !has_ready)
        else {
            let this = thread::current();
            role.waiters.push((this.clone(), sleeper.sibling()));
            drop(role);
            if is_needed {
                if !has_ready {
                    self.wake_poller(sleeper);
                }
                self.neglect();
            }
            self.park(sleeper, timeout);
            self.role
                .lock()
                .waiters
                .retain(|(waiter, _)| *waiter != this);
            return;
        };
        self.neglected.store(0, Relaxed);
        drop(role);
        let mut exchanged = None;
        thread::park_with(|| exchanged = Some(poller.exchange(self, timeout)), wake);
        // Delivered once awake, so that the thread's own notifications cost no exit.
        sleeper.prepare_to_notify();
        poller.finish(self, exchanged);
    }

    /// Sees to it that some thread polls, if one needs that. A busy caller that will soon park is
    /// left to do it.
    pub fn hand_over(&'static self, caller: &dyn Sleeper) {
        if !self.needs_poller(&self.role.lock()) {
            return;
        }
        if thread::parks_soon_after(Moment::Resumed) && self.is_busy() {
            self.neglect();
        } else {
            self.wake_poller(caller);
        }
    }

    fn needs_poller(&self, role: &Role) -> bool {
        role.vacancy.is_some() && !role.waiters.is_empty() && self.are_watched()
    }

    /// Wakes a thread to poll, if one needs that and none does it. Siblings of the caller cannot run
    /// before it blocks, and it will most likely poll then, so they are left asleep for a while.
    pub(super) fn wake_poller(&'static self, caller: &dyn Sleeper) {
        let (role, own) = (self.role.lock(), caller.sibling());
        if !self.needs_poller(&role) {
            return;
        }
        let this = own.map(|_| thread::current());
        let can_run = |(waiter, theirs): &&(Handle, Option<Sibling>)| {
            this.as_ref() != Some(waiter)
                && !own.zip(*theirs).is_some_and(|(own, it)| own.excludes(it))
        };
        let next = role
            .waiters
            .iter()
            .rfind(can_run)
            .map(|(waiter, _)| waiter.clone());
        drop(role);
        match next {
            Some(next) => next.unpark(),
            None => self.neglect(),
        }
    }

    fn neglect(&'static self) {
        if self
            .neglected
            .compare_exchange(0, 1, Relaxed, Relaxed)
            .is_ok()
        {
            self.start_flusher();
        }
    }

    /// Has some thread poll, since the caller will not soon.
    pub fn end_neglect(&'static self) {
        if self.neglected.load(Relaxed) != 0 {
            self.neglected.store(0, Relaxed);
            self.wake_poller(&Alone);
        }
    }

    /// Counts one of the flusher's looks, and says whether it must look again.
    pub(super) fn watch_neglect(&'static self) -> bool {
        let count = |looks| (looks > 0).then_some(looks + 1);
        let looks = self.neglected.fetch_update(Relaxed, Relaxed, count);
        if looks.is_ok_and(|looks| looks >= MAX_NEGLECT) {
            self.end_neglect();
        }
        looks.is_ok()
    }

    /// Brings the readiness of host descriptors up to date, without blocking.
    pub fn refresh(&'static self, caller: &dyn Sleeper) {
        if !self.are_watched() {
            return;
        }
        let Some(mut poller) = self.role.lock().vacancy.take() else {
            return self.submit_writes();
        };
        self.neglected.store(0, Relaxed);
        let exchanged = poller.exchange(self, Some(Duration::ZERO));
        poller.finish(self, Some(exchanged));
        self.hand_over(caller);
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
