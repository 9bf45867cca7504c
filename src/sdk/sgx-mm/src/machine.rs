//! The manager, and its view of an SDK enclave.
//!
//! It calls these methods on pages that it owns, and accepts a new page only where its record has
//! none. A change of permissions is leaves alone: the call that asks for it has told the host.

#![allow(unsafe_code)]

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};
use core::time::Duration;

use bellows_abi::page::{PageRange, Perms};
use bellows_abi::policy::{Policy, Tuning, Zeroing};
use bellows_abi::ring::Ring;
use bellows_abi::sdk::Request;
use bellows_vm::{Job, Machine, Manager, Next, Page, RecordPage, contents};

use crate::args::TYPE_TRIM;
use crate::runtime::{self, Change, regular};
use crate::{host, records};

/// The clock only bounds the wait for the worker, so the nominal rate need not be the true one.
const TICKS_PER_NANOSECOND: u64 = 3;
/// How many audits are left out after one that found nothing.
const AUDIT_REST: u8 = 16;

/// The ABI offers no thread, so there is no background: a fault accepts what the worker has added.
pub static MANAGER: Manager = Manager::new(
    &Sdk,
    Tuning {
        commit_ahead: 16 << 20,
        zeroing: Zeroing::Free,
        background_trim: false,
        close_unmapped: false,
        ..Policy::Adaptive.tuning(0)
    },
    0,
);

static WANTS_AUDIT: AtomicBool = AtomicBool::new(false);
static AUDITS_TO_SKIP: AtomicU8 = AtomicU8::new(0);
/// Stands in when there is no worker. Nothing is ever posted on it.
static NO_RING: Ring = Ring::new();

/// Finds out which speculative pages were used, if the manager needs to know before it speculates again.
pub fn audit() {
    let rest = |left: u8| left.checked_sub(1);
    if WANTS_AUDIT.swap(false, Relaxed)
        && AUDITS_TO_SKIP.fetch_update(Relaxed, Relaxed, rest).is_err()
        && MANAGER.step(Job::Audit) == Next::Idle
    {
        AUDITS_TO_SKIP.store(AUDIT_REST, Relaxed);
    }
}

/// Finishes making a TCS of a committed page.
pub fn accept_tcs(page: PageRange) {
    // SAFETY: the page's owner has asked for this, and gives up its use as memory.
    unsafe { runtime::accept(page, Change::MadeTcs) }
}

struct Sdk;

impl Machine for Sdk {
    fn accept(&self, range: PageRange) {
        // SAFETY: see the module's note.
        unsafe { runtime::accept(range, Change::Added) }
    }

    fn accept_copy(&self, page: usize, content: &Page, perms: Perms) {
        // SAFETY: see the module's note.
        unsafe { runtime::accept_copy(page, content, perms) }
    }

    fn extend(&self, range: PageRange, perms: Perms) {
        runtime::extend(range, perms);
    }

    fn restrict(&self, range: PageRange, perms: Perms) {
        // SAFETY: see the module's note.
        unsafe { runtime::accept(range, Change::Restricted(perms)) }
    }

    fn trim(&self, range: PageRange) {
        // With these permissions on both sides, the host leaves its mapping as it is.
        let trimmed = TYPE_TRIM | u32::from(Perms::RW.bits());
        let ask =
            |from| runtime::modify_ocall(range, from, trimmed).unwrap_or_else(|_| runtime::abort());
        ask(regular(Perms::RW));
        // SAFETY: see the module's note.
        unsafe { runtime::accept(range, Change::Trimmed) };
        ask(trimmed);
    }

    fn populate(&self, range: PageRange) {
        host::hint(Request::Populate, Some(range));
    }

    fn ring(&self) -> &Ring {
        host::ring().unwrap_or(&NO_RING)
    }

    fn wake_worker(&self) {
        host::hint(Request::WakeWorker, None);
    }

    fn drain_ring(&self) {
        host::hint(Request::DrainRing, None);
    }

    fn zero(&self, range: PageRange) {
        // SAFETY: see the module's note; the manager zeroes only accepted, writable pages.
        unsafe { contents::zero(range) }
    }

    fn write(&self, page: usize, content: &Page) {
        // SAFETY: as for `zero`.
        unsafe { contents::write(page, content) }
    }

    fn is_zero(&self, page: usize) -> bool {
        // SAFETY: the manager reads only accepted, readable pages.
        unsafe { contents::is_zero(page) }
    }

    fn record_page(&self) -> Option<RecordPage> {
        records::take_page()
    }

    fn now(&self) -> Duration {
        // SAFETY: every SGX2 processor allows it in an enclave.
        Duration::from_nanos(unsafe { _rdtsc() } / TICKS_PER_NANOSECOND)
    }

    fn spinning_helps(&self) -> bool {
        host::ring().is_some()
    }

    fn idle_mark(&self) -> Option<u64> {
        None
    }

    fn schedule(&self, job: Job) {
        if job == Job::Audit {
            WANTS_AUDIT.store(true, Relaxed);
        }
    }
}
