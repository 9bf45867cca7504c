//! The record of one address space.

use crate::cache::{Extent, Leftovers};
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::PageRange;
use rangemap::{RangeMap, RangeSet};

use crate::Memory;
use crate::area::{Area, OnFork};
use crate::brk::Break;
use crate::stubs::Stubs;

pub struct Maps {
    pub memory: &'static Memory,
    pub areas: RangeMap<usize, Area>,
    /// The areas, and the addresses that are only held, as for `brk`.
    pub claimed: Ranges,
    /// Those of them that a sibling has claimed too, now or earlier.
    pub contended: Ranges,
    /// While the space is resident, the parts of its areas that are not yet in place. While there
    /// are any, no thread gets a turn.
    pub absent: Ranges,
    /// Addresses that this space has unmapped and a sibling still claims. The sibling's private pages
    /// there are hidden during this space's turn, so that a stale access faults.
    pub unmapped: Ranges,
    pub extents: Vec<Extent>,
    pub leftovers: Leftovers,
    pub program_break: Break,
    pub stubs: Vec<Arc<Stubs>>,
}

/// The entries of `map` that overlap `range`, each cut down to it.
pub fn overlapping<T>(
    map: &RangeMap<usize, T>,
    range: PageRange,
) -> impl Iterator<Item = (PageRange, &T)> {
    let entries = map.overlapping(range.start()..range.end());
    let cut =
        entries.map(move |(at, value)| (PageRange::new(at.start, at.end).intersect(range), value));
    cut.filter(|(part, _)| !part.is_empty())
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
            contended: Ranges::default(),
            unmapped: Ranges::default(),

            extents: Vec::new(),
            leftovers: Leftovers::default(),
            program_break: Break::default(),
            stubs: Vec::new(),
        }
    }

    /// The areas that overlap `range`, each cut down to it.
    pub fn within(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        overlapping(&self.areas, range)
    }

    /// The parts of those that are in place.
    pub fn in_place(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        self.within(range)
            .flat_map(|(part, area)| self.absent.gaps(part).map(move |part| (part, area)))
    }

    /// Those of them whose pages may be this process's alone.
    pub fn private_in_place(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        self.in_place(range).filter(|(_, area)| area.may_differ())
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

    /// Forgets the areas of `range`, but not the claim on it.
    pub fn forget(&mut self, range: PageRange) {
        if !range.is_empty() {
            self.areas.remove(range.start()..range.end());
            self.absent.remove(range);
        }
    }
}
