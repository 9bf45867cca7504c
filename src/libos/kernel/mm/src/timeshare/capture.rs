//! Finding out what a resident space has written, and giving it frames for that.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::rt::heap;
use bellows_vm::Page;
use zerocopy::FromZeros;

use super::frames::{
    BLOCK_SIZE, Frame, Leaf, PageTable, base_of, bases, block_at, indices, mask_of, runs, select,
};
use super::slots::{Block, Slots};
use crate::Memory;
use crate::area::Area;
use crate::maps::Maps;

/// More heap than the records of a frame take, and those of a block.
const FRAME_COST: usize = 2 * size_of::<Frame>() + 32;
const BLOCK_COST: usize = size_of::<Block>() + size_of::<Leaf>() + 256;

/// How to tell whether a page has been written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// By its content.
    Content,
    /// The same, except that a file is not read again. A fork shares the frames in any case.
    ContentOfZeros,
    /// Not at all, since a thread may be writing it now.
    Assumed,
}

fn check_room(bytes: usize) -> Result<()> {
    ensure!(heap::check_room(bytes), ENOMEM, "no room for page tables");
    Ok(())
}

impl Block {
    /// Gives the space of `table` new frames, for what the slots of `mask` hold.
    fn split(&mut self, table: &mut PageTable, mask: u64) {
        let leaf = table.edit(self.base);
        for index in indices(mask) {
            self.versions[index] = Some(Arc::default());
            leaf.versions[index].clone_from(&self.versions[index]);
        }
        leaf.used |= mask;
        self.varied |= mask;
        self.exclusive |= mask & self.writable;
    }

    /// Whether a readable slot holds other bytes than its version has.
    fn is_written(&self, memory: &Memory, area: &Area, index: usize) -> bool {
        let address = self.address(index);
        let differs = |bytes: &[u8]| {
            let mut is_equal = false;
            _ = memory.copy_committed(|user| user.equals(address, bytes).map(|it| is_equal = it));
            !is_equal
        };
        match (&self.versions[index], &area.file) {
            (Some(frame), _) => frame.copy.lock().as_deref().is_none_or(differs),
            (None, None) => differs(&[0; PAGE_SIZE]),
            (None, Some(_)) => area.with_first_content(address, differs).unwrap_or(true),
        }
    }
}

impl Area {
    /// Calls `call` with what the page at `address` starts with, unless the file cannot give that.
    #[inline(never)]
    pub(super) fn with_first_content<T>(
        &self,
        address: usize,
        call: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let mut page = [Page::new_zeroed()];
        let is_read = self.with_source(PageRange::page_of(address), |source| {
            source.is_none_or(|it| it.range().contains(address) && it.read(address, &mut page))
        });
        is_read.then(|| call(&page[0].0))
    }
}

impl Slots {
    /// Makes slots of the pages that the manager has committed in `range`, which allow `perms`, and
    /// calls `adopt` on each group of them with whether they are known to be zero.
    pub fn pin(
        &mut self,
        memory: &Memory,
        range: PageRange,
        perms: Perms,
        mut adopt: impl FnMut(&mut Block, u64, bool),
    ) {
        let now = self.now;
        memory.pages.pin(range, |run, is_zero| {
            for base in bases(run).step_by(BLOCK_SIZE) {
                let (block, mask) = (self.edit(base), mask_of(run, base));
                block.add(mask, perms, now);
                adopt(block, mask, is_zero);
            }
        });
    }

    /// Gives slots and frames to the new pages of `range`, which is part of `area`.
    pub fn capture_new(
        &mut self,
        memory: &Memory,
        table: &mut PageTable,
        (range, area): (PageRange, &Area),
        evidence: Evidence,
    ) -> Result<()> {
        let (mut cost, mut last) = (0, None);
        memory.pages.each_unpinned_run(range, |run| {
            let is_known = last.replace(base_of(run.end() - 1)) == Some(base_of(run.start()));
            let blocks = bases(run).step_by(BLOCK_SIZE).count() - usize::from(is_known);
            cost += run.page_count() * FRAME_COST + blocks * BLOCK_COST;
        });
        if cost > 0 {
            check_room(cost)?;
        }
        let is_limited = memory.manager.usage().limit.is_some();
        let compares_with_file = evidence == Evidence::Content
            && area.file.is_some()
            && area.perms.contains(Perms::WRITE);
        self.pin(memory, range, area.perms, |block, mask, is_zero| {
            let is_compared = compares_with_file || (is_zero && evidence != Evidence::Assumed);
            if !is_compared {
                block.split(table, mask);
            } else if is_zero && is_limited {
                // The manager could take these back at the limit, but not once they are pinned.
                block.remove(mask);
                runs(mask, block.base).for_each(|run| memory.pages.remove(run));
            }
        });
        Ok(())
    }

    /// Gives frames to the slots of `range` that held a shared version and have been written.
    pub fn capture_writes(
        &mut self,
        maps: &Maps,
        table: &mut PageTable,
        range: PageRange,
        evidence: Evidence,
    ) -> Result<()> {
        for base in self.uneven.range(bases(range)) {
            let block = self.blocks.get_mut(base).expect("an uneven block exists");
            let candidates =
                block.writable & !block.exclusive & !block.spoilt & mask_of(range, *base);
            if candidates == 0 {
                continue;
            }
            for (part, area) in maps.private_in_place(block_at(*base)) {
                let written = select(candidates & mask_of(part, *base), |index| {
                    evidence == Evidence::Assumed || block.is_written(maps.memory, area, index)
                });
                if written != 0 {
                    check_room(BLOCK_COST + written.count_ones() as usize * FRAME_COST)?;
                    block.split(table, written);
                }
            }
        }
        Ok(())
    }

    /// Records all that a space has done to the pages of `range`. On an error, part is recorded.
    pub fn capture(
        &mut self,
        maps: &Maps,
        table: &mut PageTable,
        range: PageRange,
        evidence: Evidence,
    ) -> Result<()> {
        for area in maps
            .contended
            .within(range)
            .flat_map(|part| maps.private_in_place(part))
        {
            self.capture_new(maps.memory, table, area, evidence)?;
        }
        self.capture_writes(maps, table, range, evidence)
    }
}
