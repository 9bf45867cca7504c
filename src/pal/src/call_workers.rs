//! The workers that serve short host calls from the ring.
//!
//! A posted word is used as a block only if a live thread has registered that address. The block
//! is the worker's from its claim to its finish, since the caller only spins or comes out to wait.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{hint, io, ptr, thread};

use bellows_abi::call::HostCall;
use bellows_abi::call_ring::{CALL_SLOTS, Slot};
use bellows_abi::entry::CallBlock;
use bellows_emu::Role;
use bellows_worker::futex;
use parking_lot::RwLock;

use crate::calls::{Host, decode};
use crate::error::Error;

static BLOCKS: RwLock<Option<HashSet<usize>>> = RwLock::new(None);

/// Lets workers use the block at `address` until [`forget_block`].
pub(crate) fn register_block(address: usize) {
    BLOCKS.write().get_or_insert_default().insert(address);
}

/// Returns once no worker uses the block.
pub(crate) fn forget_block(address: usize) {
    BLOCKS.write().get_or_insert_default().remove(&address);
}

/// The host's end of one slot.
#[derive(Default)]
struct CallWorker {
    is_started: AtomicBool,
    wakes: AtomicU32,
}

/// The host's end of the ring.
#[derive(Default)]
pub(crate) struct CallWorkers([CallWorker; CALL_SLOTS]);

impl Host {
    /// Wakes a slot's worker, which starts on first use.
    pub(crate) fn wake_call_worker(self: &Arc<Self>, slot: usize) -> io::Result<()> {
        let worker = self
            .call_workers
            .0
            .get(slot)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let is_new = worker.wake(&self.common.shared.calls[slot]);
        if !is_new || !self.hook.has_workers() {
            return Ok(());
        }
        self.spawn("call-worker", Role::Worker, move |host| {
            let serve = |block: &mut CallBlock| host.serve_posted(slot, block);

            Some(Err(host.call_workers.0[slot].work(
                &host.common.shared.calls[slot],
                host.hook.spin(),
                || host.hook.is_awaited(slot),
                serve,
            )))
        })
    }

    fn serve_posted(self: &Arc<Self>, slot: usize, block: &mut CallBlock) -> Result<(), Error> {
        let call @ (HostCall::File(_) | HostCall::Socket(_)) = decode(block)? else {
            return Err(Error::BadRequest(
                "the ring holds a call that is not short".into(),
            ));
        };
        self.recorder.count_exitless();
        let end = self.hook.answer_posted(self, slot, call, block);
        end.transpose().map(drop)
    }
}

impl CallWorker {
    /// Wakes the worker, and says whether its thread has yet to be started.
    fn wake(&self, slot: &Slot) -> bool {
        slot.open();
        self.wakes.fetch_add(1, Ordering::Release);
        futex::wake(&self.wakes);
        !self.is_started.swap(true, Ordering::Relaxed)
    }

    /// Serves `slot` until a call is impossible. It spins afresh whenever `is_awaited` holds.
    fn work(
        &self,
        slot: &Slot,
        spin: Duration,
        is_awaited: impl Fn() -> bool,
        serve: impl Fn(&mut CallBlock) -> Result<(), Error>,
    ) -> Error {
        let mut busy_at = Instant::now();
        loop {
            if let Some(address) = slot.claim() {
                if let Err(error) = with_block(address, &serve) {
                    return error;
                }
                slot.finish();
                busy_at = Instant::now();
            } else if is_awaited() {
                busy_at = Instant::now();
            } else if busy_at.elapsed() < spin {
                hint::spin_loop();
            } else {
                let wakes = self.wakes.load(Ordering::Acquire);
                if slot.close() || slot.is_closed() {
                    futex::wait(&self.wakes, wakes, None);
                    busy_at = Instant::now();
                } else {
                    thread::yield_now();
                }
            }
        }
    }
}

fn with_block(
    address: usize,
    serve: impl Fn(&mut CallBlock) -> Result<(), Error>,
) -> Result<(), Error> {
    let blocks = BLOCKS.read();
    if !blocks.as_ref().is_some_and(|all| all.contains(&address)) {
        return Err(Error::BadRequest(format!("{address:#x} is no call block")));
    }
    // SAFETY: the block stays mapped while `blocks` is held, and its thread has lent it.
    serve(unsafe { &mut *ptr::with_exposed_provenance_mut(address) })
}
