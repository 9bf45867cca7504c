//! A timer whose expirations are read from a file.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use bellows_base::errno::Result;
use bellows_base::wait::WaitQueue;
use bellows_fs::channel::{Channel, WOULD_BLOCK, bits_if};
use bellows_task::Kernel;
use bellows_task::time::Clock;
use bellows_task::timer::Timer;
use linux_raw_sys::general::POLLIN;

use crate::eventfd::SHORT_COUNT;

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
    pub fn new(kernel: &'static Kernel, clock: Clock) -> Self {
        let expirations = Arc::new(Expirations::default());
        let shared = expirations.clone();
        let timer = Timer::new(kernel, clock, move |count| {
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
