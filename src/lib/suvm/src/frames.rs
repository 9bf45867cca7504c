//! The cache's memory, and the guards that lend it.
//!
//! Each frame has a count of loans, like a `RefCell`, kept under the pager's lock. Every way to a
//! frame's bytes asserts on that count, so a mistake in the cache is a panic and not a data race.
//! A frame on loan is unmapped only with the [`Suvm`](crate::Suvm), which its guards borrow.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use bellows_guest::Mapping;

use crate::shared::Shared;
use crate::sys;
use crate::{Addr, Error, PAGE_SIZE};

/// Frames in one mapping: 2 MiB, which is one chunk of the memory manager.
pub const CHUNK: usize = 512;
/// The count of loans of a frame that is lent for writing.
const EXCLUSIVE: usize = usize::MAX;

thread_local! {
    /// The guards that this thread holds, of any store.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

pub fn thread_holds_a_guard() -> bool {
    HELD.get() != 0
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// A write of the whole page, which need not fetch it.
    Replace,
}

#[derive(Default)]
pub struct Frames {
    chunks: Vec<Option<Mapping>>,
    loans: Vec<usize>,
}

impl Frames {
    /// Makes sure that a frame is mapped.
    pub fn map(&mut self, frame: usize) -> Result<(), Error> {
        while self.loans.len() <= frame {
            self.chunks.push(None);
            self.loans.resize(self.chunks.len() * CHUNK, 0);
        }
        let chunk = &mut self.chunks[frame / CHUNK];
        if chunk.is_none() {
            *chunk = Some(sys::map(CHUNK * PAGE_SIZE)?);
        }
        Ok(())
    }

    pub fn is_pinned(&self, frame: usize) -> bool {
        self.loans[frame] != 0
    }

    pub fn allows(&self, frame: usize, access: Access) -> bool {
        match access {
            Access::Read => self.loans[frame] != EXCLUSIVE,
            Access::Write | Access::Replace => !self.is_pinned(frame),
        }
    }

    pub fn bytes(&self, frame: usize) -> &[u8] {
        assert!(self.allows(frame, Access::Read));
        // SAFETY: the frame is mapped, no guard writes it, and lending needs `&mut self`.
        unsafe { slice::from_raw_parts(self.start(frame), PAGE_SIZE) }
    }

    pub fn bytes_mut(&mut self, frame: usize) -> &mut [u8] {
        assert!(self.allows(frame, Access::Write));
        // SAFETY: the frame is mapped, no guard has it, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(frame), PAGE_SIZE) }
    }

    /// Gives back the memory of the frames that are `gone`. Both lists ascend.
    ///
    /// A chunk with no `kept` frame is unmapped, since Bellows counts unmapped pages as room at
    /// once, and those of MADV_DONTNEED only when it has trimmed them.
    pub fn discard(&mut self, gone: &[usize], kept: &[usize]) {
        for (number, loans) in self.loans.chunks(CHUNK).enumerate() {
            if kept
                .binary_search_by_key(&number, |frame| frame / CHUNK)
                .is_err()
            {
                assert!(loans.iter().all(|&count| count == 0));
                self.chunks[number] = None;
            }
        }
        let runs = gone.chunk_by(|&a, &b| a + 1 == b && !b.is_multiple_of(CHUNK));
        for run in runs.filter(|run| self.chunks[run[0] / CHUNK].is_some()) {
            assert!(!run.iter().any(|&frame| self.is_pinned(frame)));
            let (start, len) = (self.start(run[0]), run.len() * PAGE_SIZE);
            // SAFETY: the run lies in one of our mappings, and nothing refers to it. A failure
            // only leaves the memory committed.
            unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTNEED) };
        }
    }

    fn start(&self, frame: usize) -> *mut u8 {
        let chunk = self.chunks[frame / CHUNK]
            .as_ref()
            .expect("the ring's frames are mapped");
        chunk.base().wrapping_add(frame % CHUNK * PAGE_SIZE)
    }
}

/// Pins a page, and gives its bytes from one address to the page's end. It stays on its thread.
pub struct Guard<'a> {
    shared: &'a Shared,
    frame: usize,
    bytes: *mut [u8],
}

/// A [`Guard`] that can write, and excludes every other access to its page.
pub struct GuardMut<'a>(Guard<'a>);

impl<'a> Guard<'a> {
    pub(crate) fn new(shared: &'a Shared, at: Addr, access: Access) -> Result<Self, Error> {
        let start = shared.offset(at, 1)?;
        let (mut cache, frame) = shared.find(start / PAGE_SIZE, access)?;
        let frames = &mut cache.frames;
        assert!(frames.allows(frame, access));
        frames.loans[frame] = if access == Access::Read {
            frames.loans[frame] + 1
        } else {
            EXCLUSIVE
        };
        HELD.set(HELD.get() + 1);
        let offset = start % PAGE_SIZE;
        let first = frames.start(frame).wrapping_add(offset);
        Ok(Self {
            shared,
            frame,
            bytes: ptr::slice_from_raw_parts_mut(first, PAGE_SIZE - offset),
        })
    }
}

impl<'a> GuardMut<'a> {
    pub(crate) fn new(shared: &'a Shared, at: Addr) -> Result<Self, Error> {
        Guard::new(shared, at, Access::Write).map(Self)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        HELD.set(HELD.get().saturating_sub(1));
        if let Ok(mut cache) = self.shared.lock() {
            let loans = &mut cache.frames.loans[self.frame];
            *loans = if *loans == EXCLUSIVE { 0 } else { *loans - 1 };
            self.shared.unpinned.notify_all();
        }
    }
}

impl Deref for Guard<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the loan keeps the frame in place, and keeps other writers out, until the drop.
        unsafe { &*self.bytes }
    }
}

impl Deref for GuardMut<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for GuardMut<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the loan is exclusive, so this guard is the only way to the frame.
        unsafe { &mut *self.0.bytes }
    }
}
