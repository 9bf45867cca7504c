//! An address space as `/proc` shows it, and how much it holds.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::memory;

use super::{AddressSpace, Content};

/// One mapping.
pub struct MappingInfo {
    pub range: PageRange,
    pub perms: Perms,
    pub is_shared: bool,
    pub is_heap: bool,
    /// Its file, and the offset there.
    pub file: Option<(Arc<dyn Content>, u64)>,
}

impl AddressSpace {
    /// Every mapping, lowest first.
    pub fn mappings(&self) -> Vec<MappingInfo> {
        let maps = self.0.maps.read();
        let describe = |(range, area): (PageRange, &super::area::Area)| MappingInfo {
            range,
            perms: area.perms,
            is_shared: area.shared_file().is_some(),
            is_heap: maps.program_break.pages().overlaps(range),
            file: area
                .file
                .as_ref()
                .map(|file| (file.content.clone(), file.offset_of(range.start()))),
        };
        maps.within(memory::user_span()).map(describe).collect()
    }

    /// The pages that the process has used, in place or not.
    pub fn used_pages(&self) -> usize {
        let maps = self.0.maps.read();
        let in_place = maps.in_place(memory::user_span());
        maps.saved.len() + in_place.map(|(part, _)| used_pages(part)).sum::<usize>()
    }

    /// Those of them that are in the LibOS heap.
    pub fn saved_pages(&self) -> usize {
        self.0.maps.read().saved.len()
    }

    /// Those that are in place, of which the ones that rivals may have too count in part.
    pub fn share_of_pages(&self) -> usize {
        let maps = self.0.maps.read();
        let share = |(part, area): (PageRange, &super::area::Area)| match area.may_differ() {
            true => used_pages(part),
            false => used_pages(part) / (1 + maps.rivals.len()),
        };
        maps.in_place(memory::user_span()).map(share).sum()
    }
}

pub(super) fn used_pages(range: PageRange) -> usize {
    let mut count = 0;
    memory::user().each_used_run(range, |run| count += run.page_count());
    count
}
