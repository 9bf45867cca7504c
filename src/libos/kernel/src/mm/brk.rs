//! The program break.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::memory;
use bellows_vm::{Kind, Placement};

use super::map::hold;
use super::{AddressSpace, Backing, Map, Maps};
use crate::errno::Result;

/// A break is given this share of user memory's addresses to grow into, which with EDMM is close
/// to a gigabyte or more. They cost nothing, and it may grow past them while the way is free.
const ROOM_DIVISOR: usize = 64;

#[derive(Clone, Copy, Default)]
pub struct Break {
    start: usize,
    current: usize,
}

impl AddressSpace {
    /// Starts the break, at `after` if there is room, with at least `least` bytes to grow into.
    pub fn start_break(&self, after: usize, least: usize) -> Result<()> {
        let room = least
            .max(memory::user_span().len() / ROOM_DIVISOR)
            .next_multiple_of(PAGE_SIZE);
        let start = hold(room, Placement::Exactly(after.next_multiple_of(PAGE_SIZE)))
            .or_else(|_| hold(room, Placement::Anywhere))?
            .start();
        self.maps.write().program_break = Break {
            start,
            current: start,
        };
        Ok(())
    }
}

impl Maps {
    /// Moves the break if it can, and returns where it is.
    pub(super) fn move_break(&mut self, wanted: usize) -> usize {
        let Break { start, current } = self.program_break;
        if (start..memory::user_span().end()).contains(&wanted) {
            let [old_end, new_end] = [current, wanted].map(|end| end.next_multiple_of(PAGE_SIZE));
            let changed = PageRange::new(old_end.min(new_end), old_end.max(new_end));
            let result = match new_end.cmp(&old_end) {
                core::cmp::Ordering::Greater => self.grow_break(changed),
                core::cmp::Ordering::Less => self.hold_for_break(changed),
                core::cmp::Ordering::Equal => Ok(()),
            };
            if result.is_ok() {
                self.program_break.current = wanted;
            }
        }
        self.program_break.current
    }

    fn grow_break(&mut self, range: PageRange) -> Result<()> {
        let placement = Placement::Exactly(range.start());
        let result = self.map(zeros(range, placement, Perms::RW, Kind::Dense));
        if result.is_err() && self.is_free(range) {
            // The failure may have freed the addresses.
            _ = self.hold_for_break(range);
        }
        result.map(drop)
    }

    fn hold_for_break(&mut self, range: PageRange) -> Result<()> {
        let placement = Placement::Replace(range.start());
        self.map(zeros(range, placement, Perms::empty(), Kind::Held))
            .map(drop)
    }
}

fn zeros(range: PageRange, placement: Placement, perms: Perms, kind: Kind) -> Map {
    Map {
        len: range.len(),
        placement,
        perms,
        kind,
        backing: Backing::Zero,
    }
}
