//! The program break.

use core::cmp::Ordering;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_vm::{Kind, Placement};

use crate::AddressSpace;
use crate::area::Area;
use crate::timeshare::group::MapsGuard;

/// A break is given this share of user memory's addresses to grow into. They cost nothing, and it
/// may grow past them while the way is free.
const ROOM_DIVISOR: usize = 64;
/// No more addresses than these are shared out, unless there is more memory. The rest are left for
/// reservations, and the break of a program at a fixed address leaves those of `MAP_32BIT` free.
const SHARED_OUT: usize = 60 << 30;
/// With each so many processes the share shrinks, so that addresses do not run out.
const SPACES_PER_STEP: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Break {
    start: usize,
    current: usize,
}

impl Break {
    pub fn pages(self) -> PageRange {
        PageRange::new(self.start, self.current.next_multiple_of(PAGE_SIZE))
    }
}

impl AddressSpace {
    /// Starts the break, soon after `after` if there is room, with at least `least` bytes to grow into.
    pub fn start_break(&self, after: usize, least: usize) -> Result<()> {
        let memory = self.inner.memory;
        let shared_out = memory.span.len().min(memory.settings.total.max(SHARED_OUT));
        let share = shared_out / ROOM_DIVISOR / memory.spaces.count().div_ceil(SPACES_PER_STEP);
        let room = least.max(share).next_multiple_of(PAGE_SIZE);
        self.inner.lock(|maps| {
            let start = maps
                .claim_free(
                    room,
                    Placement::Exactly(
                        after.next_multiple_of(PAGE_SIZE) + memory.settings.break_offset,
                    ),
                )
                .or_else(|_| maps.claim_room(room, least))?
                .start();
            maps.program_break = Break {
                start,
                current: start,
            };
            Ok(())
        })
    }

    /// Moves the break if it can, and returns where it is.
    pub fn move_break(&self, wanted: usize) -> usize {
        self.inner.edit(|maps| maps.move_break(wanted))
    }
}

impl MapsGuard<'_> {
    /// Claims between `least` and `most` bytes, anywhere.
    ///
    /// The next mappings go just below them, and the manager keeps for good its record of each
    /// 2 MiB that was ever used. In a server the claim starts on a coarse grid, or else programs
    /// that overlap in time would wander over all addresses.
    fn claim_room(&mut self, most: usize, least: usize) -> Result<PageRange> {
        let room = self.claim_free(most, Placement::Anywhere)?;
        let grid = (most - least).checked_ilog2().map(|bits| 1 << bits);
        let Some(grid) = grid.filter(|_| self.memory.settings.is_long_lived) else {
            return Ok(room);
        };
        let start =
            room.start() + self.memory.settings.break_offset.wrapping_sub(room.start()) % grid;
        self.release(PageRange::new(room.start(), start))?;
        Ok(PageRange::new(start, room.end()))
    }

    /// Moves the break if it can, and returns where it is.
    pub(super) fn move_break(&mut self, wanted: usize) -> usize {
        let Break { start, current } = self.program_break;
        if (start..self.memory.span.end()).contains(&wanted) {
            let [old_end, new_end] = [current, wanted].map(|end| end.next_multiple_of(PAGE_SIZE));
            let changed = PageRange::new(old_end.min(new_end), old_end.max(new_end));
            let result = match new_end.cmp(&old_end) {
                Ordering::Greater => self.grow_break(changed),
                Ordering::Less => self.claim(changed).and_then(|()| self.vacate(changed)),
                Ordering::Equal => Ok(()),
            };
            if result.is_ok() {
                self.program_break.current = wanted;
            }
        }
        self.program_break.current
    }

    fn grow_break(&mut self, range: PageRange) -> Result<()> {
        ensure!(self.is_free(range), ENOMEM, "a mapping is in the way");
        self.claim_rest(range)?;
        self.occupy(range, Area::new(Perms::RW, Kind::Dense, None))
    }
}
