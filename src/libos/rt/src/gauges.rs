//! Keeps the host's [`bellows_abi::entry::Gauges`] current, with no exit and no timer.
//!
//! The host sees pages come and go anyway, but not which of them a program has freed. So it is
//! told that only where it may also ask for logs.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, fence};

use crate::{heap, host, memory};

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_ALLOWED: AtomicBool = AtomicBool::new(false);

/// `is_allowed` says whether the host learns more than the total.
pub(crate) fn start(is_allowed: bool) {
    IS_ALLOWED.store(is_allowed, Relaxed);
    IS_STARTED.store(true, SeqCst);
    publish();
}

/// To be called after work that may have changed a page's state.
pub fn publish() {
    if !IS_STARTED.load(SeqCst) {
        return;
    }
    let is_allowed = IS_ALLOWED.load(Relaxed);
    let gauges = &host::shared().gauges;
    if is_allowed {
        gauges.heap_bytes.store(heap::in_use() as u64, Relaxed);
    }
    let mut usage = memory::manager().usage();
    loop {
        gauges.held.store(usage.held as u64, Relaxed);
        if is_allowed {
            gauges.in_use.store(usage.in_use as u64, Relaxed);
            gauges.cached.store(usage.cached as u64, Relaxed);
            gauges.pending.store(usage.pending as u64, Relaxed);
        }
        // These stores may have covered another thread's newer ones, which nothing would mend
        // while the enclave idles.
        fence(SeqCst);
        let latest = memory::manager().usage();
        if latest == usage || !is_allowed && latest.held == usage.held {
            return;
        }
        usage = latest;
    }
}
