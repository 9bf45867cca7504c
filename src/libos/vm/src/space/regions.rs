//! The regions of a space: reserved ranges and the gaps between them, in intrusive trees.
//!
//! Every address is in exactly one region, and neighbours differ, except at the window's ends.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicUsize};

use bellows_abi::page::{PageRange, Perms};
use intrusive_collections::{
    Bound, KeyAdapter, RBTree, RBTreeAtomicLink, SinglyLinkedList, SinglyLinkedListAtomicLink,
    intrusive_adapter,
};

use super::{Kind, Tag};
use crate::{Error, Manager};

/// One call splits at most the regions at its two ends, and a gap at the window's.
const FREE_NODES: usize = 4;
const KINDS: [Kind; 4] = [Kind::Dense, Kind::Sparse, Kind::Stack, Kind::Held];
const KIND_SHIFT: u8 = 3;
const HAS_SOURCE: u8 = 1 << 6;
const RESERVED: u8 = 1 << 7;

/// What a range is reserved as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub perms: Perms,
    pub kind: Kind,
    pub has_source: bool,
    pub tag: Tag,
}

impl Mapping {
    fn pack(self) -> u8 {
        let source = if self.has_source { HAS_SOURCE } else { 0 };
        RESERVED | source | (self.kind as u8) << KIND_SHIFT | self.perms.bits()
    }

    fn unpack(bits: u8, tag: Tag) -> Option<Self> {
        (bits & RESERVED != 0).then(|| Self {
            perms: Perms::from_bits_truncate(bits),
            kind: KINDS[usize::from(bits >> KIND_SHIFT) % KINDS.len()],
            has_source: bits & HAS_SOURCE != 0,
            tag,
        })
    }
}

/// A node. It is shared with the trees, so its fields are atomics, but all except `faults` change
/// only while it is in none.
#[derive(Default)]
pub struct Region {
    by_address: RBTreeAtomicLink,
    by_size: RBTreeAtomicLink,
    free_nodes: SinglyLinkedListAtomicLink,
    start: AtomicUsize,
    end: AtomicUsize,
    mapping: AtomicU8,
    tag_bits: AtomicU16,
    tag_words: [AtomicUsize; 2],
    faults: AtomicU32,
}

impl Region {
    pub fn range(&self) -> PageRange {
        PageRange::new(self.start.load(Relaxed), self.end.load(Relaxed))
    }

    /// What it is reserved as; `None` for a gap.
    pub fn reservation(&self) -> Option<Mapping> {
        let tag = Tag {
            bits: self.tag_bits.load(Relaxed),
            words: self.tag_words.each_ref().map(|word| word.load(Relaxed)),
        };
        Mapping::unpack(self.mapping.load(Relaxed), tag)
    }

    /// The same, if it stands for memory.
    pub fn mapping(&self) -> Option<Mapping> {
        self.reservation()
            .filter(|mapping| mapping.kind != Kind::Held)
    }

    /// Counts a fault, and returns its number.
    pub fn count_fault(&self) -> u32 {
        self.faults.fetch_add(1, Relaxed).wrapping_add(1)
    }

    fn size_key(&self) -> (usize, usize) {
        (self.range().len(), self.range().start())
    }
}

