//! The host's signals that have landed on a thread in enclave mode, and wait for its AEX.
//!
//! Only that thread uses the list. Handlers that interrupt one another may add to it, each in a
//! slot of its own, and none does while it is emptied.

use std::array;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

const SLOTS: usize = 16;

/// The words of a `siginfo_t`.
pub type Info = [u64; 16];

#[derive(Default)]
pub struct Deferred {
    /// The stubs test it.
    pub count: AtomicUsize,
    slots: [[AtomicU64; 16]; SLOTS],
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    /// False if the list is full.
    pub fn push(&self, info: Info) -> bool {
        let take = |count| (count < SLOTS).then_some(count + 1);
        let Ok(index) = self.count.fetch_update(SeqCst, SeqCst, take) else {
            return false;
        };
        for (word, value) in self.slots[index].iter().zip(info) {
            word.store(value, SeqCst);
        }
        true
    }

    pub fn take(&self) -> impl Iterator<Item = Info> + use<> {
        let copy: [Info; SLOTS] =
            array::from_fn(|index| self.slots[index].each_ref().map(|word| word.load(SeqCst)));
        copy.into_iter().take(self.count.swap(0, SeqCst))
    }
}
