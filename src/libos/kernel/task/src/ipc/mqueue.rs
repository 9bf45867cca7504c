//! POSIX message queues.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use bellows_base::errno::{RESTART, Result};
use bellows_base::time::Deadline;
use bellows_base::wait::{WaitQueue, WaiterExt, Woken};
use bellows_base::{ensure, error};
use bellows_fs::Channel;
use bellows_fs::channel::{READABLE, WOULD_BLOCK, WRITABLE, bits_if};
use bellows_rt::Mutex;

use crate::ipc::table::lasting;
use crate::{Kernel, Task, process};
/// The most queues, and the default and the most for a queue's messages and their length.
pub const MAX_POSIX_QUEUES: usize = 256;
pub const DEFAULT_SHAPE: [usize; 2] = [10, 8192];
pub const PRIVILEGED_SHAPE: [usize; 2] = [65_536, 16 << 20];

pub struct PosixQueue {
    pub owner: [u32; 2],
    pub mode: u32,
    /// The most messages, and the most bytes in one.
    pub shape: [usize; 2],
    state: Mutex<State>,
    changes: WaitQueue,
}

#[derive(Default)]
struct State {
    /// By falling priority, and then by age.
    messages: BTreeMap<(Reverse<u32>, u64), Vec<u8>>,
    sent: u64,
    /// The threads that wait to receive, who get a message before any notification is sent.
    receivers: usize,
    notification: Option<Subscription>,
}

pub type Delivery = Box<dyn FnOnce(Option<&Task>) + Send>;

/// What `mq_notify` has asked for. `deliver` gets the sender, or `None` if it is withdrawn.
pub struct Subscription {
    pub pid: u32,
    pub deliver: Delivery,
}

/// An open queue.
pub struct QueueEnd {
    pub queue: Arc<PosixQueue>,
    pub opener: u32,
}

impl PosixQueue {
    pub fn new(owner: [u32; 2], mode: u32, shape: [usize; 2]) -> Arc<Self> {
        Arc::new(Self {
            owner,
            mode,
            shape,
            state: Mutex::default(),
            changes: WaitQueue::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.state.lock().messages.len()
    }

    fn wait<T>(
        &self,
        task: &Task,
        limit: WaitLimit,
        attempt: impl Fn() -> Option<Result<T>>,
    ) -> Result<T> {
        let result = match limit {
            WaitLimit::Never => attempt().unwrap_or(Err(WOULD_BLOCK)),
            WaitLimit::Until(deadline) => task
                .wait_for(&[&self.changes], deadline, attempt)
                .unwrap_or_else(|woken| match woken {
                    Woken::ByDeadline => Err(error!(ETIMEDOUT, "the queue has not changed")),
                    Woken::BySignal => Err(RESTART),
                }),
        };
        result.inspect(|_| self.changes.notify_all())
    }

    pub fn send(&self, task: &Task, text: &[u8], priority: u32, limit: WaitLimit) -> Result<()> {
        let subscription = self.wait(task, limit, || {
            let state = &mut *self.state.lock();
            (state.messages.len() < self.shape[0]).then(|| {
                lasting(text.len(), || {
                    let is_news = state.messages.is_empty() && state.receivers == 0;
                    state.sent += 1;
                    state
                        .messages
                        .insert((Reverse(priority), state.sent), text.into());
                    Ok(state.notification.take_if(|_| is_news))
                })
            })
        })?;
        subscription
            .into_iter()
            .for_each(|it| (it.deliver)(Some(task)));
        Ok(())
    }

    pub fn receive(&self, task: &Task, limit: WaitLimit) -> Result<(u32, Vec<u8>)> {
        self.state.lock().receivers += 1;
        let take = || {
            self.state
                .lock()
                .messages
                .pop_first()
                .map(|((priority, _), text)| Ok((priority.0, text)))
        };
        let result = self.wait(task, limit, take);
        self.state.lock().receivers -= 1;
        result
    }

    pub fn subscribe(&self, kernel: &Kernel, new: Subscription) -> Result<()> {
        let holder = self.state.lock().notification.as_ref().map(|it| it.pid);
        if let Some(pid) =
            holder.filter(|&pid| process::exit_watch(kernel, pid).is_none_or(|it| it.has_exited()))
        {
            self.unsubscribe(pid);
        }
        let mut state = self.state.lock();
        ensure!(
            state.notification.is_none(),
            EBUSY,
            "a process is to be notified already"
        );
        state.notification = Some(new);
        Ok(())
    }

    pub fn unsubscribe(&self, pid: u32) {
        let old = self.state.lock().notification.take_if(|it| it.pid == pid);
        old.into_iter().for_each(|it| (it.deliver)(None));
    }
}

/// How long a call may wait.
#[derive(Clone, Copy)]
pub enum WaitLimit {
    Never,
    Until(Option<Deadline>),
}

impl Drop for QueueEnd {
    fn drop(&mut self) {
        self.queue.unsubscribe(self.opener);
    }
}

impl Channel for QueueEnd {
    fn poll(&self) -> u32 {
        let count = self.queue.count();
        bits_if(count > 0, READABLE) | bits_if(count < self.queue.shape[0], WRITABLE)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue.changes)
    }
}
