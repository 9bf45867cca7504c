//! The threads that wait on futexes, hashed by key.
//!
//! Of two buckets, the lower is locked first. Waiters are unparked with none locked.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hash::{Hash, Hasher};
use core::sync::atomic::{AtomicUsize, Ordering};

use bellows_base::errno::Result;
use bellows_base::wait::Observer;
use bellows_mm::{FutexKey, Waker};
use bellows_rt::Mutex;

const BUCKET_COUNT: usize = 1 << u8::BITS;
/// In place of a bucket's index.
const WOKEN: usize = usize::MAX;

pub struct Buckets([Bucket; BUCKET_COUNT]);

impl Default for Buckets {
    fn default() -> Self {
        Self([const { Bucket(Mutex::new(Vec::new())) }; _])
    }
}

/// Oldest first.
#[repr(align(64))]
struct Bucket(Mutex<Vec<Entry>>);

struct Entry {
    key: FutexKey,
    bitset: u32,
    waiter: Arc<FutexWaiter>,
}

pub struct FutexWaiter {
    waker: Arc<Waker>,
    /// The bucket that holds it, under whose lock it changes, or [`WOKEN`].
    bucket: AtomicUsize,
}

/// Multiplies by the golden ratio, which leaves the top byte best mixed.
struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn index_of(key: FutexKey) -> usize {
    let mut mixer = Mixer(0);
    key.hash(&mut mixer);
    mixer.finish().to_be_bytes()[0].into()
}

impl FutexWaiter {
    pub fn is_woken(&self) -> bool {
        self.bucket.load(Ordering::Acquire) == WOKEN
    }
}

fn free_if_empty(entries: &mut Vec<Entry>) {
    if entries.is_empty() {
        *entries = Vec::new();
    }
}

/// Takes out the oldest `count` entries that match, and marks them as bound for `destination`.
fn extract(
    entries: &mut Vec<Entry>,
    (key, bitset): (FutexKey, u32),
    count: usize,
    destination: usize,
) -> Vec<Entry> {
    let matching = entries.extract_if(.., |it| it.key == key && it.bitset & bitset != 0);
    let taken: Vec<_> = matching.take(count).collect();
    for entry in &taken {
        entry.waiter.bucket.store(destination, Ordering::Release);
    }
    free_if_empty(entries);
    taken
}

fn unpark(woken: &[Entry]) -> u64 {
    woken.iter().for_each(|entry| entry.waiter.waker.notify());
    woken.len() as u64
}

impl Buckets {
    /// Ends a wait, or gives `false` if a wake came first.
    pub fn withdraw(&self, waiter: &Arc<FutexWaiter>) -> bool {
        while let Some(bucket) = self.0.get(waiter.bucket.load(Ordering::Acquire)) {
            let mut entries = bucket.0.lock();
            // It is missing if it has been woken or requeued meanwhile.
            if let Some(index) = entries
                .iter()
                .position(|it| Arc::ptr_eq(&it.waiter, waiter))
            {
                entries.remove(index);
                free_if_empty(&mut entries);
                return true;
            }
        }
        false
    }

    /// Adds the calling thread, if `check` passes under the lock.
    pub fn enqueue(
        &self,
        waker: &Arc<Waker>,
        key: FutexKey,
        bitset: u32,
        check: &dyn Fn() -> Option<Result<()>>,
    ) -> Option<Result<Arc<FutexWaiter>>> {
        let index = index_of(key);
        let mut entries = self.0[index].0.lock();
        Some(check()?.map(|()| {
            let waiter = Arc::new(FutexWaiter {
                waker: waker.clone(),
                bucket: AtomicUsize::new(index),
            });
            entries.push(Entry {
                key,
                bitset,
                waiter: waiter.clone(),
            });
            waiter
        }))
    }

    pub fn wake(&self, key: FutexKey, count: usize, bitset: u32) -> u64 {
        let bucket = &self.0[index_of(key)];
        let woken = extract(&mut bucket.0.lock(), (key, bitset), count, WOKEN);
        unpark(&woken)
    }

    /// Wakes some waiters and moves some more, if `check` passes under the locks.
    pub fn requeue(
        &self,
        from: FutexKey,
        to: FutexKey,
        (to_wake, to_move): (usize, usize),
        check: &dyn Fn() -> Option<Result<()>>,
    ) -> Option<Result<u64>> {
        let (source, target) = (index_of(from), index_of(to));
        let lock_target = || self.0[target].0.lock();
        let lower = (target < source).then(lock_target);
        let mut entries = self.0[source].0.lock();
        let mut other = lower.or_else(|| (target > source).then(lock_target));
        if let Err(error) = check()? {
            return Some(Err(error));
        }
        let woken = extract(&mut entries, (from, u32::MAX), to_wake, WOKEN);
        let moved = extract(&mut entries, (from, u32::MAX), to_move, target);
        let count = moved.len() as u64;
        (other.as_mut().unwrap_or(&mut entries))
            .extend(moved.into_iter().map(|entry| Entry { key: to, ..entry }));
        drop((entries, other));
        Some(Ok(unpark(&woken) + count))
    }
}
