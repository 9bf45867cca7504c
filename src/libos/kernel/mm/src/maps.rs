//! The record of one address space.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::PageRange;
use rangemap::{RangeMap, RangeSet};

use crate::Memory;
use crate::area::{Area, OnFork};
use crate::brk::Break;
use crate::stubs::Stubs;

/// The contents of pages that are not in place, by address. They change hands at a swap, so they
/// are charged to no account.
pub type Saved = BTreeMap<usize, Box<[u8]>>;

pub struct Maps {
    pub memory: &'static Memory,
    pub areas: RangeMap<usize, Area>,
    /// The areas, and the addresses that are only held, as for `brk`.
    pub claimed: Ranges,
    /// The parts of areas that are not in place. While there are any, no thread gets a turn.
    pub absent: Ranges,
    /// The used pages of the private ones among those.
    pub saved: Saved,
    /// Addresses that this space has unmapped and a sibling still claims. The sibling's private pages
    /// there are out of place during this space's turn, so that a stale access faults.
    pub unmapped: Ranges,
    /// The spaces that have claimed some of the same addresses, by number.
    pub siblings: BTreeSet<u64>,
    pub program_break: Break,
    pub stubs: Vec<Arc<Stubs>>,
}

/// A set of pages.
#[derive(Clone, Default)]
pub struct Ranges(RangeSet<usize>);

impl Ranges {
    pub fn of(range: PageRange) -> Self {
        let mut ranges = Self::default();
        ranges.add(range);
        ranges
    }

    pub fn add(&mut self, range: PageRange) {
        if !range.is_empty() {
            self.0.insert(range.start()..range.end());
        }
    }

    pub fn remove(&mut self, range: PageRange) {
        if !range.is_empty() {
            self.0.remove(range.start()..range.end());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: &usize) -> bool {
        self.0.contains(address)
    }

    pub fn iter(&self) -> impl Iterator<Item = PageRange> {
        self.0
            .iter()
            .map(|range| PageRange::new(range.start, range.end))
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: PageRange) -> impl Iterator<Item = PageRange> {
        let parts = self.0.overlapping(range.start()..range.end());
        let cut = parts.map(move |part| PageRange::new(part.start, part.end).intersect(range));
        cut.filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not.
    pub fn gaps(&self, range: PageRange) -> impl Iterator<Item = PageRange> {
        let ends = self
            .within(range)
            .chain([PageRange::new(range.end(), range.end())]);
        let gaps = ends.scan(range.start(), |start, part| {
            Some(PageRange::new(
                core::mem::replace(start, part.end()),
                part.start(),
            ))
        });
        gaps.filter(|gap| !gap.is_empty())
    }

    pub fn overlaps(&self, range: PageRange) -> bool {
        self.within(range).next().is_some()
    }

    pub fn covers(&self, range: PageRange) -> bool {
        self.gaps(range).next().is_none()
    }
}

impl Maps {
    pub fn new(memory: &'static Memory) -> Self {
        Self {
            memory,
            areas: RangeMap::new(),
            claimed: Ranges::default(),
            absent: Ranges::default(),
            saved: Saved::new(),
            unmapped: Ranges::default(),
            siblings: BTreeSet::new(),
            program_break: Break::default(),
            stubs: Vec::new(),
        }
    }

    /// The areas that overlap `range`, each cut down to it.
    pub fn within(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        let areas = self.areas.overlapping(range.start()..range.end());
        let cut =
            areas.map(move |(at, area)| (PageRange::new(at.start, at.end).intersect(range), area));
        cut.filter(|(part, _)| !part.is_empty())
    }

    /// The parts of those that are in place.
    pub fn in_place(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        self.within(range)
            .flat_map(|(part, area)| self.absent.gaps(part).map(move |part| (part, area)))
    }

    /// The first area of `range`, cut from its front together with any hole before it. Unlike an
    /// iterator, this lets the caller change the areas as it goes.
    pub fn take_first(&self, range: &mut PageRange) -> Option<(PageRange, Area)> {
        let (part, area) = self.within(*range).next()?;
        *range = PageRange::new(part.end(), range.end());
        Some((part, area.clone()))
    }

    pub fn is_free(&self, range: PageRange) -> bool {
        self.within(range).next().is_none()
    }

    pub fn is_mapped(&self, range: PageRange) -> bool {
        self.within(range)
            .map(|(part, _)| part.len())
            .sum::<usize>()
            == range.len()
    }

    pub fn set(&mut self, range: PageRange, area: Area) {
        self.unmapped.remove(range);
        self.areas.insert(range.start()..range.end(), area);
    }

    pub fn set_on_fork(&mut self, mut range: PageRange, on_fork: OnFork) {
        while let Some((part, area)) = self.take_first(&mut range) {
            self.set(part, Area { on_fork, ..area });
        }
    }

    /// The first area of `range` that is not in place, cut from its front as by `take_first`.
    pub fn take_first_absent(&self, range: &mut PageRange) -> Option<(PageRange, Area)> {
        let mut areas = self
            .absent
            .within(*range)
            .flat_map(|part| self.within(part));
        let (part, area) = areas.next()?;
        *range = PageRange::new(part.end(), range.end());
        Some((part, area.clone()))
    }

    /// Drops the saved pages of `range`.
    pub fn forget_saved(&mut self, range: PageRange) {
        self.saved
            .extract_if(range.start()..range.end(), |_, _| true)
            .for_each(drop);
    }

    /// Forgets the areas of `range`, but not the claim on it.
    pub fn forget(&mut self, range: PageRange) {
        if !range.is_empty() {
            self.areas.remove(range.start()..range.end());
            self.absent.remove(range);
            self.forget_saved(range);
        }
    }
}
