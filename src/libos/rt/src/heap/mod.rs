//! The LibOS heap, which grows and shrinks through the manager.
//!
//! Its pages are committed before they are handed out, so the LibOS never faults on them. Each
//! allocation is charged to an [`Account`], and those that cannot fail are backed by a reserve.
//!
//! Locks, outermost first: an arena; growth; the manager's, which never allocates.

#![allow(unsafe_code)]

mod account;
mod arena;
pub(crate) mod reserve;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::{Kind, Placement, Request, Reservation, Tag};
use spin::Once;

use self::account::Ledger;
pub use self::account::{Account, charging, lasting, page_copies, payer, set_payer};
pub use self::arena::acquisitions;
pub use self::reserve::{
    Shortage, capacity, check_room, is_at_limit, note_refusal, refusable, take_overdraft,
    take_refusal,
};
use crate::{memory, stall};

/// The steps in which the heap of small objects grows and shrinks.
const BLOCK_SIZE: usize = 128 * 1024;
/// Objects from this size up get pages of their own, which go back as soon as they are freed.
const LARGE_SIZE: usize = 96 * 1024;

/// The bytes in live allocations, other than [`page_copies`].
#[must_use]
pub fn in_use() -> usize {
    arena::in_use().saturating_sub(account::copied_bytes())
}

static RELIEF: Once<fn() -> usize> = Once::new();

/// Sets what frees caches when the heap cannot grow, and returns how many bytes it freed. It runs
/// inside any allocation, so it must neither allocate nor wait for a lock.
pub fn set_relief(relief: fn() -> usize) {
    RELIEF.call_once(|| relief);
}

/// Makes an attempt, and another if it failed and caches could be freed.
pub(crate) fn with_relief<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        RELIEF
            .get()
            .filter(|relief| relief() > 0)
            .and_then(|_| attempt())
    })
}

/// Whole pages from the manager.
#[derive(Debug)]
struct Pages;

fn pages_of(start: *mut u8, layout: Layout) -> PageRange {
    PageRange::sized(start.addr(), layout.size().next_multiple_of(PAGE_SIZE))
}

// SAFETY: the manager hands out each range once, committed and writable, and page-aligned; larger
// alignments are refused.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > PAGE_SIZE {
            return ptr::null_mut();
        }
        let request = Request {
            len: layout.size().next_multiple_of(PAGE_SIZE),
            placement: Placement::Anywhere,
            perms: Perms::RW,
            kind: Kind::Dense,
        };
        stall::measure(|| reserve::grow(request.len, || memory::system().reserve(request, None)))
            .map_or(ptr::null_mut(), |range| range.start() as *mut u8)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        stall::measure(|| reserve::shrink(pages_of(start, layout)));
    }
}

/// The manager keeps a large object's ledger, since a trailer would often cost a page.
fn allocate_large(layout: Layout, ledger: Option<&Ledger>) -> Option<NonNull<u8>> {
    // SAFETY: the size is not zero.
    let start = NonNull::new(unsafe { Pages.alloc(layout) })?;
    let is_tagged = |ledger: &&Ledger| {
        let words = [ptr::from_ref(*ledger).expose_provenance(), 0];
        let tagged = memory::system().describe(Reservation {
            range: pages_of(start.as_ptr(), layout),
            perms: Perms::RW,
            kind: Kind::Dense,
            tag: Tag { bits: 0, words },
        });
        tagged.is_ok()
    };
    let ledger = ledger.filter(is_tagged);
    arena::charge_large(ledger, layout.size());
    Some(start)
}

/// # Safety
/// `start` must come from [`allocate_large`] with this layout, and not be used again.
unsafe fn free_large(start: *mut u8, layout: Layout) {
    let reservation = memory::system().first_in(pages_of(start, layout));
    let ledger = ptr::with_exposed_provenance(reservation.map_or(0, |it| it.tag.words[0]));
    // SAFETY: the tag is null or the ledger that was charged, which lives until it is refunded.
    unsafe {
        arena::refund_large(ledger, layout.size());
        Pages.dealloc(start, layout);
    }
}

/// The enclave's global allocator.
pub struct Heap;

// SAFETY: a layout always selects the same one of two sound allocators.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = account::with_ledger(|ledger| {
            with_relief(|| match layout.size() {
                LARGE_SIZE.. => allocate_large(layout, ledger),
                _ => arena::allocate(layout, ledger),
            })
        });
        start.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's terms are passed on.
        unsafe {
            match layout.size() {
                LARGE_SIZE.. => free_large(start, layout),
                _ => arena::free(start, layout),
            }
        }
    }
}
