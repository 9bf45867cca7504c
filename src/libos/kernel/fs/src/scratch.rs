//! The heap that the pieces of a transfer pass through.

use alloc::vec::Vec;
use core::mem;
use core::ops::{Deref, DerefMut};

use bellows_base::buffer::reserve;
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;

/// The most bytes in one piece: what a pipe holds.
pub const PIECE_LEN: usize = 64 << 10;

/// The same for a file in a store, which passes large pieces to the host without caching them.
pub const STORE_PIECE_LEN: usize = 256 << 10;

/// The most bytes in one datagram.
pub const MAX_RECORD_LEN: usize = 256 << 10;

const MAX_KEPT: usize = 4;

/// A few buffers that are kept, so that a call seldom allocates or zeroes one.
#[derive(Default)]
pub struct ScratchPool(Mutex<Vec<Vec<u8>>>);

/// A buffer of stale bytes.
pub struct Scratch<'a> {
    pool: &'a ScratchPool,
    bytes: Vec<u8>,
    len: usize,
}

impl ScratchPool {
    pub fn take(&self, len: usize) -> Result<Scratch<'_>> {
        let mut bytes = self.0.lock().pop().unwrap_or_default();
        if bytes.len() < len {
            let size = len.next_power_of_two();
            bytes.clear();
            reserve(&mut bytes, size)?;
            bytes.resize(size, 0);
        }
        Ok(Scratch {
            pool: self,
            bytes,
            len,
        })
    }
}

impl Deref for Scratch<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Scratch<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let mut kept = self.pool.0.lock();
        if kept.len() < MAX_KEPT {
            kept.push(mem::take(&mut self.bytes));
        }
    }
}
