//! Contexts for Linux's asynchronous I/O. Each request is done before `io_submit` returns.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use bellows_base::errno::Result;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_rt::Mutex;

use crate::Kernel;
/// Linux's `aio-max-nr`.
pub const MAX_SLOTS: usize = 65_536;

/// A process's contexts, by the address of the page that stands for each.
pub type Contexts = BTreeMap<usize, Arc<AioContext>>;

/// `struct io_event`: the caller's data, the request's address, and two results.
pub type Completion = [u64; 4];

pub struct AioContext {
    kernel: &'static Kernel,
    slots: usize,
    /// The requests that are being done or have not been collected.
    pending: AtomicUsize,
    done: Mutex<VecDeque<Completion>>,
    pub queue: WaitQueue,
}

impl AioContext {
    pub fn new(kernel: &'static Kernel, slots: usize) -> Result<Arc<Self>> {
        let this = Self {
            kernel,
            slots,
            pending: AtomicUsize::new(0),
            done: Mutex::default(),
            queue: WaitQueue::new(),
        };
        ensure!(
            kernel.aio_slots.fetch_add(slots, Relaxed) + slots <= MAX_SLOTS,
            EAGAIN,
            "aio-max-nr is reached"
        );
        Ok(Arc::new(this))
    }

    /// Runs a request, unless there is no room for its completion. An error has none.
    pub fn submit(&self, request: impl FnOnce() -> Result<Completion>) -> Result<()> {
        // Linux too has more room than was asked for, and programs have come to rely on it.
        let has_room = self.pending.fetch_add(1, Relaxed) < (2 * self.slots).max(127);
        let completion = has_room
            .then(request)
            .unwrap_or(Err(error!(EAGAIN, "the context is full")));
        let completion = completion.inspect_err(|_| _ = self.pending.fetch_sub(1, Relaxed))?;
        self.done.lock().push_back(completion);
        self.queue.notify_all();
        Ok(())
    }

    pub fn completed(&self) -> usize {
        self.done.lock().len()
    }

    pub fn collect(&self, most: usize) -> Vec<Completion> {
        let mut done = self.done.lock();
        let count = most.min(done.len());
        self.pending.fetch_sub(count, Relaxed);
        done.drain(..count).collect()
    }
}

impl Drop for AioContext {
    fn drop(&mut self) {
        self.kernel.aio_slots.fetch_sub(self.slots, Relaxed);
    }
}
