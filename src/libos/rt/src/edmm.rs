//! The manager's view of the machine: SGX2 leaves, host calls and page contents.
//!
//! Only the manager holds an [`Edmm`]. It calls these methods on pages that it owns and that
//! nothing in the LibOS refers to, and accepts a new page only where its record has none.
//!
//! The host's replies are ignored or trusted only to fail: the proof of each change is EACCEPT.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::layout::{Area, Layout};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::ring::{MAX_RINGS, Ring};
use bellows_vm::{Machine, Page, RecordPage, RingState, contents};

use crate::enclu::{self, Change};
use crate::stall::in_machine;
use crate::{background, clock, fatal, heap, host, park};

static EXTENSIONS: AtomicUsize = AtomicUsize::new(0);

/// A number that changes whenever pages have been given more permissions.
pub fn extensions() -> usize {
    EXTENSIONS.load(Ordering::SeqCst)
}

pub struct Edmm {
    /// Pages that the host maps without execute permission until it is asked.
    added_user_pages: PageRange,
    background_reaches_closed: bool,
    ring_count: usize,
    records: Area,
    records_used: AtomicUsize,
}

impl Edmm {
    pub fn new(layout: &Layout) -> Self {
        let rings = host::shared().ring_count.load(Ordering::Relaxed);
        Self {
            ring_count: usize::try_from(rings).map_or(1, |count| count.clamp(1, MAX_RINGS)),
            added_user_pages: layout.user.added,
            background_reaches_closed: host::shared()
                .background_reaches_closed
                .load(Ordering::Relaxed)
                != 0,
            records: layout.records,
            records_used: AtomicUsize::new(0),
        }
    }

    fn allow(&self, range: PageRange, perms: Perms) {
        let range = range.intersect(self.added_user_pages);
        if perms.contains(Perms::EXEC) && !range.is_empty() {
            host::require(HostCall::AllowExec(range));
        }
    }
}

pub fn accept_each(range: PageRange, change: Change) {
    for page in range.pages() {
        // SAFETY: see the module's note.
        if let Err(code) = unsafe { enclu::accept(page, change) } {
            fatal::violation(format_args!(
                "the page at {page:#x} is not as asked: {change:?} (EACCEPT code {code})"
            ));
        }
    }
}

impl Machine for Edmm {
    fn accept(&self, range: PageRange) {
        in_machine(|| accept_each(range, Change::Added));
    }

    fn accept_copy(&self, page: usize, content: &Page, perms: Perms) {
        in_machine(|| {
            self.allow(PageRange::page_of(page), perms);
            // SAFETY: see the module's note.
            if let Err(code) = unsafe { enclu::accept_copy(page, content, perms) } {
                fatal::violation(format_args!(
                    "the page at {page:#x} is not a new one (EACCEPTCOPY code {code})"
                ));
            }
        });
    }

    fn extend(&self, range: PageRange, perms: Perms) {
        in_machine(|| {
            self.allow(range, perms);
            range.pages().for_each(|page| enclu::extend(page, perms));
            EXTENSIONS.fetch_add(1, Ordering::SeqCst);
        });
    }

    fn restrict(&self, range: PageRange, perms: Perms) {
        in_machine(|| {
            host::require(HostCall::Restrict(range, perms));
            accept_each(range, Change::Restricted(perms));
        });
    }

    fn trim(&self, range: PageRange) {
        in_machine(|| {
            host::require(HostCall::Trim(range));
            accept_each(range, Change::Trimmed);
            host::require(HostCall::Remove(range));
        });
    }

    fn populate(&self, range: PageRange) {
        in_machine(|| host::hint(HostCall::Populate(range)));
    }

    fn close(&self, range: PageRange) -> bool {
        in_machine(|| host::call(HostCall::Close(range), &[]).is_ok())
    }

    fn open_within(&self, range: PageRange) -> bool {
        in_machine(|| host::call(HostCall::Open(range), &[]).is_ok())
    }

    fn open_to_end(&self, range: PageRange) {
        in_machine(|| host::require(HostCall::Open(range)));
    }

    fn open_for_trim(&self, range: PageRange) {
        in_machine(|| host::require(HostCall::OpenForTrim(range)));
    }

    fn background_reaches_closed(&self) -> bool {
        self.background_reaches_closed
    }

    fn ring(&self) -> &Ring {
        &host::shared().rings[0]
    }

    fn more_rings(&self) -> (&[Ring], &[RingState]) {
        static STATES: [RingState; MAX_RINGS - 1] = [const { RingState::new() }; _];
        (&host::shared().rings[1..self.ring_count], &STATES)
    }

    fn wake_worker(&self) {
        host::hint(HostCall::WakeWorker);
    }

    fn drain_ring(&self) {
        host::hint(HostCall::DrainRing);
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
        let Area { span, added } = self.records;
        let page = span.start() + self.records_used.fetch_add(PAGE_SIZE, Ordering::Relaxed);
        if !span.contains(page) {
            return None;
        }
        let is_new = !added.contains(page);
        if is_new {
            self.accept(PageRange::page_of(page));
            heap::reserve::note_record_page(page - span.start());
        }
        // SAFETY: the page is accepted, is handed out once, and is never trimmed.
        let memory = unsafe { &mut *(page as *mut MaybeUninit<Page>) };
        Some(RecordPage { memory, is_new })
    }

    fn now(&self) -> Duration {
        clock::uptime()
    }

    fn spinning_helps(&self) -> bool {
        park::spinning_helps()
    }

    fn shard(&self) -> usize {
        crate::thread::shard()
    }

    fn idle_mark(&self) -> Option<u64> {
        host::idle_mark()
    }

    fn schedule(&self, job: bellows_vm::Job) {
        background::schedule(job);
    }
}
