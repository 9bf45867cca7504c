//! The ring on which short host calls are posted, so that they take no exit.
//!
//! Each slot has one host worker, and one enclave thread at a time. Its word is a state, or the
//! address of a posted [`crate::entry::CallBlock`]. A posted call is either claimed by the worker
//! or withdrawn by the caller, never both.

use crate::untrusted::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// The slots in [`crate::entry::Shared::calls`].
pub const CALL_SLOTS: usize = 4;

const ASLEEP: usize = 0;
const IDLE: usize = 1;
const CLAIMED: usize = 2;
const DONE: usize = 3;

/// An atomic word, abstracted so that a model checker can supply its own.
pub trait State: Default {
    /// An acquiring load.
    fn get(&self) -> usize;
    /// Replaces `old` by `new`, acquiring and releasing, and says whether it did.
    fn change(&self, old: usize, new: usize) -> bool;
}

impl State for AtomicUsize {
    fn get(&self) -> usize {
        self.load(Acquire)
    }

    fn change(&self, old: usize, new: usize) -> bool {
        self.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }
}

/// One slot, in host memory. Its worker starts asleep.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot<S = AtomicUsize>(S);

impl<S: State> Slot<S> {
    /// The caller posts its block, unless the worker sleeps.
    pub fn post(&self, block: usize) -> bool {
        self.0.change(IDLE, block)
    }

    /// The caller takes its block back, unless the worker has claimed it.
    pub fn withdraw(&self, block: usize) -> bool {
        self.0.change(block, IDLE)
    }

    /// The caller frees the slot, if the answer is in its block.
    pub fn collect(&self) -> bool {
        self.0.get() == DONE && self.0.change(DONE, IDLE)
    }

    /// The worker claims the posted block, if there is one.
    pub fn claim(&self) -> Option<usize> {
        Some(self.0.get()).filter(|&block| block > DONE && self.0.change(block, CLAIMED))
    }

    /// The worker gives the claimed block back.
    pub fn finish(&self) {
        self.0.change(CLAIMED, DONE);
    }

    /// The worker closes the slot, unless it is in use.
    pub fn close(&self) -> bool {
        self.0.change(IDLE, ASLEEP)
    }

    /// Opens the slot for a worker that is being woken, and says whether it was closed.
    pub fn open(&self) -> bool {
        self.0.change(ASLEEP, IDLE)
    }

    /// Whether the worker should sleep.
    pub fn is_closed(&self) -> bool {
        self.0.get() == ASLEEP
    }
}
