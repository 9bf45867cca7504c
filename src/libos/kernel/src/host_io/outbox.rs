//! What waits to go to the host with the next batch.
//!
//! The host carries out batches in the order of their numbers, so whoever takes one must bring it
//! to the host at once.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{Batch, Order, SocketCall};
use bellows_rt::executor::{self, Channel};
use bellows_rt::{Mutex, clock, host};
use zerocopy::IntoBytes;

const CAPACITY: usize = 256 << 10;
/// The longest that a write waits for a thread to block or poll.
const MAX_DELAY: Duration = Duration::from_micros(500);
/// The looks at an unused outbox after which the courier sleeps. Waking it costs an exit.
const IDLE_LOOKS: u32 = 4;

static OUTBOX: Mutex<Outbox> = Mutex::new(Outbox {
    orders: Vec::new(),
    number: 1,
    first_write: None,
    writes: 0,
    doorbell: None,
    is_courier_awake: false,
});
/// Batches up to this one are known to have been carried out.
static DONE: AtomicU64 = AtomicU64::new(0);
static HAS_WRITES: AtomicBool = AtomicBool::new(false);
static WAS_USED: AtomicBool = AtomicBool::new(false);

struct Outbox {
    orders: Vec<u8>,
    /// The number that they will go under.
    number: u64,
    first_write: Option<Duration>,
    writes: u64,
    doorbell: Option<&'static Channel<()>>,
    is_courier_awake: bool,
}

impl Outbox {
    fn push(&mut self, handle: Handle, bytes: &[u8]) -> Option<()> {
        let size = size_of::<Order>() + bytes.len();
        (self.orders.len() + size <= CAPACITY).then_some(())?;
        self.orders.try_reserve(size).ok()?;
        self.orders.extend_from_slice(
            Order {
                handle,
                len: bytes.len(),
            }
            .as_bytes(),
        );
        self.orders.extend_from_slice(bytes);
        Some(())
    }
}

/// Lets the host read another chunk ahead, and says whether there was room to say so.
pub fn allow_reading_ahead(handle: Handle) -> bool {
    OUTBOX.lock().push(handle, &[]).is_some()
}

/// Queues bytes, of which there must be some, and returns their batch; `None` if they do not fit.
pub fn queue(handle: Handle, bytes: &[u8]) -> Option<u64> {
    let mut outbox = OUTBOX.lock();
    outbox.push(handle, bytes)?;
    outbox.writes += 1;
    if outbox.first_write.is_none() {
        outbox.first_write = Some(clock::uptime());
        HAS_WRITES.store(true, SeqCst);
        WAS_USED.store(true, SeqCst);
    }
    if !mem::replace(&mut outbox.is_courier_awake, true) {
        let doorbell = outbox.doorbell.get_or_insert_with(|| {
            let doorbell = &*Box::leak(Box::new(Channel::new(1)));
            executor::spawn(courier(doorbell)).detach();
            doorbell
        });
        _ = doorbell.try_send(());
    }
    Some(outbox.number)
}

/// Returns once the host has carried out a batch.
pub fn settle(number: u64) {
    if number > DONE.load(SeqCst) {
        submit();
    }
}

pub(super) fn was_used() -> bool {
    WAS_USED.load(SeqCst)
}

/// Takes the batch, for `call` to bring to the host.
pub(super) fn ship<T>(call: impl FnOnce(Batch, &[u8]) -> T) -> T {
    let mut outbox = OUTBOX.lock();
    let (mut orders, number) = (mem::take(&mut outbox.orders), outbox.number);
    outbox.number += 1;
    outbox.first_write = None;
    HAS_WRITES.store(false, SeqCst);
    drop(outbox);
    let result = call(
        Batch {
            number,
            len: orders.len(),
        },
        &orders,
    );
    DONE.fetch_max(number, SeqCst);
    let mut outbox = OUTBOX.lock();
    if outbox.orders.capacity() == 0 {
        orders.clear();
        outbox.orders = orders;
    }
    result
}

pub(super) fn submit() {
    // A host that fails it has dropped data, as the network might.
    _ = ship(|batch, orders| host::call(HostCall::Socket(SocketCall::Submit(batch)), orders));
}

pub(super) fn submit_writes() {
    if HAS_WRITES.load(SeqCst) {
        submit();
    }
}

/// Sends the writes that no thread has taken along in time.
async fn courier(doorbell: &Channel<()>) {
    let (mut seen, mut idle_looks) = (0, IDLE_LOOKS);
    loop {
        if idle_looks == IDLE_LOOKS {
            doorbell.receive().await;
        }
        let first_write = {
            let mut outbox = OUTBOX.lock();
            let is_idle = mem::replace(&mut seen, outbox.writes) == outbox.writes;
            idle_looks = if is_idle && outbox.first_write.is_none() {
                idle_looks % IDLE_LOOKS + 1
            } else {
                0
            };
            outbox.is_courier_awake = idle_looks < IDLE_LOOKS;
            outbox.first_write
        };
        let age = first_write.map_or(Duration::ZERO, |time| clock::uptime().abs_diff(time));
        if age >= MAX_DELAY {
            submit();
        } else if idle_looks < IDLE_LOOKS {
            executor::sleep(MAX_DELAY - age).await;
        }
    }
}
