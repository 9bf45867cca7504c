//! The pool from which the manager's records come. They live for ever; their users recycle them.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use bellows_abi::page::PAGE_SIZE;

use crate::Page;

pub struct Pool {
    /// What is left of the newest page.
    rest: &'static mut [MaybeUninit<u8>],
    /// The pages that it has taken since the limit last had room for one.
    pub overdrawn: usize,
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            rest: &mut [],
            overdrawn: 0,
        }
    }

    /// Starts on a new page, giving up the rest of the last.
    pub fn refill(&mut self, page: &'static mut MaybeUninit<Page>) {
        // SAFETY: these are the bytes of `page`, whose borrow is consumed.
        self.rest = unsafe { core::slice::from_raw_parts_mut(page.as_mut_ptr().cast(), PAGE_SIZE) };
    }

    /// Room for a `T`, if the page has it. A new page always does.
    pub fn take<T>(&mut self) -> Option<&'static mut MaybeUninit<T>> {
        const { assert!(size_of::<T>() <= PAGE_SIZE && align_of::<T>() <= PAGE_SIZE) };
        let padding = self.rest.as_ptr().addr().wrapping_neg() % align_of::<T>();
        if padding + size_of::<T>() > self.rest.len() {
            return None;
        }
        let (taken, rest) = core::mem::take(&mut self.rest).split_at_mut(padding + size_of::<T>());
        self.rest = rest;
        // SAFETY: past the padding, `taken` is aligned for a `T`, is as long, and is ours alone.
        Some(unsafe { &mut *taken[padding..].as_mut_ptr().cast() })
    }
}
