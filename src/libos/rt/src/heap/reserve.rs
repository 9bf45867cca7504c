//! Room that is kept for allocations which cannot fail.
//!
//! Most of the LibOS cannot survive a failed allocation. So programs' pages and [`refusable`]
//! allocations stop short of the limit, and the others may draw on what is left. The thread
//! remembers that it was refused, or has drawn, until it holds no lock and can have room made.
//!
//! The reserve is only a number, and holds no EPC. It is kept both under `commit_limit` and within
//! the heap's addresses.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_vm::{Error, Owner};

use super::BLOCK_SIZE;
use super::account::{copied_bytes, with_ledger};
use crate::thread::page::Thread;
use crate::{Mutex, memory};

/// The reserve, apart from its share for processes' records.
const BASE: usize = 5 * BLOCK_SIZE;
/// What a refusable allocation leaves above the reserve, so that its caller can handle a refusal.
const MARGIN: usize = 2 * BLOCK_SIZE;
/// This share of the heap's addresses is left for the gaps between its objects.
const GAPS_DIVISOR: usize = 8;
/// Pages of the manager's records are counted against whoever needs them past this share.
const MANAGER_DIVISOR: usize = 4;

/// Held from a look at the room until the pages are taken.
static GROWTH: Mutex<()> = Mutex::new(());
/// The bytes of addresses that the heap and threads have.
static TAKEN: AtomicUsize = AtomicUsize::new(0);
/// How many it may have, beside those for copies of pages.
static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX / 2);
static AT_LIMIT: AtomicBool = AtomicBool::new(false);

/// What a thread remembers. Zeros are its first state.
#[derive(Default)]
pub struct ThreadState {
    is_refusable: Cell<bool>,
    has_drawn: Cell<bool>,
    /// The size of the last refusal, or 0, and whether that was of a program's pages.
    refused: Cell<usize>,
    refused_pages: Cell<bool>,
}

impl ThreadState {
    /// Leaves the first state, and returns the one before.
    pub fn take(&self) -> Self {
        let taken = Self::default();
        self.swap(&taken);
        taken
    }

    pub fn swap(&self, other: &Self) {
        self.is_refusable.swap(&other.is_refusable);
        self.has_drawn.swap(&other.has_drawn);
        self.refused.swap(&other.refused);
        self.refused_pages.swap(&other.refused_pages);
    }
}

fn state() -> &'static ThreadState {
    &Thread::current().reserve
}

/// Bytes that were wanted and could not be had.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    /// Of a program's pages.
    Pages(usize),
    /// Of the heap, beyond the reserve.
    Heap(usize),
}

impl Shortage {
    /// How many.
    #[must_use]
    pub fn bytes(self) -> usize {
        let (Self::Pages(bytes) | Self::Heap(bytes)) = self;
        bytes
    }

    /// The same, but of no less than `least` bytes.
    #[must_use]
    pub fn at_least(self, least: usize) -> Self {
        match self {
            Self::Pages(bytes) => Self::Pages(bytes.max(least)),
            Self::Heap(bytes) => Self::Heap(bytes.max(least)),
        }
    }

    /// Whether they can be had now.
    #[must_use]
    pub fn is_over(self) -> bool {
        let (manager, pages) = (memory::manager(), self.bytes().div_ceil(PAGE_SIZE));
        let reserve = update();
        match self {
            Self::Pages(_) => manager.has_room(pages, Owner::Program),
            Self::Heap(_) => {
                !self.is_of_addresses() && manager.has_room(pages + reserve, Owner::System)
            }
        }
    }

    /// Whether the heap's own ceiling is in the way, against which programs' pages do not count.
    #[must_use]
    pub fn is_of_addresses(self) -> bool {
        // A block loses less than a sixteenth to the pages' trailers.
        let copies = copied_bytes() + copied_bytes() / 16;
        let room = (ceiling() + copies).min(usable(memory::system().span().len()));
        let room = room.saturating_sub(TAKEN.load(Relaxed) + size());
        matches!(self, Self::Heap(bytes) if bytes > room)
    }
}

fn size() -> usize {
    BASE + super::arena::records()
}

/// Keeps programs' pages out of the reserve, and returns its size in pages.
fn update() -> usize {
    let pages = size().div_ceil(PAGE_SIZE);
    memory::manager().keep_from_programs(pages);
    pages
}

