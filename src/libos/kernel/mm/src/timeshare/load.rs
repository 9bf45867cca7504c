//! Giving slots the versions that a space wants, at a switch or at a fault.

use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::Result;

use super::frames::{PageTable, Wanted, base_of, bases, block_at, indices, mask_of, runs, select};
use super::slots::{Block, Slots, Spare};
use crate::Memory;
use crate::area::Area;
use crate::maps::Maps;

/// What a switch does besides the least that it must.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    /// Whether a hidden slot may keep another's version. Loading one at a fault shows that version
    /// for a moment, so this is only for a space with one thread.
    pub is_lazy: bool,
    /// Whether to end the leases that are due. No thread of the space may run.
    pub ends_leases: bool,
    /// Whether to free what siblings that have ended needed. No thread of the space may run.
    pub collects: bool,
}

/// The work on one area's part of a block.
struct Loader<'a> {
    memory: &'a Memory,
    block: &'a mut Block,
    wanted: Wanted<'a>,
    area: &'a Area,
    spare: &'a mut Spare,
    now: u16,
}

impl Loader<'_> {
    fn open(&mut self, mask: u64) {
        let closed = mask & !self.block.writable;
        self.block
            .protect(self.memory, closed, self.area.perms | Perms::RW);
        indices(closed).for_each(|index| self.block.leases[index].start(self.now));
    }

    /// Gives the slots of `mask` the wanted versions. On an error the rest of them are hidden.
    fn load(&mut self, mask: u64) -> Result<()> {
        if mask == 0 {
            return Ok(());
        }
        self.open(mask);
        let mut rest = mask;
        let result =
            indices(mask).try_for_each(|index| self.swap(index).map(|()| rest &= rest - 1));
        self.block.protect(self.memory, rest, Perms::empty());
        if !self.area.perms.contains(Perms::WRITE) {
            let loaded = mask & !rest & self.block.live;
            self.block.protect(self.memory, loaded, self.area.perms);
            self.block.drop_copies(loaded);
        }
        result
    }

    fn swap(&mut self, index: usize) -> Result<()> {
        let (memory, block, bit) = (self.memory, &mut *self.block, 1 << index);
        let address = block.address(index);
        let write = |bytes: &[u8]| memory.copy_committed(|user| user.write(address, bytes));
        block.save(memory, index, self.spare)?;
        block.spoil(bit);
        match (self.wanted.version(index), &self.area.file) {
            (Some(frame), _) => {
                let mut copy = frame.copy.lock();
                write(
                    copy.as_ref()
                        .expect("a frame has a copy unless it is in its slot"),
                )?;
                block.versions[index] = Some(frame.clone());
                if self.wanted.is_exclusive(index) {
                    self.spare.0 = copy.take();
                    block.exclusive |= bit;
                }
            }
            (None, None) => write(&[0; PAGE_SIZE])?,
            (None, Some(_)) => match self.area.with_first_content(address, write) {
                Some(written) => written?,
                // Its next fault tells the program.
                None => self.free(bit),
            },
        }
        self.block.spoilt &= !bit;
        Ok(())
    }

    /// Trims slots that no space needs.
    fn free(&mut self, mask: u64) {
        self.block.remove(mask);
        runs(mask, self.block.base).for_each(|run| self.memory.pages.remove(run));
    }

    /// Makes slots for the frames of `mask`, and loads them. As on Linux, a private page is lost if
    /// it lies past the end of a file that has shrunk; those are returned.
    fn load_missing(&mut self, mask: u64) -> Result<u64> {
        let (memory, area, base) = (self.memory, self.area, self.block.base);
        let result = runs(mask, base).try_for_each(|run| {
            let reachable = area.clone().with_perms(area.perms | Perms::READ);
            area.protect(memory, run, reachable.perms)?;
            let committed = reachable.commit(memory, run, run.len());
            memory.pages.pin(run, |new, _| {
                self.block
                    .add(mask_of(new, base), reachable.perms, self.now);
                self.block.spoil(mask_of(new, base));
            });
            committed.and(area.protect(memory, run, area.perms))
        });
        let made = mask & self.block.live;
        result.inspect_err(|_| self.block.protect(memory, made, Perms::empty()))?;
        self.load(made).map(|()| mask & !made)
    }

    /// Frees the slots of `mask` that hold no frame which a space has, unless this one wants a frame
    /// there, and the copies of the frames that it now has alone.
    fn collect(&mut self, mask: u64) -> Result<()> {
        let (block, wanted) = (&mut *self.block, self.wanted);
        let unneeded = mask & block.live & !block.needed(mask);
        let right = mask & block.live & !block.stale(wanted, mask);
        let exclusive = select(right & block.writable, |index| wanted.is_exclusive(index));
        block.drop_copies(exclusive);
        block.exclusive |= exclusive;
        // The manager can take a zero page back again, but would only read a file's anew.
        let zeros = if self.area.file.is_none() {
            mask
        } else {
            !right
        };
        let unused = unneeded & !wanted.used() & zeros;
        block.remove(unused);
        runs(unused, block.base).try_for_each(|run| self.area.discard(self.memory, run))?;
        self.load(unneeded & wanted.used())
    }

    /// Returns how many slots it loaded.
    fn present(&mut self, mask: u64, pass: Pass) -> Result<u32> {
        if pass.collects {
            self.collect(mask)?;
        }
        let (memory, now, block) = (self.memory, self.now, &mut *self.block);
        let stale = block.stale(
            self.wanted,
            if pass.is_lazy {
                mask & block.readable
            } else {
                mask
            },
        );
        let due = match pass.ends_leases {
            true => select(mask & block.writable, |index| {
                block.leases[index].is_due(now)
            }),
            false => 0,
        };
        let hidden = match pass.is_lazy {
            true => stale & (due | !block.writable) & !block.anchored,
            false => 0,
        };
        let unchanged = due & !stale & !block.exclusive;
        let unused = match memory.pages.trims_unused() {
            true => unchanged & !self.wanted.used(),
            false => 0,
        };
        indices(hidden | unchanged).for_each(|index| block.leases[index].stop(now));
        block.protect(memory, hidden, Perms::empty());
        block.protect(memory, unchanged & !unused, self.area.perms - Perms::WRITE);
        block.drop_copies(unchanged);
        self.free(unused);
        let loaded = stale & !hidden;
        self.load(loaded).map(|()| loaded.count_ones())
    }

    /// Lets the space read the slots of `mask`, or `write` them too.
    fn reveal(&mut self, mask: u64, writes: bool) -> Result<()> {
        let stale = self.block.stale(self.wanted, mask);
        self.load(stale)?;
        let (memory, perms, block) = (self.memory, self.area.perms, &mut *self.block);
        let right = mask & block.live & !stale;
        block.protect(memory, right & block.writable, perms);
        let closed = right & !block.writable;
        block.protect(memory, closed, perms - Perms::WRITE);
        if !perms.contains(Perms::WRITE) {
            return Ok(());
        }
        let exclusive = select(closed, |index| self.wanted.is_exclusive(index));
        // One that switches keep hiding is cheaper to copy.
        let shared = select(closed & !exclusive, |index| {
            writes || block.leases[index].is_recent(self.now)
        });
        block.drop_copies(exclusive);
        self.open(exclusive);
        self.block.exclusive |= exclusive;
        indices(shared).try_for_each(|index| self.block.save(memory, index, self.spare))?;
        self.open(shared);
        Ok(())
    }
}

