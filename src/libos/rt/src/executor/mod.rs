//! An async executor for the LibOS's background work, on a TCS of its own.
//!
//! Waking a task and sending on a channel neither allocate nor lock, so the manager can do both
//! from a fault or from beneath the heap. With nothing to run, the thread sleeps in the host until
//! its next timer.

mod channel;
mod tick;
mod timer;

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use core::time::Duration;

use async_task::{Runnable, Task};
use bellows_abi::entry::EXECUTOR_SLOT;
use crossbeam_queue::ArrayQueue;
use spin::Lazy;

pub use self::channel::Channel;
pub use self::tick::{Pulse, tick};
pub use self::timer::sleep;
use crate::{clock, host_signals, park};

/// The most tasks alive at once. A task is queued at most once, so the queue never fills.
const MAX_TASKS: usize = 64;
/// About the cost of being woken, which the waker pays with an exit.
const SPIN: Duration = Duration::from_micros(20);

static READY: Lazy<ArrayQueue<Runnable>> = Lazy::new(|| ArrayQueue::new(MAX_TASKS));
static TASKS: AtomicUsize = AtomicUsize::new(0);
/// Whether the thread sleeps or is about to.
static ASLEEP: AtomicBool = AtomicBool::new(false);

static EXPECTS_WORK: AtomicBool = AtomicBool::new(false);

/// Has the thread spin before it next sleeps, since a program is likely to have more work for it.
pub(crate) fn expect_work() {
    EXPECTS_WORK.store(true, Ordering::Relaxed);
}

/// Counts a task for as long as its future lives.
struct Slot;

impl Drop for Slot {
    fn drop(&mut self) {
        TASKS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Starts a task. Dropping the handle cancels it, unless it is detached.
///
/// # Panics
/// If too many tasks are alive.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Task<T> {
    assert!(
        TASKS.fetch_add(1, Ordering::Relaxed) < MAX_TASKS,
        "too many background tasks"
    );
    let slot = Slot;
    let counted = async move {
        let _slot = slot;
        future.await
    };
    let (runnable, task) = async_task::spawn(counted, enqueue);
    runnable.schedule();
    task
}

fn enqueue(runnable: Runnable) {
    assert!(
        READY.push(runnable).is_ok(),
        "the run queue holds every task"
    );
    if ASLEEP.swap(false, Ordering::SeqCst) {
        park::wake_slot(EXECUTOR_SLOT);
    }
}

/// Runs tasks for ever.
pub(crate) fn run() -> ! {
    loop {
        host_signals::wake_receiver();
        let next_timer = timer::fire(clock::uptime());
        match READY.pop() {
            Some(runnable) => _ = runnable.run(),
            None => rest(next_timer),
        }
    }
}

fn rest(next_timer: Option<Duration>) {
    if EXPECTS_WORK.swap(false, Ordering::Relaxed) {
        clock::spin_while(SPIN, || READY.is_empty());
    }
    if READY.is_empty() {
        ASLEEP.swap(true, Ordering::SeqCst);
        let timeout = next_timer.map(|due| due.saturating_sub(clock::uptime()));
        park::wait_in(EXECUTOR_SLOT, timeout, || {
            !host_signals::wake_receiver() && READY.is_empty()
        });
        ASLEEP.store(false, Ordering::SeqCst);
    }
}
