//! An address space as `/proc` shows it, and how much it holds.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};

use crate::maps::Maps;
use crate::{AddressSpace, Content};

/// One mapping.
pub struct MappingInfo {
    pub range: PageRange,
    pub perms: Perms,
    pub is_shared: bool,
    pub is_heap: bool,
    pub is_locked: bool,
    /// Its file, and the offset there.
    pub file: Option<(Arc<dyn Content>, u64)>,
}

impl AddressSpace {
    /// Every mapping, lowest first.
    pub fn mappings(&self) -> Vec<MappingInfo> {
        let maps = self.inner.maps.read();
        let describe = |(range, area): (PageRange, &crate::area::Area)| MappingInfo {
            range,
            perms: area.perms,
            is_shared: area.shared_file().is_some(),
            is_locked: area.is_locked,
            is_heap: maps.program_break.pages().overlaps(range),
            file: area
                .file
                .as_ref()
                .map(|file| (file.content.clone(), file.offset_of(range.start()))),
        };
        maps.within(maps.memory.span).map(describe).collect()
    }

    /// The pages that the process has used, in place or not.
    pub fn used_pages(&self) -> usize {
        let maps = self.inner.maps.read();
        let in_place = maps.in_place(maps.memory.span);
        maps.saved.len()
            + in_place
                .map(|(part, _)| maps.used_pages(part))
                .sum::<usize>()
    }

    /// The same within `range`.
    pub fn used_pages_in(&self, range: PageRange) -> usize {
        let maps = self.inner.maps.read();
        let in_place = maps.in_place(range).map(|(part, _)| maps.used_pages(part));
        maps.saved.range(range.start()..range.end()).count() + in_place.sum::<usize>()
    }

    /// Those of them that are in the LibOS heap.
    pub fn saved_pages(&self) -> usize {
        self.inner.maps.read().saved.len()
    }

    /// Those that are in place, of which the ones that siblings may have too count in part.
    pub fn share_of_pages(&self) -> usize {
        let maps = self.inner.maps.read();
        let share = |(part, area): (PageRange, &crate::area::Area)| match area.may_differ() {
            true => maps.used_pages(part),
            false => maps.used_pages(part) / (1 + maps.siblings.len()),
        };
        maps.in_place(maps.memory.span).map(share).sum()
    }
}

impl Maps {
    pub(super) fn used_pages(&self, range: PageRange) -> usize {
        let mut count = 0;
        self.memory
            .pages
            .each_used_run(range, |run| count += run.page_count());
        count
    }
}
