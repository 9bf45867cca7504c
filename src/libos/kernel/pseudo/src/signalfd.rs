//! A file from which a thread reads its own pending signals.

use core::sync::atomic::{AtomicU64, Ordering};

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::wait::WaitQueue;
use bellows_fs::Caller;
use bellows_fs::channel::{Channel, WOULD_BLOCK, bits_if};
use bellows_task::{Kernel, Task};
use linux_raw_sys::general::{POLLIN, SIGKILL, SIGSTOP};

/// The size of `struct signalfd_siginfo`.
const RECORD_LEN: usize = 128;
const UNREADABLE: u64 = 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1);

pub struct SignalFd {
    kernel: &'static Kernel,
    mask: AtomicU64,
}

impl SignalFd {
    pub fn new(kernel: &'static Kernel) -> Self {
        Self {
            kernel,
            mask: AtomicU64::new(0),
        }
    }

    pub fn set_mask(&self, mask: u64) {
        self.mask.store(mask & !UNREADABLE, Ordering::SeqCst);
        self.kernel.signal_arrivals.notify_all();
    }

    fn mask(&self) -> u64 {
        self.mask.load(Ordering::SeqCst)
    }
}

impl Channel for SignalFd {
    fn read_as(&self, caller: &dyn Caller, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        ensure!(into.len() >= RECORD_LEN, EINVAL, "no room for a signal");
        let mut done = 0;
        for record in into.as_chunks_mut::<RECORD_LEN>().0 {
            let Some(info) = Task::of(caller).take_signal_info(self.mask()) else {
                break;
            };
            *record = info;
            done += RECORD_LEN;
        }
        if done == 0 {
            Err(WOULD_BLOCK)
        } else {
            Ok(done)
        }
    }

    fn poll_as(&self, caller: &dyn Caller) -> u32 {
        bits_if(Task::of(caller).has_pending(self.mask()), POLLIN)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.kernel.signal_arrivals)
    }
}
