//! An async executor for the LibOS's background work, on a TCS of its own.
//!
//! Waking a task and sending on a channel neither allocate nor lock, so the manager can do both
//! from a fault or from beneath the heap. With nothing to run, the thread spins briefly and then
//! sleeps in the host until its next timer.

mod channel;
mod timer;

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use core::time::Duration;

use async_task::{Runnable, Task};
use crossbeam_queue::ArrayQueue;
use spin::Lazy;

pub use self::channel::Channel;
pub use self::timer::sleep;
use crate::{clock, park};

/// The most tasks alive at once. A task is queued at most once, so the queue never fills.
const MAX_TASKS: usize = 64;
/// About the cost of being woken, which the waker pays with an exit.
const SPIN: Duration = Duration::from_micros(20);

static READY: Lazy<ArrayQueue<Runnable>> = Lazy::new(|| ArrayQueue::new(MAX_TASKS));
static TASKS: AtomicUsize = AtomicUsize::new(0);
/// 1 while the thread sleeps or is about to.
static ASLEEP: AtomicU32 = AtomicU32::new(0);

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
    if ASLEEP.swap(0, Ordering::SeqCst) == 1 {
        park::wake(&ASLEEP);
    }
}

/// Runs tasks for ever.
pub(crate) fn run() -> ! {
    loop {
        let next_timer = timer::fire(clock::uptime());
        match READY.pop() {
            Some(runnable) => _ = runnable.run(),
            None => rest(next_timer),
        }
    }
}

fn rest(next_timer: Option<Duration>) {
    let start = clock::uptime();
    while park::spinning_helps() && READY.is_empty() && clock::uptime().abs_diff(start) < SPIN {
        core::hint::spin_loop();
    }
    if READY.is_empty() {
        ASLEEP.swap(1, Ordering::SeqCst);
        if READY.is_empty() {
            park::wait(
                &ASLEEP,
                1,
                next_timer.map(|due| due.saturating_sub(clock::uptime())),
            );
        }
        ASLEEP.store(0, Ordering::SeqCst);
    }
}
