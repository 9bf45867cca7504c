//! What the contended private pages hold, and what they allow.
//!
//! Each slot is a page that is pinned in the manager. Every frame of a resident space has a slot at
//! its address, so that the manager never fills that address with zeros.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::buffer::zeroed;
use bellows_base::errno::Result;
use bellows_base::rt::heap;

use super::frames::{BLOCK_PAGES, Version, Wanted, bases, indices, is_same, mask_of, runs, select};
use crate::Memory;

/// The switches for which a page first stays writable. Hiding it and bringing it back cost about
/// as much as copying it at each of them.
const FIRST_LEASE: u16 = 48;
/// A lease is four times as long as the last, up to this many times, if the page is soon wanted again.
const MAX_RENEWALS: u8 = 4;

/// How long a slot stays writable. The EPCM has no accessed bit, so only a fault can tell that a page
/// is still in use.
#[derive(Clone, Copy, Default)]
pub struct Lease {
    /// A count of switches, which wraps.
    end: u16,
    renewals: u8,
    has_ended: bool,
}

impl Lease {
    fn length(self) -> u16 {
        FIRST_LEASE << (2 * self.renewals)
    }

    pub fn is_due(self, now: u16) -> bool {
        now.wrapping_sub(self.end).cast_signed() >= 0
    }

    pub fn is_recent(self, now: u16) -> bool {
        self.has_ended && now.wrapping_sub(self.end) < FIRST_LEASE
    }

    pub fn start(&mut self, now: u16) {
        self.renewals = match self.is_recent(now) {
            true => MAX_RENEWALS.min(self.renewals + 1),
            false => 0,
        };
        (self.end, self.has_ended) = (now.wrapping_add(self.length()), false);
    }

    pub fn stop(&mut self, now: u16) {
        (self.end, self.has_ended) = (now, true);
    }
}

/// The slots of one block. Each mask has a bit for each page.
pub struct Block {
    pub base: usize,
    pub versions: [Version; BLOCK_PAGES],
    pub leases: [Lease; BLOCK_PAGES],
    /// The pages that are slots.
    pub live: u64,
    /// What the EPCM allows.
    pub readable: u64,
    pub writable: u64,
    /// The writable slots whose frame one space has alone. The frames of the others have a copy,
    /// which shows whether they have been written.
    pub exclusive: u64,
    /// The pages, slots or not, for which some space may want another version than is there.
    pub varied: u64,
    /// The pages that a switch loads, and never hides.
    pub anchored: u64,
    /// The slots that hold no space's version.
    pub spoilt: u64,
}

impl Block {
    fn new(base: usize) -> Self {
        Self {
            base,
            versions: [const { None }; _],
            leases: [Lease::default(); _],
            live: 0,
            readable: 0,
            writable: 0,
            exclusive: 0,
            varied: 0,
            anchored: 0,
            spoilt: 0,
        }
    }

    pub fn address(&self, index: usize) -> usize {
        self.base + index * PAGE_SIZE
    }

    /// The slots of `mask` that do not hold what is `wanted`.
    pub fn stale(&self, wanted: Wanted<'_>, mask: u64) -> u64 {
        let differs = |index| !is_same(&self.versions[index], wanted.version(index));
        select(mask & self.live & self.varied, differs) | mask & self.spoilt
    }

    /// The slots of `mask` that hold a frame which some space has.
    pub fn needed(&self, mask: u64) -> u64 {
        let is_needed = |index: usize| {
            let frame = self.versions[index].as_ref();
            frame.is_some_and(|frame| Arc::strong_count(frame) > 1)
        };
        select(mask & self.live, is_needed)
    }

    /// Records that the slots of `mask` allow `perms`.
    pub fn note_perms(&mut self, mask: u64, perms: Perms) {
        let update = |bits: u64, perm| bits & !mask | if perms.contains(perm) { mask } else { 0 };
        self.readable = update(self.readable, Perms::READ);
        self.writable = update(self.writable, Perms::WRITE);
        self.exclusive &= self.writable;
    }

    pub fn protect(&mut self, memory: &Memory, mask: u64, perms: Perms) {
        runs(mask, self.base).for_each(|run| memory.pages.protect_pinned(run, perms));
        self.note_perms(mask, perms);
    }

    /// Makes slots of pages that have just been pinned with `perms`, as their area starts them.
    pub fn add(&mut self, mask: u64, perms: Perms, now: u16) {
        self.live |= mask;
        self.note_perms(mask, perms);
        indices(mask).for_each(|index| self.leases[index].start(now));
    }

    /// Takes the versions from the slots of `mask`, which have copies if they are needed.
    pub fn spoil(&mut self, mask: u64) {
        indices(mask).for_each(|index| self.versions[index] = None);
        self.spoilt |= mask;
        self.varied |= mask;
        self.exclusive &= !mask;
    }

    /// Forgets those slots, whose pages are about to be unpinned.
    pub fn remove(&mut self, mask: u64) {
        self.spoil(mask & self.live);
        self.note_perms(mask, Perms::empty());
        self.live &= !mask;
        self.spoilt &= !mask;
    }

