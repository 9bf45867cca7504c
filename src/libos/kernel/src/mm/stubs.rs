//! The stubs through which a mapped file's `syscall` sites reach the LibOS without a trap.
//!
//! Stubs stay when their file is unmapped, because a program may have copied its own code, and
//! are used again if the file comes back to the same address.

use alloc::sync::Arc;
use core::ops::Range;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::patch::PatchTable;
use bellows_rt::{copy, memory};
use bellows_vm::{Kind, Placement};

use super::area::{Area, Origin};
use super::{Content, Maps};

/// Half the reach of a 32-bit jump, which leaves the other half for the file's own extent.
const NEAR: usize = 1 << 30;

/// The stubs of one segment at one address.
#[derive(Clone)]
pub struct Stubs {
    table: Arc<PatchTable>,
    /// The part of the file that they serve.
    sites: Range<u64>,
    bias: usize,
    pub range: PageRange,
}

impl PartialEq for Stubs {
    fn eq(&self, other: &Self) -> bool {
        self.range == other.range
    }
}

impl Eq for Stubs {}

impl Stubs {
    /// Points at the stubs the sites among `bytes`, which are the file's from `offset` on.
    pub fn redirect(&self, offset: u64, bytes: &mut [u8]) {
        if let Some(segment) = self.table.segment(self.sites.clone()) {
            segment.apply(self.bias, self.range.start(), offset, bytes);
        }
    }
}

impl Maps {
    /// The stubs for code that is about to be mapped at `code`, from `offset`. Without them the
    /// sites trap, which is slower but as right.
    pub(super) fn stubs_for(
        &mut self,
        content: &dyn Content,
        code: PageRange,
        offset: u64,
    ) -> Option<Stubs> {
        let table = content.patches().ok()??;
        let mapped = offset..offset + code.len() as u64;
        let segment = table.segment(mapped.clone())?;
        let sites = segment.file_range();
        if sites.start < mapped.start || sites.end > mapped.end {
            return None;
        }
        let bias = code.start().wrapping_sub(usize::try_from(offset).ok()?);
        let is_same = |old: &&Stubs| old.bias == bias && old.sites == sites && old.table == table;
        if let Some(old) = self
            .stubs
            .iter()
            .find(is_same)
            .filter(|old| !old.range.overlaps(code))
        {
            return Some(old.clone());
        }

        let len = segment.stubs_len().next_multiple_of(PAGE_SIZE);
        let below = PageRange::new(code.start().saturating_sub(NEAR), code.start());
        let above = PageRange::sized(code.end(), NEAR);
        let placements = [
            Placement::Anywhere,
            Placement::Within(below),
            Placement::Within(above),
        ];
        let range = placements.into_iter().find_map(|placement| {
            let area = Area {
                perms: Perms::RW,
                kind: Kind::Sparse,
                origin: Origin::Zero,
            };
            let range = self.install(len, placement, area).ok()?;
            let linked = segment
                .link(bias, range.start())
                .filter(|_| !range.overlaps(code));
            if linked.is_some_and(|code| self.fill_with_code(range, &code)) {
                return Some(range);
            }
            _ = self.release(range);
            None
        })?;
        let stubs = Stubs {
            table: table.clone(),
            sites,
            bias,
            range,
        };
        self.stubs.push(stubs.clone());
        Some(stubs)
    }

    fn fill_with_code(&mut self, range: PageRange, code: &[u8]) -> bool {
        memory::user().commit(range, None).is_ok()
            && copy::to_user(range.start(), code).is_ok()
            && self.protect(range, Perms::EXEC).is_ok()
    }
}
