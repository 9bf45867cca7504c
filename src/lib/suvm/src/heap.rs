//! The allocator of addresses. Its records stay inside, and it never touches the store.
//!
//! Pages are handed out in blocks. A block is one large allocation, or 64 slots of one size, so a
//! small allocation costs the enclave about one byte.

use std::collections::{BTreeMap, BTreeSet};

use crate::PAGE_SIZE;

const SLOTS: usize = u64::BITS as usize;
/// Every size is a multiple of this, which makes every block whole pages.
const GRAIN: usize = PAGE_SIZE / SLOTS;
const MAX_SLOT_SIZE: usize = 16 << 10;

struct Block {
    slot_size: usize,
    slots: usize,
    /// One bit for each slot.
    used: u64,
}

#[derive(Default)]
pub struct Heap {
    blocks: BTreeMap<usize, Block>,
    /// The slot size and start of each block with a free slot.
    open: BTreeSet<(usize, usize)>,
    /// The length of each free range by its start, and the same ranges by length.
    gaps: BTreeMap<usize, usize>,
    gaps_by_len: BTreeSet<(usize, usize)>,
}

impl Heap {
    pub fn new(capacity: usize) -> Self {
        let mut heap = Self::default();
        heap.add_gap(0, capacity);
        heap
    }

    pub fn allocate(&mut self, len: usize) -> Option<usize> {
        let len = len.max(1);
        if len <= MAX_SLOT_SIZE
            && let Some(at) = self.take_slot(len)
        {
            return Some(at);
        }
        let slot_size = len.checked_next_multiple_of(PAGE_SIZE)?;
        self.add_block(Block {
            slot_size,
            slots: 1,
            used: 1,
        })
    }

    /// Fails unless `at` is the start of a live allocation.
    pub fn free(&mut self, at: usize) -> Option<()> {
        let (&start, block) = self.blocks.range_mut(..=at).next_back()?;
        let (size, slots) = (block.slot_size, block.slots);
        let slot = (at - start) / size;
        if start + slot * size != at || slot >= slots || block.used & (1 << slot) == 0 {
            return None;
        }
        block.used &= !(1 << slot);
        if block.used == 0 {
            self.blocks.remove(&start);
            self.open.remove(&(size, start));
            self.release(start, size * slots);
        } else {
            self.open.insert((size, start));
        }
        Some(())
    }

    fn take_slot(&mut self, len: usize) -> Option<usize> {
        // Eight sizes between powers of two.
        let size = len.next_multiple_of(GRAIN.max(len.next_power_of_two() / 16));
        let start = match self.open.range((size, 0)..(size + 1, 0)).next() {
            Some(&(_, start)) => start,
            None => {
                let start = self.add_block(Block {
                    slot_size: size,
                    slots: SLOTS,
                    used: 0,
                })?;
                self.open.insert((size, start));
                start
            }
        };
        let block = self.blocks.get_mut(&start)?;
        let slot = block.used.trailing_ones() as usize;
        block.used |= 1 << slot;
        if block.used == u64::MAX {
            self.open.remove(&(size, start));
        }
        Some(start + slot * size)
    }

    fn add_block(&mut self, block: Block) -> Option<usize> {
        let len = block.slot_size * block.slots;
        let &(gap, start) = self.gaps_by_len.range((len, 0)..).next()?;
        self.remove_gap(start);
        if gap > len {
            self.add_gap(start + len, gap - len);
        }
        self.blocks.insert(start, block);
        Some(start)
    }

    fn release(&mut self, mut start: usize, mut len: usize) {
        len += self.remove_gap(start + len);
        if let Some((&below, &gap)) = self.gaps.range(..start).next_back()
            && below + gap == start
        {
            len += self.remove_gap(below);
            start = below;
        }
        self.add_gap(start, len);
    }

    fn add_gap(&mut self, start: usize, len: usize) {
        self.gaps.insert(start, len);
        self.gaps_by_len.insert((len, start));
    }

    /// Gives the length of the gap that began at `start`, or 0.
    fn remove_gap(&mut self, start: usize) -> usize {
        let len = self.gaps.remove(&start).unwrap_or(0);
        self.gaps_by_len.remove(&(len, start));
        len
    }
}