intrusive_adapter!(ByAddress = &'static Region: Region { by_address => RBTreeAtomicLink });
intrusive_adapter!(BySize = &'static Region: Region { by_size => RBTreeAtomicLink });
intrusive_adapter!(FreeNodes = &'static Region: Region { free_nodes => SinglyLinkedListAtomicLink });

impl KeyAdapter<'_> for ByAddress {
    type Key = usize;

    fn get_key(&self, region: &Region) -> usize {
        region.start.load(Relaxed)
    }
}

impl KeyAdapter<'_> for BySize {
    type Key = (usize, usize);

    fn get_key(&self, region: &Region) -> Self::Key {
        region.size_key()
    }
}

pub struct Regions {
    manager: &'static Manager,
    window: PageRange,
    all: RBTree<ByAddress>,
    /// The gaps in the window.
    gaps: RBTree<BySize>,
    free_nodes: SinglyLinkedList<FreeNodes>,
}

impl Regions {
    pub fn new(
        manager: &'static Manager,
        span: PageRange,
        window: PageRange,
    ) -> Result<Self, Error> {
        let mut regions = Self {
            manager,
            window,
            all: RBTree::default(),
            gaps: RBTree::default(),
            free_nodes: SinglyLinkedList::default(),
        };
        regions.prepare()?;
        regions.insert(span, None);
        regions.assign(span, None);
        Ok(regions)
    }

    /// Gets the nodes that changing one range can need, so that the change cannot fail halfway.
    pub fn prepare(&mut self) -> Result<(), Error> {
        for _ in self.free_nodes.iter().take(FREE_NODES).count()..FREE_NODES {
            self.free_nodes
                .push_front(self.manager.new_record(Region::default)?);
        }
        Ok(())
    }

    /// The same for freeing `range`. Freeing whole regions takes none, so it works with no memory.
    pub fn prepare_gap(&mut self, range: PageRange) -> Result<(), Error> {
        let is_cut = |address| {
            self.at(address)
                .is_some_and(|region| region.range().start() != address)
        };
        if self.pieces(range).count() > 1 || is_cut(range.start()) || is_cut(range.end()) {
            self.prepare()?;
        }
        Ok(())
    }

    pub fn at(&self, address: usize) -> Option<&'static Region> {
        let region = self
            .all
            .upper_bound(Bound::Included(&address))
            .clone_pointer();
        region.filter(|region| region.range().contains(address))
    }

    /// The regions that overlap `range`, lowest first.
    pub fn overlapping(&self, range: PageRange) -> impl Iterator<Item = &Region> {
        let first = self
            .at(range.start())
            .map_or(range.start(), |region| region.range().start());
        let regions = self.all.range(Bound::Included(&first), Bound::Unbounded);
        regions.take_while(move |region| region.range().overlaps(range))
    }

    pub fn check_mapped(&self, range: PageRange) -> Result<(), Error> {
        let mapped = self
            .overlapping(range)
            .filter(|region| region.mapping().is_some());
        let len: usize = mapped
            .map(|region| region.range().intersect(range).len())
            .sum();
        if len == range.len() {
            Ok(())
        } else {
            Err(Error::Denied)
        }
    }

    /// Cuts from the front of a mapped range the part that lies in one region.
    pub fn take_first(&self, range: &mut PageRange) -> Option<(PageRange, Mapping)> {
        let region = self.at(range.start()).filter(|_| !range.is_empty())?;
        let part = region.range().intersect(*range);
        *range = PageRange::new(part.end(), range.end());
        Some((part, region.mapping()?))
    }

    /// The shortest gap in the window that holds `len` bytes.
    pub fn best_gap(&self, len: usize) -> Option<PageRange> {
        self.gaps
            .lower_bound(Bound::Included(&(len, 0)))
            .get()
            .map(Region::range)
    }

    /// The longest gap in the window.
    pub fn largest_gap(&self) -> Option<PageRange> {
        self.gaps.back().get().map(Region::range)
    }

    /// The gap that holds `address`, if it is in the window.
    pub fn gap_at(&self, address: usize) -> Option<PageRange> {
        self.at(address)
            .filter(|region| region.by_size.is_linked())
            .map(Region::range)
    }

    /// Makes `range`, which lies in the space, a reservation or a gap.
    pub fn assign(&mut self, range: PageRange, mapping: Option<Mapping>) {
        if range.is_empty() {
            return;
        }
        let describe = |region: &Region| (region.range(), region.reservation());
        let below = range.start().checked_sub(1).and_then(|last| self.at(last));
        let (mut start, mut end) = (range.start(), range.end());
        // What is left of the regions that the range cuts into.
        let mut rests = [None; 2];
        match below.map(describe) {
            Some((low, old)) if old == mapping => start = low.start(),
            Some((low, old)) if low.end() > start => {
                rests[0] = Some((PageRange::new(low.start(), start), old));
            }
            _ => {}
        }
        match self.at(end).map(describe) {
            Some((high, old)) if old == mapping => end = high.end(),
            Some((high, old)) if high.start() < end => {
                rests[1] = Some((PageRange::new(end, high.end()), old));
            }
            _ => {}
        }
        let merged = PageRange::new(start, end);
        self.remove(merged);
        for (rest, old) in rests.into_iter().flatten() {
            self.insert(rest, old);
        }
        if mapping.is_none() {
            self.pieces(merged).for_each(|gap| self.insert(gap, None));
        } else {
            self.insert(merged, mapping);
        }
    }

    /// The parts of `range` below, in and above the window.
    fn pieces(&self, range: PageRange) -> impl Iterator<Item = PageRange> + use<> {
        let (start, end) = range.into();
        let [low, high] = [self.window.start(), self.window.end()].map(|at| at.clamp(start, end));
        let pieces =
            [(start, low), (low, high), (high, end)].map(|(start, end)| PageRange::new(start, end));
        pieces.into_iter().filter(|piece| !piece.is_empty())
    }

    /// Takes out, whole, every region that overlaps `range`.
    fn remove(&mut self, range: PageRange) {
        let mut cursor = self.all.upper_bound_mut(Bound::Included(&range.start()));
        while cursor
            .get()
            .is_some_and(|region| region.range().overlaps(range))
            && let Some(region) = cursor.remove()
        {
            if region.by_size.is_linked() {
                self.gaps.find_mut(&region.size_key()).remove();
            }
            self.free_nodes.push_front(region);
        }
    }

    fn insert(&mut self, range: PageRange, mapping: Option<Mapping>) {
        let region = self
            .free_nodes
            .pop_front()
            .expect("nodes are prepared before a change");
        region.start.store(range.start(), Relaxed);
        region.end.store(range.end(), Relaxed);
        region
            .mapping
            .store(mapping.map_or(0, Mapping::pack), Relaxed);
        let tag = mapping.map(|mapping| mapping.tag).unwrap_or_default();
        region.tag_bits.store(tag.bits, Relaxed);
        for (word, value) in region.tag_words.iter().zip(tag.words) {
            word.store(value, Relaxed);
        }
        region.faults.store(0, Relaxed);
        self.all.insert(region);
        if mapping.is_none() && self.window.covers(range) {
            self.gaps.insert(region);
        }
    }
}
