//! What waits to go to the host with the next batch.
//!
//! The host carries out batches in the order of their numbers, so whoever takes one must bring it
//! to the host at once.

use crate::rt::executor::Pulse;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{Batch, Order, SocketCall};
use zerocopy::IntoBytes;

use super::HostIo;
use crate::rt::executor::Channel;
use crate::rt::{Mutex, clock, executor, host};

const CAPACITY: usize = 256 << 10;
/// A write that has waited this long for a thread to block or poll is sent at the next tick.
const PATIENCE: Duration = Duration::from_micros(300);
/// The looks at an unused outbox after which the flusher sleeps. Waking it costs an exit.
const IDLE_LOOKS: u32 = 4;

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    /// Batches up to this one are known to have been carried out.
    done: AtomicU64,
    has_writes: AtomicBool,
    was_used: AtomicBool,
    /// It changes under the lock of `queue`.
    is_flusher_awake: AtomicBool,
    /// The chances to use the flusher while it sleeps.
    chances: Pulse,
}

#[derive(Default)]
struct Queue {
    orders: Vec<u8>,
    /// The number of the batch before theirs.
    shipped: u64,
    first_write: Option<Duration>,
    /// How often the flusher has been needed.
    uses: u64,
    doorbell: Option<&'static Channel<()>>,
}

impl Queue {
    fn push(&mut self, order: Order, bytes: &[u8]) -> Option<()> {
        let size = size_of::<Order>() + bytes.len();
        (self.orders.len() + size <= CAPACITY).then_some(())?;
        self.orders.try_reserve(size).ok()?;
        self.orders.extend_from_slice(order.as_bytes());
        self.orders.extend_from_slice(bytes);
        Some(())
    }
}

impl HostIo {
    /// Lets the host read another chunk ahead, and says whether there was room to say so.
    pub fn allow_reading_ahead(&self, handle: Handle) -> bool {
        self.outbox
            .queue
            .lock()
            .push(Order { handle, len: 0 }, &[])
            .is_some()
    }

    /// Queues bytes, of which there must be some, and returns their batch; `None` if they do not fit.
    pub fn queue_write(&'static self, handle: Handle, bytes: &[u8]) -> Option<u64> {
        let mut outbox = self.outbox.queue.lock();
        outbox.push(
            Order {
                handle,
                len: bytes.len(),
            },
            bytes,
        )?;
        if outbox.first_write.is_none() {
            outbox.first_write = Some(clock::uptime());
            self.outbox.has_writes.store(true, SeqCst);
            self.outbox.was_used.store(true, SeqCst);
        }
        self.use_flusher(&mut outbox);
        Some(outbox.shipped + 1)
    }

    pub(super) fn start_flusher(&'static self) {
        self.use_flusher(&mut self.outbox.queue.lock());
    }

    fn use_flusher(&'static self, outbox: &mut Queue) {
        outbox.uses += 1;
        if !self.outbox.is_flusher_awake.swap(true, SeqCst) {
            let doorbell = outbox.doorbell.get_or_insert_with(|| {
                let doorbell = &*Box::leak(Box::new(Channel::new(1)));
                executor::spawn(self.flusher(doorbell)).detach();
                doorbell
            });
            _ = doorbell.try_send(());
        }
    }

    /// Has a socket closed by the batch that holds its last bytes, if that has yet to be shipped.
    pub fn queue_close(&self, handle: Handle, batch: u64) -> bool {
        let (mut outbox, len) = (self.outbox.queue.lock(), Order::CLOSE);
        batch > outbox.shipped && outbox.push(Order { handle, len }, &[]).is_some()
    }

    /// Returns once the host has carried out a batch.
    pub fn settle(&self, number: u64) {
        if number > self.outbox.done.load(SeqCst) {
            self.submit();
        }
    }

    pub(super) fn was_used(&self) -> bool {
        self.outbox.was_used.load(SeqCst)
    }

    /// Takes the batch, for `call` to bring to the host.
    pub(super) fn ship<T>(&self, call: impl FnOnce(Batch, &[u8]) -> T) -> T {
        let mut outbox = self.outbox.queue.lock();
        outbox.shipped += 1;
        let (mut orders, number) = (mem::take(&mut outbox.orders), outbox.shipped);
        outbox.first_write = None;
        self.outbox.has_writes.store(false, SeqCst);
        drop(outbox);
        let result = call(
            Batch {
                number,
                len: orders.len(),
            },
            &orders,
        );
        self.outbox.done.fetch_max(number, SeqCst);
        let mut outbox = self.outbox.queue.lock();
        if outbox.orders.capacity() == 0 {
            orders.clear();
            outbox.orders = orders;
        }
        result
    }

    pub(super) fn submit(&self) {
        // A host that fails it has dropped data, as the network might.
        _ = self
            .ship(|batch, orders| host::call(HostCall::Socket(SocketCall::Submit(batch)), orders));
    }

    /// Whether it pays to leave work to the flusher's care, which takes an exit at each tick.
    pub fn is_busy(&self) -> bool {
        self.outbox.is_flusher_awake.load(SeqCst) || self.outbox.chances.beat()
    }

    pub(super) fn has_writes(&self) -> bool {
        self.outbox.has_writes.load(SeqCst)
    }

    pub(super) fn submit_writes(&self) {
        if self.has_writes() {
            self.submit();
        }
    }

    /// Sends the writes that no thread has taken along in time, and sees to it that some thread polls.
    async fn flusher(&'static self, doorbell: &Channel<()>) {
        let (mut seen, mut idle_looks) = (0, IDLE_LOOKS);
        loop {
            if idle_looks == IDLE_LOOKS {
                doorbell.receive().await;
            }
            let is_neglected = self.watch_neglect();
            let first_write = {
                let outbox = self.outbox.queue.lock();
                let is_idle = mem::replace(&mut seen, outbox.uses) == outbox.uses && !is_neglected;
                idle_looks = if is_idle && outbox.first_write.is_none() {
                    idle_looks % IDLE_LOOKS + 1
                } else {
                    0
                };
                self.outbox
                    .is_flusher_awake
                    .store(idle_looks < IDLE_LOOKS, SeqCst);
                outbox.first_write
            };
            let age = first_write.map_or(Duration::ZERO, |time| clock::uptime().abs_diff(time));
            if age >= PATIENCE {
                self.submit();
            } else if idle_looks < IDLE_LOOKS {
                executor::tick().await;
            }
        }
    }
}
