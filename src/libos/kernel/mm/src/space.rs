//! The memory of one process, and its page faults.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::rt::stall;

use crate::timeshare::SpaceInner;
use crate::{HostAreas, Memory};

/// Why a touch of memory was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unmapped,
    Forbidden,
    /// The file has no such page, or it cannot be read.
    Unreadable,
    /// The process must be killed; the user has been told why.
    OutOfMemory,
}

/// Dropping it frees the memory, and takes the lock of its group.
pub struct AddressSpace {
    pub(crate) inner: Arc<SpaceInner>,
    pub host_areas: HostAreas,
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        stall::measure(|| self.inner.leave());
    }
}

impl AddressSpace {
    pub fn new(memory: &'static Memory) -> Arc<Self> {
        Self::of(SpaceInner::alone(memory))
    }

    pub(crate) fn of(inner: Arc<SpaceInner>) -> Arc<Self> {
        let host_areas = HostAreas::default();
        Arc::new(Self { inner, host_areas })
    }

    /// The addresses that it can map.
    pub fn span(&self) -> PageRange {
        self.inner.memory.span
    }

    /// Resolves a page fault, after which the access can be tried again. It may wait for room.
    pub fn fault(&self, address: usize, access: Perms) -> Result<(), Fault> {
        let result = self
            .inner
            .memory
            .retrying(|| stall::measure(|| self.try_fault(address, access)));
        if result == Err(Fault::OutOfMemory) {
            self.mark_out_of_memory();
        }
        result
    }

    fn try_fault(&self, address: usize, access: Perms) -> Result<(), Fault> {
        let (memory, maps) = (self.inner.memory, self.inner.maps.read());
        // Stubs lie in no area, and the host can make them fault like any page.
        if maps.stubs.iter().any(|stubs| stubs.range.contains(address)) {
            let resolved = memory.pages.fault(address, access, None);
            return resolved.map_err(|_| Fault::Unmapped);
        }
        if maps.leftovers.ranges.contains(&address) {
            drop(maps);
            self.inner.lock(|_| {});
            return self.try_fault(address, access);
        }
        let area = maps.areas.get_key_value(&address);
        let Some((range, area)) = area.filter(|_| !maps.absent.contains(&address)) else {
            // The manager still has to hear of it, since the touch may have added a page.
            memory.pages.refuse(address);
            // An absent area is in place once the thread has renewed its turn.
            return area.map(drop).ok_or(Fault::Unmapped);
        };
        let range = PageRange::new(range.start, range.end);
        // Beyond those, the pages around the fault could be a sibling's.
        let limits = maps
            .absent
            .gaps(range)
            .find(|part| part.contains(address))
            .unwrap_or(range);
        if area.may_differ() {
            self.inner.note_commit(&maps, limits);
        }
        let result = area.with_source(range, |source| {
            memory.with_room(PAGE_SIZE, || {
                memory.pages.fault_within(limits, address, access, source)
            })
        });
        if result == Err(bellows_vm::Error::Pinned) {
            if !area.perms.contains(access) {
                return Err(Fault::Forbidden);
            }
            drop(maps);
            let revealed = self.inner.lock(|maps| maps.fault_on_slot(address, access));
            return revealed.map_err(|_| Fault::OutOfMemory);
        }
        result.map_err(|error| match error {
            bellows_vm::Error::Denied => Fault::Forbidden,
            bellows_vm::Error::Unreadable => Fault::Unreadable,
            _ => Fault::OutOfMemory,
        })
    }

    /// Says that the process must be killed, for want of memory.
    pub fn mark_out_of_memory(&self) {
        self.inner.mark_out_of_memory();
    }

    /// Whether memory ran out where no error could say so. The process must not resume.
    pub fn is_out_of_memory(&self) -> bool {
        self.inner.is_out_of_memory()
    }
}
