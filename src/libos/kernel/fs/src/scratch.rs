//! The heap that the pieces of a transfer pass through.

use alloc::vec::Vec;
use bellows_base::rt::{Padded, SHARDS, acquisitions, thread};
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

/// In each shard.
const MAX_KEPT: usize = 2;

/// A few buffers that are kept, so that a call seldom allocates or zeroes one.
#[derive(Default)]
pub struct ScratchPool([Padded<Shard>; SHARDS]);

type Shard = Mutex<Vec<Vec<u8>>>;

/// A buffer of stale bytes.
pub struct Scratch<'a> {
    shard: &'a Shard,
    bytes: Vec<u8>,
    len: usize,
}

impl ScratchPool {
    /// How often its locks have been taken.
    pub fn acquisitions(&self) -> u64 {
        self.0.iter().map(|shard| acquisitions(&shard.0)).sum()
    }
    pub fn take(&self, len: usize) -> Result<Scratch<'_>> {
        let Padded(shard) = &self.0[thread::shard()];
        let mut bytes = shard.lock().pop().unwrap_or_default();
        if bytes.len() < len {
            let size = len.next_power_of_two();
            bytes.clear();
            reserve(&mut bytes, size)?;
            bytes.resize(size, 0);
        }
        Ok(Scratch { shard, bytes, len })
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
        let mut kept = self.shard.lock();
        if kept.len() < MAX_KEPT {
            kept.push(mem::take(&mut self.bytes));
        }
    }
}
