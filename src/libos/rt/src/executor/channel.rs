//! A bounded channel from any thread to one task.

use core::future::poll_fn;
use core::task::Poll;

use atomic_waker::AtomicWaker;
use crossbeam_queue::ArrayQueue;

/// A queue with many senders and one receiver.
pub struct Channel<T> {
    queue: ArrayQueue<T>,
    receiver: AtomicWaker,
}

impl<T> Channel<T> {
    /// A channel that holds `capacity` messages, which must be at least 1.
    #[must_use]
    pub fn new(capacity: usize) -> Self {
        Self {
            queue: ArrayQueue::new(capacity),
            receiver: AtomicWaker::new(),
        }
    }

    /// Sends a message, or gives it back if the channel is full.
    pub fn try_send(&self, message: T) -> Result<(), T> {
        self.queue.push(message)?;
        self.receiver.wake();
        Ok(())
    }

    /// Waits for the next message.
    pub async fn receive(&self) -> T {
        poll_fn(|context| {
            self.receiver.register(context.waker());
            self.queue.pop().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
