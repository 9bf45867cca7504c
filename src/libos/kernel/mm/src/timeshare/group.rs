//! Groups of address spaces that may overlap, and the locks under which they change.
//!
//! A space starts in a group of its own, and a forked child joins its parent's. Only the manager
//! arbitrates between groups, by giving each address to one. A space that needs an address or a
//! shared file of another group's merges the two, and makes its call again.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use bellows_abi::page::PageRange;
use bellows_base::errno::Error;
use bellows_base::error;
use bellows_base::rt::{Mutex, RwLock};

use super::gate::Gate;
use super::schedule::QueueEntry;
use crate::Memory;
use crate::maps::Maps;

/// How often a call is made again although no other group was found in its way. One may have just
/// left, but the addresses may also be the LibOS's own.
const MAX_RETRIES: u32 = 4;

/// Every address space.
#[derive(Default)]
pub struct AddressSpaces {
    /// A leaf, taken only to add or remove a space, or to look for a group to merge with.
    all: Mutex<BTreeMap<u64, Weak<SpaceInner>>>,
    /// The last number given to a space or a ticket.
    serial: AtomicU64,
    merging: Mutex<()>,
}

/// The spaces of a group by number, with their places in the queue for turns.
type Group = BTreeMap<u64, (Arc<SpaceInner>, QueueEntry)>;

/// An address space, as other spaces see it.
pub struct SpaceInner {
    pub number: u64,
    pub memory: &'static Memory,
    pub maps: RwLock<Maps>,
    pub(super) gate: Gate,
    /// It changes only under `merging`.
    group: Mutex<Arc<Mutex<Group>>>,
    is_out_of_memory: AtomicBool,
}

/// What a call needs of another group.
pub enum Outsider {
    /// Whichever spaces have claimed these addresses.
    Claimants(PageRange),
    Space(Arc<SpaceInner>),
}

impl AddressSpaces {
    pub fn next_number(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed) + 1
    }

    pub fn count(&self) -> usize {
        self.all.lock().len()
    }

    fn claimants(&self, range: PageRange) -> Vec<Arc<SpaceInner>> {
        let mut spaces: Vec<_> = self.all.lock().values().filter_map(Weak::upgrade).collect();
        spaces.retain(|space| space.maps.read().claimed.overlaps(range));
        spaces
    }

    /// Puts two spaces in one group, and says whether they were not.
    fn merge(&self, spaces: [&SpaceInner; 2]) -> bool {
        let _merging = self.merging.lock();
        let groups = spaces.map(SpaceInner::group);
        if Arc::ptr_eq(&groups[0], &groups[1]) {
            return false;
        }
        let mut locked = groups.each_ref().map(|group| (group, group.lock()));
        locked.sort_by_key(|(_, members)| members.len());
        let [(_, smaller), (kept, larger)] = &mut locked;
        for (number, member) in core::mem::take(&mut **smaller) {
            *member.0.group.lock() = kept.clone();
            larger.insert(number, member);
        }
        // Either may have left its group already.
        spaces
            .iter()
            .for_each(|space| *space.group.lock() = kept.clone());
        true
    }
}

impl SpaceInner {
    /// A new, empty space.
    pub fn alone(memory: &'static Memory) -> Arc<Self> {
        let group = Arc::new(Mutex::default());
        Self::join(memory, group.clone(), &mut group.lock())
    }

    fn join(memory: &'static Memory, group: Arc<Mutex<Group>>, members: &mut Group) -> Arc<Self> {
        let space = Arc::new(Self {
            number: memory.spaces.next_number(),
            memory,
            maps: RwLock::new(Maps::new(memory)),
            gate: Gate::default(),
            group: Mutex::new(group),
            is_out_of_memory: AtomicBool::new(false),
        });
        members.insert(space.number, (space.clone(), QueueEntry::default()));
        memory
            .spaces
            .all
            .lock()
            .insert(space.number, Arc::downgrade(&space));
        space
    }

    fn group(&self) -> Arc<Mutex<Group>> {
        self.group.lock().clone()
    }

