//! Open files that keep their own state: devices, streams, pipes, sockets and event sources.

use alloc::sync::{Arc, Weak};
use core::any::Any;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use bellows_abi::file_call::Seek;
use bellows_base::errno::{Error, INTERRUPTED, RESTART, Result};
use bellows_base::error;
use bellows_base::time::Deadline;
use bellows_base::wait::{Observer, WaitQueue, WaiterExt, Woken};
use linux_raw_sys::errno::EAGAIN;
use linux_raw_sys::general::{O_NONBLOCK, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM};

use crate::Caller;
use crate::inode::NO_SUCH_CONTROL;
use crate::open_file::OpenFile;

pub const READABLE: u32 = POLLIN | POLLRDNORM;
pub const WRITABLE: u32 = POLLOUT | POLLWRNORM;
pub const WOULD_BLOCK: Error = error!(EAGAIN, "the call would block");
pub const NOT_SEEKABLE: Error = error!(ESPIPE, "a stream has no offsets");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// An open file that keeps its own position, if it has one. Dropping it closes it.
///
/// No method waits: one that cannot go on gives EAGAIN. The calls do all blocking, restarting and
/// SIGPIPE.
pub trait Channel: Any + Send + Sync {
    /// `into` holds stale bytes, so all that are counted must be written. `offset` is `None` if
    /// the channel [`may_block`](Self::may_block).
    fn read(&self, _offset: Option<u64>, _into: &mut [u8]) -> Result<usize> {
        Err(error!(EINVAL, "the file cannot be read"))
    }

    fn write(&self, _offset: Option<u64>, _bytes: &[u8]) -> Result<usize> {
        Err(error!(EINVAL, "the file cannot be written"))
    }

    fn seek(&self, _to: Seek) -> Result<u64> {
        Err(NOT_SEEKABLE)
    }

    /// The `POLL*` bits that hold now. It runs without a turn, perhaps under an epoll's lock, so
    /// it must not notify a queue.
    fn poll(&self) -> u32 {
        READABLE | WRITABLE
    }

    /// Notified whenever a bit of [`poll`](Self::poll) may have been set, and at all new input.
    /// A channel without one is always ready, and `epoll` refuses it.
    fn queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// [`read`](Self::read), for a channel that depends on who asks.
    fn read_as(&self, _caller: &dyn Caller, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        self.read(offset, into)
    }

    /// [`write`](Self::write), for a channel that depends on who asks.
    fn write_as(&self, _caller: &dyn Caller, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        self.write(offset, bytes)
    }

    /// [`poll`](Self::poll), for a channel that depends on who asks.
    fn poll_as(&self, _caller: &dyn Caller) -> u32 {
        self.poll()
    }

    /// Whether it is a stream: it has no offsets, and one call reads from it only once.
    fn may_block(&self) -> bool {
        self.queue().is_some()
    }

    /// Whether such a transfer can block in the host after all, and so runs in [`run_blocking`](bellows_base::wait::Waiter::run_blocking).
    fn blocks_in_host(&self, _direction: Direction) -> bool {
        false
    }

    fn is_terminal(&self) -> bool {
        false
    }

    /// Whether each transfer is one message, which must not be split into pieces.
    fn keeps_records(&self) -> bool {
        false
    }

    /// How long a blocking call waits before it gives EAGAIN.
    fn timeout(&self, _direction: Direction) -> Option<Duration> {
        None
    }

    /// Hears of new status flags, and may refuse them.
    fn set_flags(&self, _flags: u32) -> Result<()> {
        Ok(())
    }

    /// An `ioctl`, with the data that it takes or gives.
    fn control(&self, _request: u32, _data: &mut [u8]) -> Result<()> {
        Err(NO_SUCH_CONTROL)
    }

    fn sync(&self) -> Result<()> {
        Err(error!(EINVAL, "the file cannot be synced"))
    }

    fn resize(&self, _size: u64) -> Result<()> {
        Err(error!(EINVAL, "the file has no size"))
    }

    /// Whether it is `/dev/zero`, the only one that can be mapped.
    fn is_zeros(&self) -> bool {
        false
    }
}

/// `bits` if the condition holds.
pub fn bits_if(condition: bool, bits: u32) -> u32 {
    if condition { bits } else { 0 }
}

/// Answers an `ioctl` that gives an int.
pub fn give_count(data: &mut [u8], count: usize) -> Result<()> {
    let int = data.first_chunk_mut().ok_or(NO_SUCH_CONTROL)?;
    *int = i32::try_from(count).unwrap_or(i32::MAX).to_ne_bytes();
    Ok(())
}

/// Repeats `attempt`, which runs with the turn, until it gives anything but EAGAIN.
pub fn block_on<T>(
    caller: &dyn Caller,
    file: &OpenFile,
    direction: Direction,
    dont_wait: bool,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let would_block = |result: &Result<T>| matches!(result, Err(error) if error.errno == EAGAIN);
    let first = attempt();
    if direction == Direction::Write && would_block(&first) {
        file.note_full();
    }
    if !would_block(&first) || dont_wait || file.flags() & O_NONBLOCK != 0 {
        return first;
    }
    let Some((channel, queue)) = file.channel().zip(file.queue()) else {
        return first;
    };
    let deadline = channel.timeout(direction).map(Deadline::after);
    // Readiness does not promise that this very attempt succeeds, so each notification earns one.
    let latch = Latch::on(queue);
    let is_set = || latch.take();
    loop {
        let result = attempt();
        if !would_block(&result) {
            return result;
        }
        match (
            caller.wait_for(&[queue, &latch.state.waiter], deadline, is_set),
            deadline,
        ) {
            (Ok(()), _) => {}
            (Err(Woken::ByDeadline), _) => return result,
            (Err(Woken::BySignal), None) => return Err(RESTART),
            (Err(Woken::BySignal), Some(_)) => return Err(INTERRUPTED),
        }
    }
}

/// Remembers that a queue was notified, for as long as it lives.
struct Latch<'a> {
    source: &'a WaitQueue,
    state: Arc<LatchState>,
}

#[derive(Default)]
struct LatchState {
    is_set: AtomicBool,
    waiter: WaitQueue,
}

impl Observer for LatchState {
    fn notify(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        self.waiter.notify_all();
    }
}

impl<'a> Latch<'a> {
    fn on(source: &'a WaitQueue) -> Self {
        let state = Arc::default();
        let latch = Self { source, state };
        source.subscribe(latch.observer());
        latch
    }

    fn observer(&self) -> Weak<dyn Observer> {
        Arc::<LatchState>::downgrade(&self.state)
    }

    fn take(&self) -> Option<()> {
        self.state
            .is_set
            .swap(false, Ordering::SeqCst)
            .then_some(())
    }
}

impl Drop for Latch<'_> {
    fn drop(&mut self) {
        self.source.unsubscribe(&self.observer());
    }
}
