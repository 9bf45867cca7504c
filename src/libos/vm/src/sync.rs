//! The lock of the whole LibOS: it spins briefly, then sleeps.
//!
//! A holder may exit the enclave or be descheduled, so spinning alone would waste one of very few
//! cores. A waiting thread keeps new readers out, so no lock may be taken twice by one thread.

#![allow(unsafe_code)]

#[cfg(not(feature = "shuttle"))]
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceRef;
#[cfg(feature = "shuttle")]
use shuttle::sync::atomic::AtomicU32;

/// A mutual-exclusion lock.
pub type Mutex<T> = lock_api::Mutex<RawLock, T>;
/// The guard of a [`Mutex`].
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;
/// A reader-writer lock.
pub type RwLock<T> = lock_api::RwLock<RawLock, T>;

/// The writer's guard of an [`RwLock`].
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawLock, T>;

const WRITER: u32 = 1 << 31;
const SLEEPERS: u32 = 1 << 30;
/// Some tens of microseconds: the length of a background batch, and the cost of a sleep.
const SPINS: u32 = 2000;

/// How threads sleep. Until one is set, they spin.
pub struct Parker {
    /// Whether another thread can make progress while this one spins.
    pub spinning_helps: fn() -> bool,
    /// Sleeps while the word holds the value. It may return early.
    pub wait: fn(&AtomicU32, u32),
    /// Wakes every thread that sleeps on the word.
    pub wake: fn(&AtomicU32),
}

static PARKER: OnceRef<'static, Parker> = OnceRef::new();

/// Sets how threads sleep. Only the first call counts.
pub fn set_parker(parker: &'static Parker) {
    _ = PARKER.set(parker);
}

/// The parts that a shared structure is split into, at the most.
pub const SHARDS: usize = 16;

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(64))]
pub struct Padded<T>(pub T);

/// How often `lock` has been taken, modulo 2^32.
pub fn acquisitions<T>(lock: &Mutex<T>) -> u64 {
    // SAFETY: the lock is only looked at.
    unsafe { lock.raw() }.acquisitions.load(Relaxed).into()
}

/// The same for either side of a reader-writer lock. Readers that race may lose a count.
pub fn rw_acquisitions<T>(lock: &RwLock<T>) -> u64 {
    // SAFETY: the lock is only looked at.
    unsafe { lock.raw() }.acquisitions.load(Relaxed).into()
}

/// What both kinds of lock are made of.
pub struct RawLock {
    /// The number of readers, below a writer bit and a bit that is set while any thread may sleep.
    state: AtomicU32,
    /// It mostly fills padding, and takes no atomic instruction.
    acquisitions: core::sync::atomic::AtomicU32,
}

fn admit_reader(state: u32) -> Option<u32> {
    (state & (WRITER | SLEEPERS) == 0).then(|| state + 1)
}

fn admit_writer(state: u32) -> Option<u32> {
    (state & !SLEEPERS == 0).then_some(state | WRITER)
}

impl RawLock {
    const fn new() -> Self {
        Self {
            state: AtomicU32::new(0),
            acquisitions: core::sync::atomic::AtomicU32::new(0),
        }
    }
    fn attempt(&self, admit: fn(u32) -> Option<u32>) -> Result<u32, u32> {
        self.state.fetch_update(Acquire, Relaxed, admit)
    }

    #[inline]
    fn acquire(&self, admit: fn(u32) -> Option<u32>) {
        if self.attempt(admit).is_err() {
            self.contend(admit);
        }
        let count = self.acquisitions.load(Relaxed);
        self.acquisitions.store(count.wrapping_add(1), Relaxed);
    }

    #[cold]
    fn contend(&self, admit: fn(u32) -> Option<u32>) {
        let mut spins = 0;
        while let Err(state) = self.attempt(admit) {
            match PARKER.get() {
                Some(parker) if spins >= SPINS || !(parker.spinning_helps)() => {
                    let marked = state | SLEEPERS;
                    if self
                        .state
                        .compare_exchange(state, marked, Relaxed, Relaxed)
                        .is_ok()
                    {
                        (parker.wait)(&self.state, marked);
                    }
                }
                _ => {
                    spins = spins.saturating_add(1);
                    core::hint::spin_loop();
                }
            }
        }
    }

    fn release_writer(&self) {
        if self.state.swap(0, Release) & SLEEPERS != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if let Some(parker) = PARKER.get() {
            (parker.wake)(&self.state);
        }
    }
}

// SAFETY: a writer is admitted only with no holder and a reader only with no writer, by an
// acquiring exchange that pairs with the releasing one of the last holder.
unsafe impl lock_api::RawRwLock for RawLock {
    const INIT: Self = Self::new();
    type GuardMarker = lock_api::GuardSend;

    fn lock_shared(&self) {
        self.acquire(admit_reader);
    }

    fn try_lock_shared(&self) -> bool {
        self.attempt(admit_reader).is_ok()
    }

    unsafe fn unlock_shared(&self) {
        // If a writer gets in between these two steps, it inherits the sleepers.
        if self.state.fetch_sub(1, Release) == SLEEPERS + 1
            && self
                .state
                .compare_exchange(SLEEPERS, 0, Relaxed, Relaxed)
                .is_ok()
        {
            self.wake();
        }
    }

    fn lock_exclusive(&self) {
        self.acquire(admit_writer);
    }

    fn try_lock_exclusive(&self) -> bool {
        self.attempt(admit_writer).is_ok()
    }

    unsafe fn unlock_exclusive(&self) {
        self.release_writer();
    }
}

// SAFETY: it is the writer's side of the lock above.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self::new();
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        self.acquire(admit_writer);
    }

    fn try_lock(&self) -> bool {
        self.attempt(admit_writer).is_ok()
    }

    unsafe fn unlock(&self) {
        self.release_writer();
    }
}
