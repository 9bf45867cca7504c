//! How a thread blocks.

use alloc::sync::{Arc, Weak};

use bellows_base::host_io::HostIo;
use bellows_base::time::Deadline;
use bellows_base::wait::{Observer, WaitQueue, Waiter, WaiterExt, Woken};
use bellows_mm::Waker;

use crate::{Task, signal};

impl Waiter for Task {
    fn wait_until(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        is_ready: &mut dyn FnMut() -> bool,
    ) -> Result<(), Woken> {
        let deadline = deadline.map(|asked| self.cut_deadline.take().unwrap_or(asked));
        let result = self.block(
            queues,
            deadline,
            || is_ready().then_some(()),
            signal::is_interrupted,
        );
        if result == Err(Woken::BySignal) && self.process.signals.is_traced() {
            self.cut_deadline.set(deadline);
        }
        result
    }

    /// The turn is released meanwhile.
    fn run_blocking(&self, work: &mut dyn FnMut()) {
        self.without_turn(|| {
            self.turn.wake_successor();
            self.kernel.io.end_neglect();
            bellows_rt::thread::release_ready();
            work();
        });
    }
}

impl Task {
    /// `work` must soon sleep, or wake the thread whose turn is next.
    fn without_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_blocking.replace(true) {
            return work();
        }
        self.turn.release_to_sleep();
        self.thread.set_blocked(true);
        let value = work();
        self.thread.set_blocked(false);
        self.turn.take();
        self.is_blocking.set(false);
        value
    }

    /// What unparks this thread.
    fn observer(&self) -> Weak<dyn Observer> {
        Arc::<Waker>::downgrade(self.turn.waker())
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
            HostIo::sleep
        } else {
            HostIo::park
        };
        let result = self.without_turn(|| {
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
                self.turn
                    .sleep(|| sleep(self.kernel.io, &self.turn, remaining));
            };
            // Before the turn is taken back, which can be slow.
            if hears_host {
                self.kernel.io.hand_over(&self.turn);
            }
            self.kernel.io.resume(&self.turn);
            result
        });
        for queue in queues {
            queue.unsubscribe(&observer);
        }
        result
    }
}
