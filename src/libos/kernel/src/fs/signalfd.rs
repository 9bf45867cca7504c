//! A file from which a thread reads its own pending signals.

use core::sync::atomic::{AtomicU64, Ordering};

use linux_raw_sys::general::{POLLIN, SIGKILL, SIGSTOP};

use super::channel::{Channel, WOULD_BLOCK, bits_if};
use crate::errno::{Result, ensure};
use crate::signal::ARRIVALS;
use crate::task::Task;
use crate::wait::WaitQueue;

/// The size of `struct signalfd_siginfo`.
const RECORD_LEN: usize = 128;
const UNREADABLE: u64 = 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1);

#[derive(Default)]
pub struct SignalFd {
    mask: AtomicU64,
}

impl SignalFd {
    pub fn set_mask(&self, mask: u64) {
        self.mask.store(mask & !UNREADABLE, Ordering::SeqCst);
        ARRIVALS.notify_all();
    }

    fn mask(&self) -> u64 {
        self.mask.load(Ordering::SeqCst)
    }
}

impl Channel for SignalFd {
    fn read_as(&self, task: &Task, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        ensure!(into.len() >= RECORD_LEN, EINVAL, "no room for a signal");
        let mut done = 0;
        for record in into.as_chunks_mut::<RECORD_LEN>().0 {
            let Some(info) = task.take_signal_info(self.mask()) else {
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

    fn poll_as(&self, task: &Task) -> u32 {
        bits_if(task.has_pending(self.mask()), POLLIN)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&ARRIVALS)
    }
}
