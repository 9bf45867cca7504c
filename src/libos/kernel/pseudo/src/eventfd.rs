//! A counter that can be waited for.

use bellows_abi::file_call::Seek;
use bellows_base::errno::{Error, Result};
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_fs::channel::{Channel, WOULD_BLOCK, bits_if};
use bellows_rt::Mutex;
use linux_raw_sys::general::{EFD_SEMAPHORE, POLLIN, POLLOUT};

const MAX_COUNT: u64 = u64::MAX - 1;
pub const SHORT_COUNT: Error = error!(EINVAL, "a count has 8 bytes");

pub struct EventFd {
    count: Mutex<u64>,
    /// The most that one read takes.
    step: u64,
    queue: WaitQueue,
}

impl EventFd {
    pub fn new(count: u32, flags: u32) -> Self {
        Self {
            count: Mutex::new(count.into()),
            step: if flags & EFD_SEMAPHORE == 0 {
                MAX_COUNT
            } else {
                1
            },
            queue: WaitQueue::default(),
        }
    }
}

impl Channel for EventFd {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let into = into.first_chunk_mut().ok_or(SHORT_COUNT)?;
        let mut count = self.count.lock();
        let taken = self.step.min(*count);
        if taken == 0 {
            return Err(WOULD_BLOCK);
        }
        *count -= taken;
        drop(count);
        *into = taken.to_ne_bytes();
        self.queue.notify_all();
        Ok(into.len())
    }

    fn write(&self, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        let more = u64::from_ne_bytes(*bytes.first_chunk().ok_or(SHORT_COUNT)?);
        ensure!(more <= MAX_COUNT, EINVAL, "the count is out of range");
        let mut count = self.count.lock();
        if more > MAX_COUNT - *count {
            return Err(WOULD_BLOCK);
        }
        *count += more;
        drop(count);
        self.queue.notify_all();
        Ok(size_of::<u64>())
    }

    fn seek(&self, _to: Seek) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self) -> u32 {
        let count = *self.count.lock();
        bits_if(count > 0, POLLIN) | bits_if(count < MAX_COUNT, POLLOUT)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn keeps_records(&self) -> bool {
        true
    }
}
