//! Timers for background tasks.

use alloc::collections::BTreeMap;
use core::pin::Pin;
use core::sync::atomic::{AtomicU64, Ordering};
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use crate::{Mutex, clock};

/// An uptime, and a number that tells apart timers due together.
type Key = (Duration, u64);

static TIMERS: Mutex<BTreeMap<Key, Waker>> = Mutex::new(BTreeMap::new());

struct Sleep(Key);

/// Completes after `time`. Only tasks of this executor may await it.
pub fn sleep(time: Duration) -> impl Future<Output = ()> {
    sleep_until(clock::uptime().saturating_add(time))
}

pub(super) fn sleep_until(uptime: Duration) -> impl Future<Output = ()> {
    static NUMBER: AtomicU64 = AtomicU64::new(0);
    Sleep((uptime, NUMBER.fetch_add(1, Ordering::Relaxed)))
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if clock::uptime() >= self.0.0 {
            return Poll::Ready(());
        }
        TIMERS.lock().insert(self.0, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        TIMERS.lock().remove(&self.0);
    }
}

/// Wakes the tasks whose timers are due, and returns when the next one is.
pub(super) fn fire(now: Duration) -> Option<Duration> {
    let mut timers = TIMERS.lock();
    loop {
        let timer = timers.first_entry()?;
        let (due, _) = *timer.key();
        if due > now {
            return Some(due);
        }
        timer.remove().wake();
    }
}
