//! The stubs through which a mapped file's `syscall` sites reach the LibOS without a trap.
//!
//! They lie outside every address space, and serve all that have the file at the same address.
//! A space keeps them when it unmaps the file, because a program may have copied its own code.

use alloc::sync::{Arc, Weak};
use core::ops::Range;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::patch::{PatchTable, SegmentPatches};
use bellows_vm::{Kind, Placement};

use crate::area::Area;
use crate::timeshare::group::MapsGuard;
use crate::{Content, Memory};

/// Half the reach of a 32-bit jump, which leaves the other half for the file's own extent.
const NEAR: usize = 1 << 30;
/// Where linkers put programs that have a fixed address. Stubs cannot take turns with one.
const FIXED_PROGRAMS: PageRange = PageRange::new(2 << 20, 64 << 20);

/// The stubs of one segment at one address.
pub struct Stubs {
    table: Arc<PatchTable>,
    /// The part of the file that they serve.
    sites: Range<u64>,
    pub bias: usize,
    memory: &'static Memory,
    pub range: PageRange,
}

impl PartialEq for Stubs {
    fn eq(&self, other: &Self) -> bool {
        self.range == other.range
    }
}

impl Eq for Stubs {}

impl Drop for Stubs {
    fn drop(&mut self) {
        _ = self.memory.pages.release(self.range);
    }
}

impl Stubs {
    pub fn segment(&self) -> Option<&SegmentPatches> {
        self.table.segment(self.sites.clone())
    }

    /// Points at the stubs the sites among `bytes`, which are the file's from `offset` on.
    pub fn redirect(&self, offset: u64, bytes: &mut [u8]) {
        if let Some(segment) = self.segment() {
            segment.apply(self.bias, self.range.start(), offset, bytes);
        }
    }
}

/// Maps the stubs of `segment` by `placement`, if they can reach its code from there and keep
/// clear of `avoided`.
fn link(
    memory: &Memory,
    segment: &SegmentPatches,
    bias: usize,
    (placement, avoided): (Placement, PageRange),
) -> Option<PageRange> {
    let user = memory.pages;
    let len = segment.stubs_len().next_multiple_of(PAGE_SIZE);
    // A stack is placed among the libraries, in reach of their jumps, and away from the cache.
    let range = Area::new(Perms::RW, Kind::Stack, None)
        .reserve(memory, len, placement)
        .ok()?;
    let code = segment
        .link(bias, range.start())
        .filter(|_| !range.overlaps(avoided));
    let is_linked = code.is_some_and(|code| {
        user.commit(range, None).is_ok()
            && memory.access.write(range.start(), &code).is_ok()
            && user.protect(range, Perms::READ | Perms::EXEC).is_ok()
    });
    if !is_linked {
        _ = user.release(range);
    }
    is_linked.then_some(range)
}

impl MapsGuard<'_> {
    /// The stubs for code that is about to be mapped at `code`, from `offset`. Without them the
    /// sites trap, which is slower but as right.
    pub(super) fn stubs_for(
        &mut self,
        content: &dyn Content,
        code: PageRange,
        offset: u64,
    ) -> Option<Arc<Stubs>> {
        let table = content.patches().ok()??;
        let mapped = offset..offset + code.len() as u64;
        let segment = table.segment(mapped.clone())?;
        let sites = segment.file_range();
        if sites.start < mapped.start || sites.end > mapped.end {
            return None;
        }
        let bias = code.start().wrapping_sub(usize::try_from(offset).ok()?);
        let mut all = content.cache().stubs.lock();
        all.retain(|stubs| stubs.strong_count() > 0);
        let mut known = all.iter().filter_map(Weak::upgrade);
        let stubs =
            match known.find(|old| old.bias == bias && old.sites == sites && old.table == table) {
                Some(stubs) => stubs,
                None => {
                    let below = PageRange::new(code.start().saturating_sub(NEAR), code.start());
                    let above = PageRange::sized(code.end(), NEAR);
                    let placements = [
                        Placement::Anywhere,
                        Placement::Within(below),
                        Placement::Within(above),
                    ];
                    let range = [FIXED_PROGRAMS, PageRange::default()]
                        .into_iter()
                        .flat_map(|avoided| placements.map(|it| (it, avoided)))
                        .find_map(|placement| link(self.memory, segment, bias, placement))?;
                    let stubs = Arc::new(Stubs {
                        table: table.clone(),
                        sites,
                        bias,
                        memory: self.memory,
                        range,
                    });
                    all.push(Arc::downgrade(&stubs));
                    stubs
                }
            };
        drop(all);
        if !self.stubs.contains(&stubs) {
            self.stubs.push(stubs.clone());
        }
        Some(stubs)
    }
}
