//! Blocking until something changes.

use alloc::sync::Weak;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering, fence};

use bellows_rt::Mutex;
use bellows_rt::thread::Handle;

use crate::task::Task;
use crate::time::Deadline;
use crate::{host_io, signal};

/// Something that wants to hear of changes.
pub trait Observer: Send + Sync {
    /// Never blocks. It may take leaf locks and notify further queues.
    fn notify(&self);
}

impl Observer for Handle {
    fn notify(&self) {
        self.unpark();
    }
}

/// The observers of one thing.
pub struct WaitQueue {
    observers: Mutex<Vec<Weak<dyn Observer>>>,
    is_observed: AtomicBool,
    /// Whether it may be notified only if some thread polls the host.
    hears_host: bool,
}

impl Default for WaitQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl WaitQueue {
    pub const fn new() -> Self {
        Self {
            observers: Mutex::new(Vec::new()),
            is_observed: AtomicBool::new(false),
            hears_host: false,
        }
    }

    /// A queue whose waiters take turns to poll the host.
    pub fn for_host() -> Self {
        Self {
            hears_host: true,
            ..Self::new()
        }
    }

    /// A change is either seen by a check that follows this, or notified.
    pub fn subscribe(&self, observer: Weak<dyn Observer>) {
        let mut observers = self.observers.lock();
        if observers.len() == observers.capacity() {
            observers.retain(|other| other.strong_count() > 0);
        }
        observers.push(observer);
        self.is_observed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Undoes one subscription.
    pub fn unsubscribe(&self, observer: &Weak<dyn Observer>) {
        let mut observers = self.observers.lock();
        if let Some(index) = observers.iter().rposition(|other| other.ptr_eq(observer)) {
            observers.remove(index);
        }
        self.is_observed
            .store(!observers.is_empty(), Ordering::Relaxed);
    }

    /// The caller must hold no lock.
    pub fn notify_all(&self) {
        fence(Ordering::SeqCst);
        if !self.is_observed.load(Ordering::Relaxed) {
            return;
        }
        let (first, others) = match self.observers.lock().split_first() {
            // One observer is the usual case, and needs no allocation.
            Some((first, others)) => (first.clone(), others.to_vec()),
            None => return,
        };
        for observer in [first].iter().chain(&others).filter_map(Weak::upgrade) {
            observer.notify();
        }
    }
}

/// Why a wait ended without its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    ByDeadline,
    /// A handler is about to run, or the thread to end. Stops and ignored signals end no wait.
    BySignal,
}

impl Task {
    /// Blocks until `ready` gives a value. It is asked first, and after every notification or
    /// unparking, without the turn: it must not touch user memory.
    pub fn wait_for<T>(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        ready: impl FnMut() -> Option<T>,
    ) -> Result<T, Woken> {
        self.block(queues, deadline, ready, signal::is_interrupted)
    }

    /// Blocks until `is_done`, unless the thread is killed.
    pub fn wait_killably(
        &self,
        queue: &WaitQueue,
        is_done: impl Fn() -> bool,
    ) -> Result<(), Woken> {
        let ready = || is_done().then_some(());
        self.block(&[queue], None, ready, signal::is_killed)
    }

    /// Blocks for no event, and so until the deadline or a signal.
    pub fn sleep(&self, deadline: Option<Deadline>) -> Woken {
        let Err(woken) = self.wait_for(&[], deadline, || None::<core::convert::Infallible>);
        woken
    }

    fn block<T>(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        mut ready: impl FnMut() -> Option<T>,
        gives_up: fn(&Self) -> bool,
    ) -> Result<T, Woken> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        if deadline.is_some_and(|end| end.remaining().is_zero()) && !self.thread.needs_attention() {
            return Err(Woken::ByDeadline);
        }
        let observer = self.observer();
        for queue in queues {
            queue.subscribe(observer.clone());
        }
        let hears_host = queues.iter().any(|queue| queue.hears_host);
        let sleep = if hears_host {
            host_io::sleep
        } else {
            host_io::park
        };
        let result = self.away(|| {
            let result = loop {
                // Read first, so that an event wins over the signal that announces it.
                let is_alerted = self.thread.needs_attention();
                if let Some(value) = ready() {
                    break Ok(value);
                }
                if is_alerted && gives_up(self) {
                    break Err(Woken::BySignal);
                }
                // The host can end a sleep early, so only the clock counts.
                let remaining = deadline.map(Deadline::remaining);
                if remaining.is_some_and(|time| time.is_zero()) {
                    break Err(Woken::ByDeadline);
                }
                sleep(remaining);
            };
            // Before the turn is taken back, which can be slow.
            if hears_host {
                host_io::hand_over();
            }
            result
        });
        for queue in queues {
            queue.unsubscribe(&observer);
        }
        result
    }
}
