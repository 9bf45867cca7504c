//! Whether any program thread is inside the enclave.

use core::sync::atomic::{AtomicU64, Ordering};

const ONE_INSIDE: u64 = 1;
const ONE_ENTRY: u64 = 1 << 20;

/// The entries that program threads have made, above the number of them inside now.
static PRESENCE: AtomicU64 = AtomicU64::new(0);

pub(crate) fn note_program_entry() {
    PRESENCE.fetch_add(ONE_ENTRY + ONE_INSIDE, Ordering::Relaxed);
}

pub(super) fn note_program_exit() {
    PRESENCE.fetch_sub(ONE_INSIDE, Ordering::Relaxed);
}

/// `None` while a program thread is inside; else a number that changes whenever one enters.
pub(crate) fn idle_mark() -> Option<u64> {
    Some(PRESENCE.load(Ordering::Relaxed)).filter(|presence| presence.is_multiple_of(ONE_ENTRY))
}
