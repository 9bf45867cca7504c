//! Which blocks are free.
//!
//! The file is cut into groups, each with one block of bits. Tables point to those bitmaps, and
//! the head to the tables. Saving them must not change them, so they are not allocated: each has
//! two fixed places at the start of a group, and goes to the one that the last commit did not use.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute};

use crate::cipher::{Cipher, Pointer};
use crate::{BLOCK, BLOCK_LEN, Error, Host, Result};

const GROUP_BLOCKS: u32 = 32_768;
const WORDS: usize = BLOCK_LEN / size_of::<u64>();
const TABLE_GROUPS: usize = BLOCK_LEN / size_of::<Pointer>();
const TABLES: usize = 64;
/// The most bytes in a store's file.
pub const MAX_SIZE: u64 = (TABLES * TABLE_GROUPS) as u64 * GROUP_BLOCKS as u64 * BLOCK;

/// The first of two places, from the start of a group. The two before them are the heads'.
const BITMAP_PLACE: u32 = 2;
const TABLE_PLACE: u32 = 4;
const FIXED_BLOCKS: u32 = 6;
/// The block that a new store sets aside for checkpoints, after the first group's fixed ones.
pub const CHECKPOINT_PLACE: u32 = FIXED_BLOCKS;

/// The file's length is a multiple of this many blocks, so that a group has its fixed ones.
const LEAST_STEP: u32 = 16;
/// The file grows by an eighth, up to 64 MiB at a time.
const GREATEST_STEP: u32 = 16_384;

type Bits = [u64; WORDS];
type Table = [Pointer; TABLE_GROUPS];

/// What the head holds of the free space.
#[derive(Clone, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Map {
    blocks: u32,
    used: u32,
    tables: [Pointer; TABLES],
}

/// How full a store is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Blocks that hold something, or will once the cache is written.
    pub used_blocks: u64,
    /// The rest of the host's file.
    pub spare_blocks: u64,
    /// The most blocks that the file may have.
    pub limit_blocks: u64,
}

/// A block is free only if none of the four sets has it.
struct Group {
    used: Bits,
    /// `used`, when it was last saved.
    saved: Bits,
    /// `used`, in the last commit that is known to be durable.
    durable: Bits,
    /// `used`, in the last checkpoint or a later commit.
    kept: Bits,
    pointer: Pointer,
    /// Where a save that may yet fail has put the bitmap.
    next_pointer: Pointer,
    is_changed: bool,
    is_in_flight: bool,
    /// Whether `used` has not changed since the last checkpoint.
    is_kept: bool,
}

impl Group {
    fn new(used: Bits, pointer: Pointer) -> Self {
        Self {
            used,
            saved: used,
            durable: used,
            kept: used,
            pointer,
            next_pointer: pointer,
            is_changed: pointer.is_none(),
            is_in_flight: false,
            is_kept: true,
        }
    }

    fn taken(&self, word: usize) -> u64 {
        self.used[word] | self.saved[word] | self.durable[word] | self.kept[word]
    }

    fn count_taken(&self) -> u32 {
        (0..WORDS).map(|word| self.taken(word).count_ones()).sum()
    }
}

pub struct Space {
    map: Map,
    limit: u32,
    /// Empty until [`Self::load`].
    groups: Vec<Group>,
    free: u32,
    /// Where the search goes on, so that blocks written together lie together.
    cursor: u32,
}

/// A block's group, its word there and its bit in that.
fn locate(block: u32) -> (usize, usize, u32) {
    let within = block % GROUP_BLOCKS;
    let (group, word) = (block / GROUP_BLOCKS, within / u64::BITS);
    (group as usize, word as usize, within % u64::BITS)
}

/// The one of two fixed places in a group that `last` does not point to.
fn other_place(group: usize, place: u32, last: &Pointer) -> u32 {
    let first = u32::try_from(group).expect("groups are few") * GROUP_BLOCKS + place;
    first + u32::from(last.block == first)
}

impl Space {
    pub fn new(map: Map, limit_bytes: Option<u64>) -> Self {
        let blocks = limit_bytes.unwrap_or(MAX_SIZE).min(MAX_SIZE) / BLOCK;
        let limit = u32::try_from(blocks).expect("block numbers have 32 bits");
        Self {
            map,
            limit: limit - limit % LEAST_STEP,
            groups: Vec::new(),
            free: 0,
            cursor: 0,
        }
    }

