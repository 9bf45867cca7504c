//! Threads made on demand. One that has finished its job waits a while for another, and then
//! gives its pages back.

use super::handover::park_movably;
use super::ready::release_ready;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use bellows_abi::layout::{HELPER_THREAD, PROGRAM_THREAD};
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use bellows_abi::call::HostCall;
use spin::Lazy;

use super::control::{Handle, Job, current, park};
use super::tcs::Slot;
use crate::executor::Channel;
use crate::{Mutex, clock, fatal, heap, host};

/// How long an idle thread is kept. Making one takes about a millisecond.
const IDLE_TIME: Duration = Duration::from_millis(250);
/// How often [`end_idle`] looks whether the threads have gone.
const POLL: Duration = Duration::from_millis(1);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    slots: BTreeMap::new(),
    idle: Vec::new(),
    ended: Vec::new(),
    leaving: 0,
});
/// Says that `Pool::ended` has grown.
static DOORBELL: Lazy<Channel<()>> = Lazy::new(|| Channel::new(1));

struct Pool {
    /// By the top of the stack.
    slots: BTreeMap<usize, Slot>,
    /// Newest last, so that the oldest run out of time.
    idle: Vec<Handle>,
    ended: Vec<Slot>,
    /// The threads that will take no more jobs, and still have their pages.
    leaving: usize,
}

/// There is no memory for another thread, or the host will not start one.
#[derive(Clone, Copy, Debug)]
pub struct NoThread;

/// Runs `job` on another thread.
pub fn spawn(job: impl FnOnce() + Send + 'static) -> Result<(), NoThread> {
    let job: Job = Box::new(job);
    let idle = POOL.lock().idle.pop();
    if let Some(handle) = idle {
        *handle.0.job.lock() = Some(job);
        handle.unpark();
        return Ok(());
    }
    let handle = start(PROGRAM_THREAD)?;
    // The job follows the answer, so that a host which starts the thread and denies it gains nothing.
    *handle.0.job.lock() = Some(job);
    handle.unpark();
    Ok(())
}

/// Starts a thread that stays in [`crate::background::help`] for good.
pub(crate) fn start_helper() -> Result<Handle, NoThread> {
    start(HELPER_THREAD)
}

fn start(index: usize) -> Result<Handle, NoThread> {
    let slot = heap::with_relief(|| Slot::make(index)).ok_or(NoThread)?;
    let handle = slot.handle.clone();
    let tcs = handle.carrier().tcs;
    POOL.lock().slots.insert(handle.0.stack.top, slot);
    let is_helper = index == HELPER_THREAD;
    if host::call(HostCall::StartThread { tcs, is_helper }, &[]).is_err() {
        let slot = POOL.lock().slots.remove(&handle.0.stack.top);
        slot.into_iter().for_each(Slot::destroy);
        return Err(NoThread);
    }
    Ok(handle)
}

/// The life of a thread that [`spawn`] made.
pub(crate) fn serve() -> ! {
    let handle = current();
    let mut idle_since = None;
    loop {
        let job = handle.0.job.lock().take();
        if let Some(job) = job {
            job();
            POOL.lock().idle.push(handle.clone());
            idle_since = Some(clock::uptime());
            continue;
        }
        if handle.0.is_dismissed.swap(false, SeqCst) {
            let mut pool = POOL.lock();
            if can_end(&handle) {
                pool.end(&handle);
                break;
            }
            pool.leaving -= 1;
            pool.idle.push(handle.clone());
        }
        match idle_since.map(|since| IDLE_TIME.saturating_sub(clock::uptime().abs_diff(since))) {
            Some(Duration::ZERO) if can_end(&handle) && retire(&handle) => break,
            // Unless its carrier keeps it, it was taken from the idle list, and a job is coming.
            Some(Duration::ZERO) => idle_since = None,
            left => park_movably(left, &mut None),
        }
    }
    release_ready();
    drop(handle);
    _ = DOORBELL.try_send(());
    host::hint(HostCall::EndThread);
    fatal::halt()
}

/// A carrier that the loader made lasts as long as the enclave, whichever thread it has by now.
fn can_end(handle: &Handle) -> bool {
    handle.carrier().pages.is_some()
}

fn retire(handle: &Handle) -> bool {
    let mut pool = POOL.lock();
    let Some(index) = pool.idle.iter().position(|idle| idle == handle) else {
        return false;
    };
    pool.idle.remove(index);
    pool.leaving += 1;
    pool.end(handle);
    true
}

impl Pool {
    fn end(&mut self, handle: &Handle) {
        let slot = self.slots.remove(&handle.0.stack.top);
        self.ended.extend(slot);
    }
}

/// Ends the idle threads now, and waits up to `timeout` until their pages are free.
pub fn end_idle(timeout: Duration) {
    let mut pool = POOL.lock();
    let idle = core::mem::take(&mut pool.idle);
    pool.leaving += idle.len();
    drop(pool);
    for handle in idle {
        handle.0.is_dismissed.store(true, SeqCst);
        handle.unpark();
    }
    let start = clock::uptime();
    while POOL.lock().leaving > 0 && clock::uptime().abs_diff(start) < timeout {
        park(Some(POLL));
    }
}

/// The task that frees the pages of ended threads.
pub(crate) async fn reap() {
    loop {
        DOORBELL.receive().await;
        let ended = core::mem::take(&mut POOL.lock().ended);
        for slot in ended {
            host::hint(HostCall::JoinThread {
                tcs: slot.handle.carrier().tcs,
            });
            slot.destroy();
            POOL.lock().leaving -= 1;
            futures_lite::future::yield_now().await;
        }
    }
}
