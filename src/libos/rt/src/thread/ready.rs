//! Threads that have been unparked, and wait for a running carrier instead of their own.
//!
//! A thread that [will soon park](super::pace) queues those that it unparks on its carrier, which
//! is then [handed over](super::handover) to each in turn with no exit. A queue takes only as much
//! work as a few wake-ups would cost. Past that, another carrier is woken and gets the next threads,
//! so the carriers that run grow with the load.
//!
//! A queue's lock is a leaf.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use heapless::Deque;
use spin::Lazy;

use super::carrier::Carrier;
use super::control::{Handle, current};
use super::pace::{Moment, parks_soon_after};
use crate::executor::{self, Channel, Pulse};
use crate::{Mutex, clock, heap};

const CAPACITY: usize = 16;
/// The most work that a thread is queued behind.
const MAX_BACKLOG_NS: u64 = 100_000;
/// A queue that has not moved for this long is given up at the next tick.
const PATIENCE_NS: u64 = 300_000;
/// The ticks with no use after which a queue is no longer watched.
const IDLE_TICKS: u32 = 4;

/// The carriers whose queues are in use.
static WATCHED: Mutex<Vec<Weak<Carrier>>> = Mutex::new(Vec::new());
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static DOORBELL: Lazy<Channel<()>> = Lazy::new(|| Channel::new(1));
/// Watching takes an exit at each tick, so it starts only when wake-ups are more frequent.
static WAKE_UPS: Pulse = Pulse::new();

#[derive(Default)]
pub(super) struct ReadyQueue {
    /// Each with how long it is likely to run.
    threads: Deque<(Handle, u64), CAPACITY>,
    backlog_ns: u64,
    /// The uptime at which the first came to be first.
    moved_at_ns: u64,
    /// Whether the carrier is sure to look here before it sleeps.
    is_open: bool,
    /// The carrier that this one last woke for want of room.
    overflow: Weak<Carrier>,
    /// The ticks for which it is still watched.
    ticks_left: u32,
}

impl Carrier {
    /// Queues `thread` behind `running_ns` of other work, if there is room.
    fn offer(self: &Arc<Self>, thread: &Handle, running_ns: Option<u64>) -> bool {
        let run_ns = thread.0.pace.usual_run_ns();
        let mut queue = self.ready.lock();
        let has_room = queue.backlog_ns + running_ns.unwrap_or(0) <= MAX_BACKLOG_NS
            && (running_ns.is_none() || queue.is_open);
        if !has_room || queue.threads.push_back((thread.clone(), run_ns)).is_err() {
            return false;
        }
        if queue.threads.len() == 1 {
            queue.moved_at_ns = clock::uptime_ns();
        }
        queue.backlog_ns += run_ns;
        let was_watched = core::mem::replace(&mut queue.ticks_left, IDLE_TICKS) > 0;
        drop(queue);
        if !was_watched {
            heap::charging(None, || WATCHED.lock().push(Arc::downgrade(self)));
            _ = DOORBELL.try_send(());
        }
        true
    }

    /// Takes the first thread. With none, the carrier must not count on getting more.
    pub(super) fn next_ready(&self) -> Option<Handle> {
        let mut queue = self.ready.lock();
        let first = queue.threads.pop_front();
        queue.is_open = first.is_some();
        let (thread, run_ns) = first?;
        queue.backlog_ns -= run_ns;
        queue.moved_at_ns = clock::uptime_ns();
        Some(thread)
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.lock().threads.is_empty()
    }

    /// Has each thread in the queue woken on its own carrier.
    pub(super) fn release_ready(&self) {
        while let Some(thread) = self.next_ready() {
            thread.carrier().wake();
        }
    }

    /// Counts a tick, and says whether the queue is still watched.
    fn check_ready(&self) -> bool {
        let mut queue = self.ready.lock();
        if queue.threads.is_empty() {
            queue.ticks_left -= 1;
            return queue.ticks_left > 0;
        }
        let is_stuck = clock::uptime_ns().abs_diff(queue.moved_at_ns) > PATIENCE_NS;
        drop(queue);
        if is_stuck {
            self.release_ready();
        }
        true
    }
}

/// Gets a thread that has parked movably, and has just been unparked, a carrier to run on.
pub(super) fn schedule(thread: &Handle) {
    if !(parks_soon_after(Moment::Unparked) && (IS_WATCHING.load(Relaxed) || WAKE_UPS.beat())) {
        return thread.carrier().wake();
    }
    let own = current().carrier();
    if own.offer(thread, None) {
        return;
    }
    let overflow = own.ready.lock().overflow.upgrade();
    if !overflow.is_some_and(|other| other.offer(thread, Some(thread.0.pace.usual_run_ns()))) {
        let other = thread.carrier();
        other.ready.lock().is_open = true;
        own.ready.lock().overflow = Arc::downgrade(&other);
        other.wake();
    }
}

/// Whether another thread will get the calling thread's carrier when it parks movably.
#[must_use]
pub fn has_ready() -> bool {
    current().carrier().has_ready()
}

/// Wakes those threads through the host, since the caller is about to block in another way.
pub fn release_ready() {
    current().carrier().release_ready();
}

/// The task that wakes the threads of a carrier that has run on for longer than foreseen.
pub(crate) async fn watch_queues() {
    loop {
        DOORBELL.receive().await;
        IS_WATCHING.store(true, SeqCst);
        let mut watched = Vec::new();
        loop {
            watched.append(&mut WATCHED.lock());
            if watched.is_empty() {
                break;
            }
            executor::tick().await;
            watched.retain(|carrier| carrier.upgrade().is_some_and(|it| it.check_ready()));
        }
        IS_WATCHING.store(false, SeqCst);
    }
}
