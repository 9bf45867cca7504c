//! Heap memory for files.
//!
//! Killing a process frees no file that has a name, and no System V segment. So together those may
//! take only half of what the heap can hold, and the next program always has the rest. Other files
//! are charged to the process that fills them.

use alloc::boxed::Box;
use core::hint::black_box;
use core::ops::{Deref, DerefMut};

use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::rt::heap;
use bellows_base::{ensure, error};

pub const PAGE_LEN: usize = 4096;
pub const PAGE: u64 = PAGE_LEN as u64;

/// More than one new file or name takes in records.
const RECORDS_LEN: usize = 8 << 10;
/// What files leave free, so that a program can report the error and remove them.
const SPARE_LEN: usize = 384 << 10;
const FULL: Error = error!(ENOSPC, "the LibOS heap is full");

/// What keeps a file alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It goes with the last process that has it open or mapped.
    Process,
    /// It stays until it is removed.
    Enclave,
}

impl Lifetime {
    /// Runs `work`, which allocates for such a file.
    pub fn charge<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Process => work(),
            Self::Enclave => heap::charging(Some(heap::lasting()), work),
        }
    }

    /// The most bytes that such files may take.
    pub fn capacity(self) -> u64 {
        let capacity = heap::capacity() as u64;
        match self {
            Self::Process => capacity,
            Self::Enclave => capacity / 2,
        }
    }

    /// How many more they may take.
    pub fn room(self) -> u64 {
        let taken = match self {
            Self::Process => heap::in_use(),
            Self::Enclave => heap::lasting().bytes(),
        };
        self.capacity().saturating_sub(taken as u64)
    }

    fn allocate(self, len: usize) -> Result<Box<[u8]>> {
        ensure!(
            self == Self::Process || self.room() >= len as u64,
            ENOSPC,
            "files have filled their half of the LibOS heap"
        );
        heap::check_room(SPARE_LEN).then_some(()).ok_or(FULL)?;
        Ok(zeroed(len).map_err(|_| FULL)?.into_boxed_slice())
    }

    /// Fails unless there is room for the records of one more file or name.
    pub fn check_room(self) -> Result<()> {
        // The compiler may otherwise drop an allocation that nothing uses.
        black_box(self.charge(|| self.allocate(RECORDS_LEN))).map(drop)
    }
}

/// One page of a file.
pub struct Page(Box<[u8]>);

impl Page {
    pub fn zeroed(lifetime: Lifetime) -> Result<Self> {
        lifetime.allocate(PAGE_LEN).map(Self)
    }
}

impl Deref for Page {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