    /// Sees to it that the frame in a readable slot has a copy, if some space has that frame.
    pub fn save(&self, memory: &Memory, index: usize, spare: &mut Spare) -> Result<()> {
        let Some(frame) = self.versions[index]
            .as_ref()
            .filter(|it| Arc::strong_count(it) > 1)
        else {
            return Ok(());
        };
        let mut copy = frame.copy.lock();
        if copy.is_none() {
            let mut bytes = spare.take()?;
            memory.copy_committed(|user| user.read(self.address(index), &mut bytes))?;
            *copy = Some(bytes);
        }
        Ok(())
    }

    /// Frees the copies of the frames in `mask`, which their slots now hold for good.
    pub fn drop_copies(&self, mask: u64) {
        let frames = indices(mask).filter_map(|index| self.versions[index].as_ref());
        frames.for_each(|frame| *frame.copy.lock() = None);
    }
}

/// A page of heap. A swap takes one and frees one, so it need not allocate.
#[derive(Default)]
pub struct Spare(pub Option<Box<[u8]>>);

impl Spare {
    pub fn take(&mut self) -> Result<Box<[u8]>> {
        let allocate = || heap::charging(Some(heap::page_copies()), || zeroed(PAGE_SIZE));
        self.0.take().map_or_else(|| allocate().map(Into::into), Ok)
    }
}

/// The slots of a group.
#[derive(Default)]
pub struct Slots {
    pub blocks: BTreeMap<usize, Box<Block>>,
    /// The blocks that a switch looks at. In the others no slot is writable, and each holds the
    /// version of every space.
    pub uneven: BTreeSet<usize>,
    /// The switches so far, which wraps.
    pub now: u16,
    pub spare: Spare,
}

impl Slots {
    /// The block at `base`, for a change that makes it uneven.
    pub fn edit(&mut self, base: usize) -> &mut Block {
        self.uneven.insert(base);
        let make = || Box::new(Block::new(base));
        self.blocks.entry(base).or_insert_with(make)
    }

    /// The blocks that overlap `range`, each with the bits for that range.
    pub fn within(&mut self, range: PageRange) -> impl Iterator<Item = (&mut Block, u64)> {
        let blocks = self.blocks.range_mut(bases(range));
        blocks.map(move |(&base, block)| (&mut **block, mask_of(range, base)))
    }

    /// Hears that a space's versions of `range` are about to change.
    pub fn vary(&mut self, range: PageRange) {
        for (&base, block) in self.blocks.range_mut(bases(range)) {
            block.varied |= mask_of(range, base);
            self.uneven.insert(base);
        }
    }

    /// How many slots `range` has.
    pub fn count(&self, range: PageRange) -> usize {
        let blocks = self.blocks.range(bases(range));
        let counts = blocks.map(|(&base, block)| (block.live & mask_of(range, base)).count_ones());
        counts.sum::<u32>() as usize
    }

    /// Takes every permission from the slots of `range`.
    pub fn hide(&mut self, memory: &Memory, range: PageRange) {
        for (block, mask) in self.within(range) {
            block.protect(memory, mask & block.readable, Perms::empty());
        }
    }

    /// Forgets the slots of `range`, once each frame that a space needs has a copy.
    pub fn evict(&mut self, memory: &Memory, range: PageRange) -> Result<()> {
        self.vary(range);
        let spare = &mut Spare::default();
        for (block, mask) in self.within(range) {
            let needed = block.needed(mask);
            let hidden = needed & !block.readable;
            block.protect(memory, hidden, Perms::READ);
            let saved = indices(needed).try_for_each(|index| block.save(memory, index, spare));
            saved.inspect_err(|_| block.protect(memory, hidden, Perms::empty()))?;
        }
        self.within(range)
            .for_each(|(block, mask)| block.remove(mask));
        Ok(())
    }

    /// Forgets the slots of `range`, which is no longer contended, and the blocks that
    /// are left with nothing that `is_contended`.
    pub fn forget(&mut self, range: PageRange, is_contended: impl Fn(usize) -> bool) {
        let unused = self.blocks.extract_if(bases(range), |&base, block| {
            block.remove(mask_of(range, base));
            block.varied &= !mask_of(range, base);
            !is_contended(base)
        });
        unused.for_each(|(base, _)| _ = self.uneven.remove(&base));
    }

    /// Takes over the slots of another group, which has other addresses.
    pub fn merge(&mut self, other: Self) {
        self.uneven.extend(other.uneven);
        for (base, theirs) in other.blocks {
            let Some(block) = self.blocks.get_mut(&base) else {
                self.blocks.insert(base, theirs);
                continue;
            };
            for index in indices(theirs.live) {
                block.versions[index].clone_from(&theirs.versions[index]);
            }
            block.live |= theirs.live;
            block.readable |= theirs.readable;
            block.writable |= theirs.writable;
            block.exclusive |= theirs.exclusive;
            block.varied |= theirs.varied;
            block.anchored |= theirs.anchored;
            block.spoilt |= theirs.spoilt;
        }
    }
}
