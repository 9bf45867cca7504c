//! A timer whose expirations are read from a file.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use linux_raw_sys::general::POLLIN;

use super::channel::{Channel, WOULD_BLOCK, bits_if};
use super::eventfd::SHORT_COUNT;
use crate::errno::Result;
use crate::time::Clock;
use crate::timer::Timer;
use crate::wait::WaitQueue;

pub struct TimerFd {
    pub clock: Clock,
    timer: Timer,
    expirations: Arc<Expirations>,
}

#[derive(Default)]
struct Expirations {
    unread: AtomicU64,
    queue: WaitQueue,
}

impl TimerFd {
    pub fn new(clock: Clock) -> Self {
        let expirations = Arc::new(Expirations::default());
        let shared = expirations.clone();
        let timer = Timer::new(clock, move |count| {
            shared.unread.fetch_add(count, Ordering::SeqCst);
            shared.queue.notify_all();
        });
        Self {
            clock,
            timer,
            expirations,
        }
    }

    /// The time to the next expiry, and the interval.
    pub fn get(&self) -> (Duration, Duration) {
        self.timer.get()
    }

    /// Forgets unread expirations, and sets the first on the timer's clock.
    pub fn set(&self, first: Option<Duration>, interval: Duration) {
        self.timer.set(None, interval);
        self.expirations.unread.store(0, Ordering::SeqCst);
        self.timer.set(first, interval);
    }
}

impl Channel for TimerFd {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let into = into.first_chunk_mut().ok_or(SHORT_COUNT)?;
        match self.expirations.unread.swap(0, Ordering::SeqCst) {
            0 => return Err(WOULD_BLOCK),
            count => *into = count.to_ne_bytes(),
        }
        Ok(into.len())
    }

    fn poll(&self) -> u32 {
        bits_if(self.expirations.unread.load(Ordering::SeqCst) > 0, POLLIN)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.expirations.queue)
    }
}