    pub fn usage(&self, unwritten: usize) -> Usage {
        let used_blocks = u64::from(self.map.used) + unwritten as u64;
        Usage {
            used_blocks,
            spare_blocks: u64::from(self.map.blocks).saturating_sub(used_blocks),
            limit_blocks: self.limit.max(self.map.blocks).into(),
        }
    }

    /// The length of the file.
    pub fn blocks(&self) -> u32 {
        self.map.blocks
    }

    /// Reads the bitmaps, which only changes need, unless it has them.
    pub fn load(&mut self, host: &impl Host, cipher: &Cipher) -> Result<()> {
        if !self.groups.is_empty() {
            return Ok(());
        }
        let count = self.map.blocks.div_ceil(GROUP_BLOCKS) as usize;
        let mut groups = Vec::new();
        groups
            .try_reserve_exact(count)
            .map_err(|_| Error::NoMemory)?;
        let mut page = [0; BLOCK_LEN];
        for table in &self.map.tables[..count.div_ceil(TABLE_GROUPS)] {
            cipher.read(host, table, &mut page)?;
            let table: Table = transmute!(page);
            for pointer in table.into_iter().take(count - groups.len()) {
                cipher.read(host, &pointer, &mut page)?;
                groups.push(Group::new(transmute!(page), pointer));
            }
        }
        self.groups = groups;
        self.free = self.map.blocks - self.map.used;
        Ok(())
    }

    /// Sees to it that this many blocks can be allocated.
    pub fn ensure(&mut self, host: &impl Host, blocks: u64) -> Result<()> {
        while u64::from(self.free) < blocks {
            let least = u64::from(self.map.blocks - self.free).saturating_add(blocks);
            let least = u32::try_from(least).ok().filter(|&n| n <= self.limit);
            let least = least.ok_or(Error::Full)?.next_multiple_of(LEAST_STEP);
            let step = (self.map.blocks / 8).min(GREATEST_STEP);
            let ample = (self.map.blocks + step).next_multiple_of(LEAST_STEP);
            match self.grow(host, ample.clamp(least, self.limit)) {
                Err(Error::Full) if ample > least => self.grow(host, least)?,
                result => result?,
            }
        }
        Ok(())
    }

    fn grow(&mut self, host: &impl Host, blocks: u32) -> Result<()> {
        host.reserve(blocks)?;
        self.extend(blocks)
    }

    fn extend(&mut self, blocks: u32) -> Result<()> {
        let more = blocks.div_ceil(GROUP_BLOCKS) as usize - self.groups.len();
        self.groups.try_reserve(more).map_err(|_| Error::NoMemory)?;
        self.free += blocks - self.map.blocks;
        self.map.blocks = blocks;
        for _ in 0..more {
            let mut used = Bits::new_zeroed();
            let set_aside = FIXED_BLOCKS + u32::from(self.groups.is_empty());
            used[0] = (1 << set_aside) - 1;
            self.groups.push(Group::new(used, Pointer::none()));
            self.free -= set_aside;
            self.map.used += set_aside;
        }
        Ok(())
    }

    /// Takes from one to `most` adjacent blocks.
    pub fn allocate(&mut self, host: &impl Host, most: usize) -> Result<Range<u32>> {
        self.ensure(host, 1)?;
        while !self.is_free(self.cursor) {
            self.cursor = self.next_candidate();
        }
        let start = self.cursor;
        while (start..self.cursor).len() < most && self.is_free(self.cursor) {
            self.take(self.cursor);
            self.cursor += 1;
        }
        Ok(start..self.cursor)
    }

    fn take(&mut self, block: u32) {
        let (group, word, bit) = locate(block);
        let group = &mut self.groups[group];
        group.used[word] |= 1 << bit;
        (group.is_changed, group.is_kept) = (true, false);
        self.free -= 1;
        self.map.used += 1;
    }

    fn is_free(&self, block: u32) -> bool {
        let (group, word, bit) = locate(block);
        block < self.map.blocks && self.groups[group].taken(word) >> bit & 1 == 0
    }

