//! Blocking until something changes.

use alloc::sync::Weak;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering, fence};

use crate::rt::Mutex;
use crate::rt::thread::Handle;
use crate::time::Deadline;

/// Something that wants to hear of changes.
pub trait Observer: Send + Sync {
    /// Never blocks. It may take leaf locks and notify further queues.
    fn notify(&self);

    /// Whether it need not hear of a change that another such observer has taken.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// In place of `notify`, if it is exclusive. Says whether a thread was woken to take the change.
    fn offer(&self) -> bool {
        self.notify();
        false
    }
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
    pub hears_host: bool,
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

    pub fn is_observed(&self) -> bool {
        self.is_observed.load(Ordering::Relaxed)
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
        let mut is_taken = false;
        for observer in [first].iter().chain(&others).filter_map(Weak::upgrade) {
            if !observer.is_exclusive() {
                observer.notify();
            } else if !is_taken {
                is_taken = observer.offer();
            }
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

/// A thread that can block.
pub trait Waiter {
    /// Blocks until `is_ready`. That is asked first, and after every notification of a queue. It
    /// must not touch user memory, which may be another process's meanwhile.
    fn wait_until(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        is_ready: &mut dyn FnMut() -> bool,
    ) -> Result<(), Woken>;

    /// Runs something that may block in another way, under the same rule.
    fn run_blocking(&self, work: &mut dyn FnMut());
}

/// The forms of a [`Waiter`]'s methods that give a value.
pub trait WaiterExt: Waiter {
    fn wait_for<T>(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, Woken> {
        let mut found = None;
        self.wait_until(queues, deadline, &mut || {
            found = ready();
            found.is_some()
        })?;
        Ok(found.expect("the wait ends when there is a value"))
    }

    fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut value) = (Some(work), None);
        self.run_blocking(&mut || value = work.take().map(|work| work()));
        value.expect("the work is run once")
    }
}

impl<W: Waiter + ?Sized> WaiterExt for W {}
