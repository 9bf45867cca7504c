//! Sleeping on a word of enclave memory.
//!
//! The host cannot read such a word, so a thread sleeps on a counter in host memory that the
//! word's address selects. The host can wake it early or never, but cannot change the word.

use core::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::entry::{EXECUTOR_SLOT, PARKING_SLOTS};
use bellows_vm::sync::{self, Parker};

use crate::host;

/// The host's word, or 0 until it has been asked.
static CPUS: AtomicU16 = AtomicU16::new(0);

fn slot<T>(word: &T) -> usize {
    let mixed = core::ptr::from_ref(word)
        .addr()
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    EXECUTOR_SLOT + 1 + (mixed >> 32) % (PARKING_SLOTS - 1)
}

/// Sleeps while `word` holds `expected`, for at most `timeout`. It may return early.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    wait_in(slot(word), timeout, || {
        word.load(Ordering::SeqCst) == expected
    });
}

/// Sleeps on a counter if `must_wait`, which is asked once no wake-up can be missed.
pub(crate) fn wait_in(slot: usize, timeout: Option<Duration>, must_wait: impl FnOnce() -> bool) {
    let counter = Counter::read(slot);
    if must_wait() {
        counter.wait(timeout);
    }
}

/// A counter, as it was before a thread looked whether it must sleep.
pub(crate) struct Counter {
    slot: usize,
    seen: u32,
}

impl Counter {
    fn read(slot: usize) -> Self {
        let [a, b, c, d, ..] = host::shared().parking[slot]
            .load(Ordering::SeqCst)
            .to_le_bytes();
        let seen = u32::from_le_bytes([a, b, c, d]);
        Self { slot, seen }
    }

    /// Sleeps, unless there has been a wake-up since.
    pub fn wait(self, timeout: Option<Duration>) {
        let Self { slot, seen } = self;
        let timeout_ns = timeout.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
        host::hint(HostCall::Wait {
            slot,
            seen,
            timeout_ns,
        });
    }
}

/// Reads the counter that [`wake`] of `word` moves.
pub(crate) fn prepare<T>(word: &T) -> Counter {
    Counter::read(slot(word))
}

/// Wakes every thread that sleeps on `word`, which the caller has changed. It costs an exit.
pub fn wake<T>(word: &T) {
    wake_slot(slot(word));
}

pub(crate) fn wake_slot(slot: usize) {
    host::shared().parking[slot].fetch_add(1, Ordering::SeqCst);
    host::hint(HostCall::Wake { slot });
}

/// Whether another thread can make progress while this one spins.
pub(crate) fn spinning_helps() -> bool {
    cpus() != 1
}

pub(crate) fn cpus() -> usize {
    CPUS.load(Ordering::Relaxed).into()
}

pub(crate) fn set_cpus(cpus: u16) {
    CPUS.store(cpus.max(1), Ordering::Relaxed);
}

pub(crate) fn start() {
    sync::set_parker(&Parker {
        spinning_helps,
        wait: |word, expected| {
            wait_in(slot(word), None, || word.load(Ordering::SeqCst) == expected)
        },
        wake: |word| wake_slot(slot(word)),
    });
}