    /// Runs a change that takes no addresses from other spaces.
    pub fn lock<T>(self: &Arc<Self>, change: impl FnOnce(&mut MapsGuard<'_>) -> T) -> T {
        loop {
            let group = self.group();
            let members = &mut *group.lock();
            // Otherwise it has just been moved to another group.
            if members.contains_key(&self.number) {
                let maps = &mut *self.maps.write();
                return change(&mut MapsGuard {
                    maps,
                    members,
                    space: self,
                    outsider: None,
                });
            }
        }
    }

    /// Runs any change. If that [needs](MapsGuard::needs) another group, it is run again once the
    /// groups are merged, so it must have had no effect until then.
    pub fn edit<T>(self: &Arc<Self>, mut change: impl FnMut(&mut MapsGuard<'_>) -> T) -> T {
        let (spaces, mut retries) = (&self.memory.spaces, 0);
        loop {
            let (value, outsider) = self.lock(|maps| (change(maps), maps.outsider.take()));
            let others = match outsider {
                None => return value,
                Some(Outsider::Claimants(range)) => spaces.claimants(range),
                Some(Outsider::Space(space)) => Vec::from([space]),
            };
            let merged = others.iter().filter(|other| spaces.merge([self, other]));
            retries += u32::from(merged.count() == 0);
            if retries > MAX_RETRIES {
                return value;
            }
        }
    }

    /// Frees the space, and takes it out of its group.
    pub fn leave(self: &Arc<Self>) {
        self.lock(|maps| {
            maps.hand_pages_to_sibling();
            if let Err(error) = maps.release(self.memory.span) {
                log::error!("a process's memory was not all freed: {}", error.reason);
            }
            for sibling in maps.siblings() {
                sibling.maps.write().siblings.remove(&self.number);
            }
            *maps.maps = Maps::new(self.memory);
            maps.members.remove(&self.number);
        });
        self.memory.spaces.all.lock().remove(&self.number);
        self.gate.wake_watchers();
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.is_out_of_memory.load(Relaxed)
    }

    /// From now on its threads get a turn with no swap, in which to end.
    pub fn mark_out_of_memory(&self) {
        self.memory.report_limit();
        self.is_out_of_memory.store(true, Relaxed);
        self.gate.wake_watchers();
    }
}

/// One space's maps, locked for a change together with its group.
pub struct MapsGuard<'a> {
    maps: &'a mut Maps,
    members: &'a mut Group,
    pub space: &'a Arc<SpaceInner>,
    outsider: Option<Outsider>,
}

impl MapsGuard<'_> {
    /// The error of a change that is to be made again, with `outsider` in the group.
    pub fn needs(&mut self, outsider: Outsider) -> Error {
        self.outsider = Some(outsider);
        error!(ENOMEM, "the LibOS has code there")
    }

    pub fn is_in_group(&self, space: &SpaceInner) -> bool {
        self.members.contains_key(&space.number)
    }

    pub(super) fn add_to_group(&mut self) -> Arc<SpaceInner> {
        SpaceInner::join(self.memory, self.space.group(), self.members)
    }

    /// The other spaces of the group.
    pub(super) fn others(&self) -> Vec<Arc<SpaceInner>> {
        let others = self
            .members
            .iter()
            .filter(|(number, _)| **number != self.space.number);
        others.map(|(_, (space, _))| space.clone()).collect()
    }

    pub(super) fn siblings(&self) -> Vec<Arc<SpaceInner>> {
        self.siblings
            .iter()
            .map(|number| self.members[number].0.clone())
            .collect()
    }

    pub(super) fn entry(&mut self, space: &SpaceInner) -> &mut QueueEntry {
        let member = self.members.get_mut(&space.number);
        &mut member.expect("siblings are in one group").1
    }

    /// Looks at the maps of a space of the group, which may be this one.
    pub fn inspect<T>(&self, space: &SpaceInner, look: impl FnOnce(&Maps) -> T) -> T {
        if space.number == self.space.number {
            look(self.maps)
        } else {
            look(&space.maps.read())
        }
    }
}

impl Deref for MapsGuard<'_> {
    type Target = Maps;

    fn deref(&self) -> &Maps {
        self.maps
    }
}

impl DerefMut for MapsGuard<'_> {
    fn deref_mut(&mut self) -> &mut Maps {
        self.maps
    }
}
