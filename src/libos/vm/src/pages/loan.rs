//! The record of pages that can be committed with no lock.
//!
//! While a page is lent, this record is the truth and its chunk's table is not.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};

use bellows_abi::page::PAGE_SIZE;

use super::set::CHUNK_PAGES;

/// The state of a page in a [`Loan`]. Until it is recalled, it only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lent {
    /// Not lent.
    No,
    /// Not accepted. Whoever changes this must accept it.
    Open,
    /// Accepted speculatively.
    Ahead,
    /// Committed.
    Taken,
}

impl Lent {
    fn from_bits(bits: u8) -> Self {
        [Self::No, Self::Open, Self::Ahead, Self::Taken][usize::from(bits % 4)]
    }
}

/// The state of each page of a chunk.
pub struct Loan {
    pages: [AtomicU8; CHUNK_PAGES],
    /// Threads that may have moved a page on and not yet accepted it.
    accepting: AtomicU32,
}

impl Loan {
    pub fn new() -> Self {
        Self {
            pages: [const { AtomicU8::new(Lent::No as u8) }; _],
            accepting: AtomicU32::new(0),
        }
    }

    fn slot(&self, page: usize) -> &AtomicU8 {
        &self.pages[page / PAGE_SIZE % CHUNK_PAGES]
    }

    pub fn get(&self, page: usize) -> Lent {
        Lent::from_bits(self.slot(page).load(Acquire))
    }

    /// Sets a page's state, and returns the old one. The chunk must be locked.
    pub fn replace(&self, page: usize, state: Lent) -> Lent {
        Lent::from_bits(self.slot(page).swap(state as u8, AcqRel))
    }

    /// Moves a page that is lent on to `state`, unless it is past that, and calls `accept` if it
    /// was open. Returns the old state.
    pub fn advance(&self, page: usize, state: Lent, accept: impl FnOnce()) -> Lent {
        self.accepting.fetch_add(1, Relaxed);
        let next = |old: u8| (old != Lent::No as u8).then_some(old.max(state as u8));
        let (Ok(old) | Err(old)) = self.slot(page).fetch_update(AcqRel, Acquire, next);
        if old == Lent::Open as u8 {
            accept();
        }
        self.accepting.fetch_sub(1, Release);
        Lent::from_bits(old)
    }

    /// Waits until each page that was seen to have moved on is accepted.
    pub fn settle(&self) {
        while self.accepting.load(Acquire) != 0 {
            core::hint::spin_loop();
        }
    }
}
