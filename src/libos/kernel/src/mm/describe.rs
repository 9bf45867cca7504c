//! An address space as `/proc` shows it.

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
        let mut count = maps.saved.len();
        for (part, _) in maps.in_place(memory::user_span()) {
            memory::user().each_used_run(part, |run| count += run.page_count());
        }
        count
    }
}
