//! The program's addresses.
//!
//! Enclave code runs only from the enclave's range, and finds only EPC there. So code, the data beside it,
//! and mappings that are meant for the EPC lie in that range from the start. All else lies above.

use bellows_abi::layout::LOWEST_ADDRESS;
use bellows_abi::page::{PAGE_SIZE, PageRange};

pub const SIZE: usize = 1 << 44;
pub const ENCLAVE: PageRange = PageRange::new(LOWEST_ADDRESS, SIZE);
/// What the program may map of it.
pub const USER: PageRange = PageRange::new(LOWEST_ADDRESS, GATE);
/// The enclave's one page of measured code. Threads' pages follow.
pub const GATE: usize = SIZE - (1 << 30);
pub const THREADS: PageRange = PageRange::new(GATE + PAGE_SIZE, SIZE);
/// A TCS, two SSA frames and a page for copying.
pub const THREAD_LEN: usize = 4 * PAGE_SIZE;

/// The program, its loader and its first libraries start at a random place in this range.
pub const IMAGES: PageRange = PageRange::new(1 << 40, POOL.start() - (1 << 36));
/// Later mappings.
pub const POOL: PageRange = PageRange::new(SIZE / 2, GATE);
/// The break starts at a random place in this range.
pub const BREAKS: PageRange = PageRange::sized(5 * SIZE, 1 << 40);

/// While the program is inside, Linux's mappings of the enclave's range wait this much higher.
pub const SHADOW: usize = 3 * SIZE;

pub const fn shadow(range: PageRange) -> PageRange {
    PageRange::sized(range.start() + SHADOW, range.len())
}

/// Whether any of these bytes lie in `range`.
pub fn touches(range: PageRange, address: usize, len: usize) -> bool {
    len > 0 && address < range.end() && address.saturating_add(len) > range.start()
}
