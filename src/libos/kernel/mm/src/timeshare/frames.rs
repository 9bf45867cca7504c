//! The versions of private pages, and a space's table of them.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_base::rt::Mutex;

/// The pages of a block, which is what one word has bits for.
pub const BLOCK_PAGES: usize = u64::BITS as usize;
pub const BLOCK_SIZE: usize = BLOCK_PAGES * PAGE_SIZE;

/// One version of one page. It has a copy unless it is in its slot, and may have one then too.
#[derive(Default)]
pub struct Frame {
    pub copy: Mutex<Option<Box<[u8]>>>,
}

/// `None` is the page as its area starts it: zeros, or the file's bytes.
pub type Version = Option<Arc<Frame>>;

pub fn is_same(one: &Version, other: &Version) -> bool {
    one.as_ref().map(Arc::as_ptr) == other.as_ref().map(Arc::as_ptr)
}

pub fn base_of(address: usize) -> usize {
    address - address % BLOCK_SIZE
}

/// The keys of the blocks that overlap `range`.
pub fn bases(range: PageRange) -> Range<usize> {
    base_of(range.start())..range.end()
}

pub fn block_at(base: usize) -> PageRange {
    PageRange::sized(base, BLOCK_SIZE)
}

/// The bits for the pages of `range` in the block at `base`.
pub fn mask_of(range: PageRange, base: usize) -> u64 {
    let inside = range.intersect(block_at(base));
    match inside.page_count() {
        0 => 0,
        count => u64::MAX >> (BLOCK_PAGES - count) << ((inside.start() - base) / PAGE_SIZE),
    }
}

/// The indices of the bits that are set.
pub fn indices(mut mask: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        index
    })
}

/// The bits of `mask` whose index passes `test`.
pub fn select(mask: u64, mut test: impl FnMut(usize) -> bool) -> u64 {
    indices(mask).fold(0, |passed, index| passed | u64::from(test(index)) << index)
}

/// The runs of pages that `mask` stands for.
pub fn runs(mut mask: u64, base: usize) -> impl Iterator<Item = PageRange> {
    core::iter::from_fn(move || {
        let first = indices(mask).next()?;
        let count = (mask >> first).trailing_ones() as usize;
        let run = PageRange::sized(base + first * PAGE_SIZE, count * PAGE_SIZE);
        mask &= !mask_of(run, base);
        Some(run)
    })
}

/// A space's versions of the pages of one block. Siblings share it until one changes it.
#[derive(Clone)]
pub struct Leaf {
    pub versions: [Version; BLOCK_PAGES],
    /// Those that are frames.
    pub used: u64,
}

impl Default for Leaf {
    fn default() -> Self {
        Self {
            versions: [const { None }; _],
            used: 0,
        }
    }
}

/// What a space wants in the slots of one block.
#[derive(Clone, Copy)]
pub struct Wanted<'a>(Option<&'a Arc<Leaf>>);

impl<'a> Wanted<'a> {
    pub fn version(self, index: usize) -> &'a Version {
        self.0.map_or(&None, |leaf| &leaf.versions[index])
    }

    pub fn used(self) -> u64 {
        self.0.map_or(0, |leaf| leaf.used)
    }

    /// Whether no other space has this frame, which is in its slot.
    pub fn is_exclusive(self, index: usize) -> bool {
        let frame = self.version(index).as_ref();
        frame.is_some_and(|frame| Arc::strong_count(frame) == 2)
            && self.0.is_some_and(|leaf| Arc::strong_count(leaf) == 1)
    }
}

/// A space's versions of its contended private pages.
#[derive(Clone, Default)]
pub struct PageTable(BTreeMap<usize, Arc<Leaf>>);

impl PageTable {
    pub fn wanted(&self, base: usize) -> Wanted<'_> {
        Wanted(self.0.get(&base))
    }

    /// The leaf at `base`, as this space's alone.
    pub fn edit(&mut self, base: usize) -> &mut Leaf {
        Arc::make_mut(self.0.entry(base).or_default())
    }

    /// Forgets the frames of `range`.
    pub fn clear(&mut self, range: PageRange) {
        let emptied = self.0.extract_if(bases(range), |&base, leaf| {
            let going = leaf.used & mask_of(range, base);
            if going != 0 && going != leaf.used {
                let leaf = Arc::make_mut(leaf);
                indices(going).for_each(|index| leaf.versions[index] = None);
                leaf.used &= !going;
                return false;
            }
            going == leaf.used
        });
        emptied.for_each(drop);
    }

    /// How many frames it has in `range`.
    pub fn count(&self, range: PageRange) -> usize {
        let count =
            |(&base, leaf): (_, &Arc<Leaf>)| (leaf.used & mask_of(range, base)).count_ones();
        self.0.range(bases(range)).map(count).sum::<u32>() as usize
    }

    /// The bytes of its frames, of which each that it shares counts in part.
    pub fn share(&self) -> usize {
        let share = |leaf: &Arc<Leaf>| {
            let frames = leaf.versions.iter().flatten();
            // A frame with no copy is in a slot, which refers to it too.
            let leaves =
                frames.map(|it| Arc::strong_count(it) - usize::from(it.copy.lock().is_none()));
            leaves.map(|count| PAGE_SIZE / count).sum::<usize>() / Arc::strong_count(leaf)
        };
        self.0.values().map(share).sum()
    }

    /// More heap than a clone of it takes.
    pub fn clone_cost(&self) -> usize {
        self.0.len() * 4 * size_of::<(usize, Arc<Leaf>)>()
    }
}