fn usable(addresses: usize) -> usize {
    addresses - addresses / GAPS_DIVISOR
}

fn ceiling() -> usize {
    usable(CEILING.load(Relaxed))
}

pub(crate) fn set_ceiling(bytes: usize) {
    CEILING.store(bytes, Relaxed);
}

/// The most bytes that the heap could hold if programs had no pages.
#[must_use]
pub fn capacity() -> usize {
    let limit = memory::manager().usage().limit;
    let pages = limit.map(|limit| limit.saturating_sub(memory::fixed_pages()));
    let bytes = pages.map_or(usize::MAX, |pages| pages * PAGE_SIZE);
    bytes.min(ceiling()).saturating_sub(BASE)
}

/// Whether the last attempt to draw on the reserve found it used up.
#[must_use]
pub fn is_at_limit() -> bool {
    AT_LIMIT.load(Relaxed)
}

/// Runs allocations whose failure is handled, and which therefore leave the reserve alone.
pub fn refusable<T>(allocate: impl FnOnce() -> T) -> T {
    let flag = &state().is_refusable;
    let before = flag.replace(true);
    let value = allocate();
    flag.set(before);
    value
}

/// The same for allocations that the caller can do without, so that nobody needs room made.
pub fn if_spare<T>(allocate: impl FnOnce() -> T) -> T {
    let before = state().take();
    let value = refusable(allocate);
    state().swap(&before);
    value
}

/// Whether the heap can grow by `bytes`, for work that cannot fail once begun. If not, that counts
/// as a refusal.
#[must_use]
pub fn check_room(bytes: usize) -> bool {
    let wanted = Shortage::Heap(bytes.saturating_add(MARGIN));
    let has_room = wanted.is_over();
    if !has_room {
        note_refusal(wanted);
    }
    has_room
}

/// Has the calling thread remember a refusal, in place of any before.
pub fn note_refusal(shortage: Shortage) {
    let state = state();
    state.refused.set(shortage.bytes());
    state
        .refused_pages
        .set(matches!(shortage, Shortage::Pages(_)));
}

/// What the calling thread was last refused, since it last asked.
#[inline]
pub fn take_refusal() -> Option<Shortage> {
    let state = state();
    match state.refused.take() {
        0 => None,
        bytes if state.refused_pages.get() => Some(Shortage::Pages(bytes)),
        bytes => Some(Shortage::Heap(bytes)),
    }
}

/// Whether the calling thread has drawn on the reserve since it last asked.
#[inline]
#[must_use]
pub fn take_overdraft() -> bool {
    let flag = &state().has_drawn;
    flag.get() && flag.take()
}

/// Hears that the calling thread has made the manager's records grow from `bytes`. They never
/// shrink, so past their share that is an overdraft too.
pub fn note_record_page(bytes: usize) {
    with_ledger(|ledger| {
        if let Some(ledger) = ledger.filter(|_| bytes > capacity() / MANAGER_DIVISOR) {
            ledger.excess_pages.fetch_add(1, Relaxed);
            state().has_drawn.set(true);
        }
    });
}

/// Runs `take`, which reserves `len` bytes of the system space and does not allocate, unless the
/// reserve forbids that.
pub fn grow(len: usize, take: impl FnOnce() -> Result<PageRange, Error>) -> Option<PageRange> {
    let _growth = GROWTH.lock();
    let is_refusable = state().is_refusable.get();
    if is_refusable && !check_room(len) {
        return None;
    }
    let mut range = take().ok();
    if range.is_some() {
        TAKEN.fetch_add(len, Relaxed);
    }
    // Programs' faults may have taken the room meanwhile.
    let has_drawn = !Shortage::Heap(0).is_over();
    if !is_refusable {
        AT_LIMIT.store(range.is_none(), Relaxed);
        state().has_drawn.update(|was| was || has_drawn);
    } else if has_drawn || range.is_none() {
        range.take().into_iter().for_each(shrink);
        note_refusal(Shortage::Heap(len + MARGIN));
    }
    range
}

/// Frees what [`grow`] gave.
pub fn shrink(range: PageRange) {
    // It can fail only for want of a record, and then the pages stay reserved.
    if memory::system().release(range).is_ok() {
        TAKEN.fetch_sub(range.len(), Relaxed);
    }
    update();
}