    /// The first block after the taken ones at the cursor, or else the start of the next word.
    fn next_candidate(&self) -> u32 {
        if self.cursor >= self.map.blocks {
            return 0;
        }
        let (group, word, bit) = locate(self.cursor);
        self.cursor + (self.groups[group].taken(word) >> bit).trailing_ones()
    }

    /// Gives a block back. If a commit has it, it is free once a later one is durable, and if a
    /// checkpoint has it, once that is replaced.
    pub fn release(&mut self, block: u32) {
        let (group, word, bit) = locate(block);
        let group = &mut self.groups[group];
        group.used[word] &= !(1 << bit);
        (group.is_changed, group.is_kept) = (true, false);
        self.map.used -= 1;
        self.free += u32::from(self.is_free(block));
    }

    /// Writes what changed, for a head. [`Self::settle`] must come before the next success.
    pub fn save(&mut self, host: &impl Host, cipher: &mut Cipher) -> Result<Map> {
        let mut map = self.map.clone();
        for (index, groups) in self.groups.chunks_mut(TABLE_GROUPS).enumerate() {
            if !groups.iter().any(|group| group.is_changed) {
                continue;
            }
            let first = index * TABLE_GROUPS;
            let mut table = Table::new_zeroed();
            for (offset, group) in groups.iter_mut().enumerate() {
                if group.is_changed {
                    let block = other_place(first + offset, BITMAP_PLACE, &group.pointer);
                    group.next_pointer = cipher.write(host, block, transmute!(group.used))?;
                }
                table[offset] = group.next_pointer;
            }
            let block = other_place(first, TABLE_PLACE, &map.tables[index]);
            map.tables[index] = cipher.write(host, block, transmute!(table))?;
        }
        for group in self.groups.iter_mut().filter(|group| group.is_changed) {
            (group.saved, group.pointer) = (group.used, group.next_pointer);
            (group.is_changed, group.is_in_flight) = (false, true);
        }
        self.map = map.clone();
        Ok(map)
    }

    /// Frees what only the commit before the saved one had, now that the saved one is durable.
    pub fn settle(&mut self) {
        self.let_go(
            |group| group.is_in_flight,
            |group| (group.durable, group.is_in_flight) = (group.saved, false),
        );
    }

    /// Frees what only a checkpoint from before the saved commit had. It goes with `settle`.
    pub fn drop_checkpoint(&mut self) {
        self.let_go(|group| group.is_in_flight, |group| group.kept = group.saved);
    }

    /// Holds the blocks in use for a new checkpoint, and frees what only the last one had.
    pub fn keep(&mut self) {
        self.let_go(
            |group| !group.is_kept,
            |group| (group.kept, group.is_kept) = (group.used, true),
        );
    }

    /// Makes a change, in the chosen groups, that takes no block.
    fn let_go(&mut self, is_chosen: fn(&Group) -> bool, change: fn(&mut Group)) {
        for group in self.groups.iter_mut().filter(|group| is_chosen(group)) {
            let before = group.count_taken();
            change(group);
            self.free += before - group.count_taken();
        }
    }

    /// Starts to work out the space of a checkpoint whose file has this length. Until
    /// [`Self::keep`] ends that, `kept` holds the blocks that were claimed.
    pub fn start_recovery(&mut self, blocks: u32) -> Result<()> {
        self.extend(blocks.max(self.map.blocks))?;
        for group in &mut self.groups {
            group.kept.zero();
            group.is_kept = false;
        }
        Ok(())
    }

    /// Notes that the checkpoint has a block, and says whether the last commit lacks it.
    pub fn claim(&mut self, block: u32) -> bool {
        let is_new = self.is_free(block);
        if is_new {
            self.take(block);
        }
        let (group, word, bit) = locate(block);
        self.groups[group].kept[word] |= 1 << bit;
        is_new
    }

    /// Gives back a block of the last commit unless it was claimed, and says whether it did.
    pub fn release_unclaimed(&mut self, block: u32) -> bool {
        let (group, word, bit) = locate(block);
        let is_unclaimed = self.groups[group].kept[word] >> bit & 1 == 0;
        if is_unclaimed {
            self.release(block);
        }
        is_unclaimed
    }
}
