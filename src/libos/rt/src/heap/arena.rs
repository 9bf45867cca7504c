//! The heaps of small objects, each with a lock of its own.
//!
//! Each shard of the threads has one, and so has each special [`Purpose`]. An object is followed by
//! the address of its ledger, or null, with the index of its arena in the low bits.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::PAGE_SIZE;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::GlobalAllocSource;

use super::account::{self, Ledger, Purpose};
use super::{BLOCK_SIZE, Pages, reserve};
use crate::{Mutex, SHARDS, thread};

const LASTING: usize = SHARDS;
const PAGE_COPIES: usize = SHARDS + 1;
const INDEX_BITS: usize = align_of::<Ledger>() - 1;
const _: () = assert!(PAGE_COPIES <= INDEX_BITS);

type Objects = Talc<GlobalAllocSource<Pages>, DefaultBinning>;

#[repr(align(64))]
struct Arena {
    objects: Mutex<Objects>,
    in_use: Counter,
    records: Counter,
}

static ARENAS: [Arena; PAGE_COPIES + 1] = [const {
    Arena {
        objects: Mutex::new(Talc::new(GlobalAllocSource::with_block_size(
            Pages, BLOCK_SIZE,
        ))),
        in_use: Counter(AtomicUsize::new(0)),
        records: Counter(AtomicUsize::new(0)),
    }
}; _];
static LARGE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A number that changes only under its arena's lock, and so needs no atomic instruction.
struct Counter(AtomicUsize);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn add(&self, amount: usize, _: &mut Objects) {
        self.0.store(self.get() + amount, Relaxed);
    }

    fn subtract(&self, amount: usize, _: &mut Objects) {
        self.0.store(self.get() - amount, Relaxed);
    }
}

/// The bytes in live allocations, large ones too.
pub fn in_use() -> usize {
    ARENAS.iter().map(|arena| arena.in_use.get()).sum::<usize>() + LARGE_BYTES.load(Relaxed)
}

/// The bytes in processes' records, which are their objects of less than a page. Buffers are
/// larger. A call that works on all of a process's mappings, say, needs about as much again.
pub fn records() -> usize {
    ARENAS.iter().map(|arena| arena.records.get()).sum()
}

/// How often the arenas' locks have been taken.
#[must_use]
pub fn acquisitions() -> u64 {
    ARENAS
        .iter()
        .map(|arena| crate::acquisitions(&arena.objects))
        .sum()
}

/// How much of the reserve an allocation calls for.
fn reserve_for(ledger: Option<&Ledger>, size: usize) -> usize {
    let is_record = size < PAGE_SIZE && ledger.is_some_and(|it| it.purpose == Purpose::General);
    if is_record { size } else { 0 }
}

fn with_trailer(layout: Layout) -> Layout {
    let size = layout.size() + size_of::<*const Ledger>();
    // SAFETY: the alignment is a layout's, and the size of a small object cannot overflow.
    unsafe { Layout::from_size_align_unchecked(size, layout.align()) }
}

pub fn allocate(layout: Layout, ledger: Option<&Ledger>) -> Option<NonNull<u8>> {
    let attempt = |index| allocate_in(index, layout, ledger);
    match (
        ledger.map_or(Purpose::General, |it| it.purpose),
        thread::shard(),
    ) {
        (Purpose::Lasting, _) => attempt(LASTING),
        (Purpose::PageCopies, _) => attempt(PAGE_COPIES),
        (Purpose::General, 0) => attempt(0),
        // The reserve has a block for the first shard only.
        (Purpose::General, shard) => reserve::if_spare(|| attempt(shard)).or_else(|| attempt(0)),
    }
}

fn allocate_in(index: usize, layout: Layout, ledger: Option<&Ledger>) -> Option<NonNull<u8>> {
    let (arena, size) = (&ARENAS[index], layout.size());
    let trailer = ledger
        .map_or(ptr::null(), ptr::from_ref)
        .map_addr(|it| it | index);
    let objects = &mut *arena.objects.lock();
    // SAFETY: the size is not zero, and has room for the trailer.
    let start = unsafe {
        let start = objects.allocate(with_trailer(layout))?;
        start
            .add(size)
            .cast::<*const Ledger>()
            .write_unaligned(trailer);
        start
    };
    let reserve = reserve_for(ledger, size);
    arena.in_use.add(size, objects);
    arena.records.add(reserve, objects);
    ledger.inspect(|it| it.charge(size + reserve));
    Some(start)
}

/// # Safety
/// `start` must come from [`allocate`] with this layout, and not be used again.
pub unsafe fn free(start: *mut u8, layout: Layout) {
    let size = layout.size();
    // SAFETY: `allocate_in` wrote the trailer, whose ledger lives until it is refunded.
    unsafe {
        let trailer = start.add(size).cast::<*const Ledger>().read_unaligned();
        let (arena, ledger) = (
            &ARENAS[trailer.addr() & INDEX_BITS],
            trailer.map_addr(|it| it & !INDEX_BITS),
        );
        let reserve = reserve_for(ledger.as_ref(), size);
        let mut objects = arena.objects.lock();
        objects.deallocate(start, with_trailer(layout));
        arena.in_use.subtract(size, &mut objects);
        arena.records.subtract(reserve, &mut objects);
        drop(objects);
        account::refund(ledger, size + reserve);
    }
}

pub fn charge_large(ledger: Option<&Ledger>, size: usize) {
    LARGE_BYTES.fetch_add(size, Relaxed);
    ledger.inspect(|it| it.charge(size));
}

/// # Safety
/// `ledger` must be what was charged with this size, or null if none was.
pub unsafe fn refund_large(ledger: *const Ledger, size: usize) {
    LARGE_BYTES.fetch_sub(size, Relaxed);
    // SAFETY: passed on to the caller.
    unsafe { account::refund(ledger, size) }
}
