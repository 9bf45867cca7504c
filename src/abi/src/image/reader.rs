//! Verified reads of a blob.

use alloc::vec;
use alloc::vec::Vec;
use core::mem;

use super::tree::{BLOCK_LEN, Blob, HASH_LEN, Hash, at_most, hash_block};
use super::{Corrupt, Storage};

const HASHES_PER_BLOCK: u64 = (BLOCK_LEN / HASH_LEN) as u64;

/// Reads one blob. It keeps the last verified block of each level: 16 KiB for 8 GiB of data.
#[derive(Clone, Debug)]
pub struct Reader {
    blob: Blob,
    cache: Vec<CachedBlock>,
}

#[derive(Clone, Debug, Default)]
struct CachedBlock {
    /// Which block of its level `bytes` is. Set only once they are verified.
    index: Option<u64>,
    bytes: Vec<u8>,
}

impl Reader {
    /// Starts a reader, without touching the image.
    pub fn new(blob: Blob) -> Self {
        let cache = vec![CachedBlock::default(); blob.levels()];
        Self { blob, cache }
    }

    /// Reads from `offset` and returns the count, which is short only at the end of the blob.
    ///
    /// Whole blocks are verified in `into`, so nobody else may see or change it during the call.
    /// A failure leaves it zeroed and the reader usable.
    pub fn read_at(
        &mut self,
        storage: &(impl Storage + ?Sized),
        offset: u64,
        into: &mut [u8],
    ) -> Result<usize, Corrupt> {
        let len = at_most(self.blob.len().saturating_sub(offset), into.len());
        self.fill(storage, offset, &mut into[..len])
            .inspect_err(|_| into.fill(0))?;
        Ok(len)
    }

    fn fill(
        &mut self,
        storage: &(impl Storage + ?Sized),
        mut offset: u64,
        mut into: &mut [u8],
    ) -> Result<(), Corrupt> {
        while !into.is_empty() {
            let index = offset / BLOCK_LEN as u64;
            let skip = at_most(offset % BLOCK_LEN as u64, BLOCK_LEN);
            let (_, block_len) = self.blob.locate(0, index)?;
            let (part, rest) = into.split_at_mut(into.len().min(block_len - skip));
            if part.len() == block_len {
                self.fetch(storage, 0, index, part)?;
            } else {
                part.copy_from_slice(&self.cached(storage, 0, index)?[skip..][..part.len()]);
            }
            offset += part.len() as u64;
            into = rest;
        }
        Ok(())
    }

    /// Copies a whole block out of the storage, then verifies the copy.
    fn fetch(
        &mut self,
        storage: &(impl Storage + ?Sized),
        level: usize,
        index: u64,
        into: &mut [u8],
    ) -> Result<(), Corrupt> {
        let expected = self.expected_hash(storage, level, index)?;
        storage.copy(self.blob.locate(level, index)?.0, into)?;
        if hash_block(into) == expected {
            Ok(())
        } else {
            Err(Corrupt)
        }
    }

    fn expected_hash(
        &mut self,
        storage: &(impl Storage + ?Sized),
        level: usize,
        index: u64,
    ) -> Result<Hash, Corrupt> {
        if level + 1 == self.cache.len() {
            return Ok(self.blob.hash());
        }
        let parent = self.cached(storage, level + 1, index / HASHES_PER_BLOCK)?;
        let slot = (index % HASHES_PER_BLOCK) as usize;
        parent.as_chunks().0.get(slot).copied().ok_or(Corrupt)
    }

    fn cached(
        &mut self,
        storage: &(impl Storage + ?Sized),
        level: usize,
        index: u64,
    ) -> Result<&[u8], Corrupt> {
        if self.cache[level].index != Some(index) {
            let mut bytes = mem::take(&mut self.cache[level]).bytes;
            bytes.resize(self.blob.locate(level, index)?.1, 0);
            self.fetch(storage, level, index, &mut bytes)?;
            let index = Some(index);
            self.cache[level] = CachedBlock { index, bytes };
        }
        Ok(&self.cache[level].bytes)
    }
}