impl Slots {
    /// Makes the slots of `range` right for a space whose areas are in place, and returns how many
    /// it loaded. After an error it can be called again.
    pub fn present(
        &mut self,
        maps: &Maps,
        table: &mut PageTable,
        range: PageRange,
        pass: Pass,
    ) -> Result<u32> {
        let (mut count, mut lost) = (0, Vec::new());
        for &base in self.uneven.range(bases(range)) {
            let block = self.blocks.get_mut(&base).expect("an uneven block exists");
            let looked_at = if pass.is_lazy {
                block.readable
            } else {
                block.live
            };
            let ending = match pass {
                Pass { collects: true, .. } => block.live,
                Pass {
                    ends_leases: true, ..
                } => block.writable,
                _ => 0,
            };
            if block.varied & (looked_at | !block.live) | ending == 0 {
                continue;
            }
            let wanted = table.wanted(base);
            let missing = wanted.used() & !block.live;
            if block.stale(wanted, looked_at) | missing | ending == 0 {
                continue;
            }
            for (part, area) in maps.private_in_place(block_at(base).intersect(range)) {
                let (memory, mask) = (maps.memory, mask_of(part, base));
                let (spare, now) = (&mut self.spare, self.now);
                let mut loader = Loader {
                    memory,
                    block,
                    wanted,
                    area,
                    spare,
                    now,
                };
                count += loader.present(mask, pass)?;
                if missing & mask != 0 {
                    lost.extend(runs(loader.load_missing(missing & mask)?, base));
                }
            }
        }
        if pass.collects {
            // It would keep a whole block of the heap.
            self.spare = Spare::default();
        }
        lost.into_iter().for_each(|run| table.clear(run));
        Ok(count)
    }

    /// Gives a resident space an `access`, which `area` allows, to the slots of `range`.
    pub fn reveal(
        &mut self,
        memory: &Memory,
        table: &PageTable,
        (range, area): (PageRange, &Area),
        access: Perms,
    ) -> Result<()> {
        for (&base, block) in self.blocks.range_mut(bases(range)) {
            self.uneven.insert(base);
            let (wanted, spare, now) = (table.wanted(base), &mut self.spare, self.now);
            let mut loader = Loader {
                memory,
                block,
                wanted,
                area,
                spare,
                now,
            };
            loader.reveal(mask_of(range, base), access.contains(Perms::WRITE))?;
        }
        Ok(())
    }

    /// A byte of a space that is not resident, with no need for memory. A hidden slot is shown for
    /// a moment, if it `may_show`.
    pub fn peek(
        &mut self,
        memory: &Memory,
        table: &PageTable,
        address: usize,
        may_show: bool,
    ) -> Option<u8> {
        let (base, mut byte) = (base_of(address), [0]);
        let index = (address - base) / PAGE_SIZE;
        let frame = table.wanted(base).version(index).as_ref()?;
        if let Some(copy) = &*frame.copy.lock() {
            return Some(copy[address % PAGE_SIZE]);
        }
        // An exclusive frame is this space's, and any other cannot change without a copy.
        let block = self.blocks.get_mut(&base)?;
        let hidden = 1 << index & !block.readable;
        (hidden == 0 || may_show).then_some(())?;
        block.protect(memory, hidden, Perms::READ);
        let read = memory.copy_committed(|user| user.read(address, &mut byte));
        block.protect(memory, hidden, Perms::empty());
        read.ok().map(|()| byte[0])
    }
}
