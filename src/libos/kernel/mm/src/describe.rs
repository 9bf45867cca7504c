//! An address space as `/proc` shows it, and how much it holds.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use crate::timeshare::MapsGuard;
use crate::{AddressSpace, Content};

/// One mapping.
pub struct MappingInfo {
    pub range: PageRange,
    pub perms: Perms,
    pub is_shared: bool,
    pub is_heap: bool,
    pub is_locked: bool,
    /// Whether it may hold data that no file has, or one that only mappings reach.
    pub is_anonymous: bool,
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
            is_anonymous: area.may_differ() || area.is_anonymous(),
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
        self.used_pages_in(self.span())
    }

    /// The same within `range`.
    pub fn used_pages_in(&self, range: PageRange) -> usize {
        self.inner.lock(|maps| {
            let frames = maps.member().table.count(range);
            frames
                + maps
                    .unrecorded(range)
                    .map(|(pages, _)| pages)
                    .sum::<usize>()
        })
    }

    /// The bytes of those pages, of which the ones that siblings have too count in part.
    pub fn proportional_size(&self) -> usize {
        self.inner.lock(|maps| {
            let frames = maps.member().table.share();
            let shares = maps
                .unrecorded(self.span())
                .map(|(pages, users)| pages * PAGE_SIZE / users);
            frames + shares.sum::<usize>()
        })
    }
}

impl MapsGuard<'_> {
    /// Counts of the used pages of `range` that have no frame, each with how many spaces use them.
    fn unrecorded(&self, range: PageRange) -> impl Iterator<Item = (usize, usize)> {
        let (pages, is_resident) = (self.memory.pages, self.is_resident());
        self.in_place(range).map(move |(part, area)| {
            let mut count = 0;
            let mut add = |run: PageRange| count += run.page_count();
            if !area.may_differ() {
                pages.each_used_run(part, add);
                return (
                    count,
                    self.group
                        .claims
                        .get(&part.start())
                        .map_or(1, |&it| it as usize),
                );
            }
            self.contended
                .gaps(part)
                .for_each(|own| pages.each_used_run(own, &mut add));
            for shared in self.contended.within(part).filter(|_| is_resident) {
                pages.each_used_run(shared, |run| pages.each_unpinned_run(run, &mut add));
            }
            (count, 1)
        })
    }
}
