//! Groups of address spaces that may overlap, and the locks under which they change.
//!
//! A space starts in a group of its own, and a forked child joins its parent's. Only the manager
//! arbitrates between groups, by giving each address to one. A space that needs an address or a
//! shared file of another group's merges the two, and makes its call again.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use bellows_abi::page::PageRange;
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::rt::thread::Handle;
use bellows_base::rt::{Mutex, RwLock};
use rangemap::RangeMap;

use super::capture::Evidence;
use super::frames::PageTable;
use super::gate::Gate;
use super::queue::{Queue, Timer};
use super::slots::Slots;
use crate::Memory;
use crate::area::Area;
use crate::maps::{Maps, Ranges, overlapping};

/// How often a call is made again although no other group was found in its way. One may have just
/// left, but the addresses may also be the LibOS's own.
const MAX_RETRIES: u32 = 4;

/// Every address space.
#[derive(Default)]
pub struct AddressSpaces {
    /// A leaf, taken only to add or remove a space, or to look for a group to merge with.
    all: Mutex<BTreeMap<u64, Weak<SpaceInner>>>,
    /// The last number given to a space.
    serial: AtomicU64,
    merging: Mutex<()>,
    pub(super) timer: Timer,
}

/// Spaces that may overlap, and what is in place where they do.
#[derive(Default)]
pub struct Group {
    /// By number.
    pub members: BTreeMap<u64, Member>,
    /// Those that are resident, of the ones that have contended addresses.
    pub(super) residents: BTreeSet<u64>,
    /// The contended addresses, with how many spaces claim them. They stay contended with one, until
    /// it replaces or discards its pages there, so that its next fork costs little.
    pub claims: RangeMap<usize, u32>,
    /// What the manager has mapped there.
    pub(super) placed: RangeMap<usize, Area>,
    /// Those where a claimant may have another area than that.
    pub(super) disputed: Ranges,
    pub slots: Slots,
    /// Whether a space has ended or unmapped, and left much that no other needs, or left one alone.
    pub(super) has_garbage: bool,
}

pub struct Member {
    pub(super) space: Arc<SpaceInner>,
    pub table: PageTable,
    /// Whether hidden slots in its areas may hold others' versions.
    pub(super) is_lazy: bool,
    pub(super) turns: u32,
    /// The pages that its last fault on a slot brought.
    pub(super) last_fault: PageRange,
}

impl Group {
    pub fn pages_of(&mut self, space: &SpaceInner) -> (&mut Slots, &mut PageTable) {
        let member = self.members.get_mut(&space.number);
        (
            &mut self.slots,
            &mut member.expect("siblings are in one group").table,
        )
    }

    /// Records all that a resident space, which is stopped, has written.
    pub(super) fn capture(
        &mut self,
        space: &SpaceInner,
        maps: &Maps,
        evidence: Evidence,
    ) -> Result<()> {
        let ((slots, table), span) = (self.pages_of(space), maps.memory.span);
        if !space.has_new_pages.load(Relaxed) {
            return slots.capture_writes(maps, table, span, evidence);
        }
        slots.capture(maps, table, span, evidence)?;
        space.has_new_pages.store(false, Relaxed);
        Ok(())
    }

    fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        self.residents.extend(other.residents);
        self.claims.extend(other.claims);
        self.placed.extend(other.placed);
        other
            .disputed
            .iter()
            .for_each(|range| self.disputed.add(range));
        self.slots.merge(other.slots);
        self.has_garbage |= other.has_garbage;
    }
}

/// An address space, as other spaces see it.
pub struct SpaceInner {
    pub number: u64,
    pub memory: &'static Memory,
    pub maps: RwLock<Maps>,
    /// Whether the manager may have committed contended pages for it that are not yet slots.
    pub(super) has_new_pages: AtomicBool,
    pub(super) gate: Gate,
    pub(super) queue: Arc<Queue>,
    /// Whether it has ever had a sibling to take turns with.
    pub(super) takes_turns: AtomicBool,
    /// Whether its last turn ended because its slice did.
    pub(super) used_up_slice: AtomicBool,
    /// The thread that has closed the gate to stop the others, as for a fork.
    pub(super) stopper: Mutex<Option<Handle>>,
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
    fn next_number(&self) -> u64 {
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
        locked.sort_by_key(|(_, group)| group.members.len());
        let [(_, smaller), (kept, larger)] = &mut locked;
        for member in smaller.members.values() {
            *member.space.group.lock() = kept.clone();
        }
        larger.absorb(core::mem::take(&mut **smaller));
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
        let queue = Queue::new(memory.spaces.next_number());
        Self::join(memory, queue, group.clone(), &mut group.lock())
    }

    fn join(
        memory: &'static Memory,
        queue: Arc<Queue>,
        lock: Arc<Mutex<Group>>,
        group: &mut Group,
    ) -> Arc<Self> {
        let space = Arc::new(Self {
            number: memory.spaces.next_number(),
            memory,
            maps: RwLock::new(Maps::new(memory)),
            has_new_pages: AtomicBool::new(false),
            gate: Gate::default(),
            queue,
            takes_turns: AtomicBool::new(false),
            used_up_slice: AtomicBool::new(false),
            stopper: Mutex::new(None),
            group: Mutex::new(lock),
            is_out_of_memory: AtomicBool::new(false),
        });
        let member = Member {
            space: space.clone(),
            table: PageTable::default(),
            is_lazy: false,
            turns: 0,
            last_fault: PageRange::default(),
        };
        group.members.insert(space.number, member);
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
        self.lock_to_map(|maps| {
            self.replace_leftovers(maps);
            change(maps)
        })
    }

    pub fn replace_leftovers(&self, maps: &mut Maps) {
        if !maps.replace_leftovers() {
            self.mark_out_of_memory();
        }
    }

    /// The same, for a change that only makes mappings. It leaves what is left of kept extents.
    pub fn lock_to_map<T>(self: &Arc<Self>, change: impl FnOnce(&mut MapsGuard<'_>) -> T) -> T {
        loop {
            let group = self.group();
            let group = &mut *group.lock();
            // Otherwise it has just been moved to another group.
            if group.members.contains_key(&self.number) {
                let maps = &mut *self.maps.write();
                return change(&mut MapsGuard {
                    maps,
                    group,
                    space: self,
                    outsider: None,
                });
            }
        }
    }

    /// Runs any change. If that [needs](MapsGuard::needs) another group, it is run again once the
    /// groups are merged, so it must have had no effect until then.
    pub fn edit<T>(self: &Arc<Self>, mut change: impl FnMut(&mut MapsGuard<'_>) -> T) -> T {
        self.edit_to_map(|maps| {
            self.replace_leftovers(maps);
            change(maps)
        })
    }

    /// The same, as [`Self::lock_to_map`].
    pub fn edit_to_map<T>(self: &Arc<Self>, mut change: impl FnMut(&mut MapsGuard<'_>) -> T) -> T {
        let (spaces, mut retries) = (&self.memory.spaces, 0);
        loop {
            let (value, outsider) = self.lock_to_map(|maps| (change(maps), maps.outsider.take()));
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
            let span = self.memory.span;
            if !maps.is_resident() {
                maps.maps.absent = maps.contended.clone();
            }
            let displacers = maps.blockers(span);
            maps.keep_extents();
            let mut claims = maps
                .contended
                .iter()
                .flat_map(|it| overlapping(&maps.group.claims, it));
            let leaves_one = claims.any(|(part, &count)| {
                count == 2 && maps.within(part).any(|(_, it)| it.may_differ())
            });
            drop(claims);
            maps.group.has_garbage |= leaves_one;
            if let Err(error) = maps.give_up(span) {
                log::error!("a process's memory was not all freed: {}", error.reason);
            }
            *maps.maps = Maps::new(self.memory);
            maps.group.members.remove(&self.number);
            maps.group.residents.remove(&self.number);
            if maps.group.has_garbage {
                // Their next switch collects it.
                displacers.iter().for_each(|space| _ = space.gate.close());
            }
        });
        self.memory.spaces.all.lock().remove(&self.number);
        self.with_queue(|line| line.forget(self));
    }

    /// Hears that the manager is about to commit pages in `range`.
    pub fn note_commit(&self, maps: &Maps, range: PageRange) {
        if maps.contended.overlaps(range) {
            self.has_new_pages.store(true, Relaxed);
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.is_out_of_memory.load(Relaxed)
    }

    /// From now on its threads get a turn with no switch, in which to end.
    pub fn mark_out_of_memory(&self) {
        self.memory.report_limit();
        self.is_out_of_memory.store(true, Relaxed);
        self.gate.wake_waiters();
    }
}

/// One space's maps, locked for a change together with its group.
pub struct MapsGuard<'a> {
    pub maps: &'a mut Maps,
    pub group: &'a mut Group,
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
        self.group.members.contains_key(&space.number)
    }

    /// A new, empty space that is not resident.
    pub(super) fn add_child(&mut self) -> Arc<SpaceInner> {
        let child = SpaceInner::join(
            self.memory,
            self.space.queue.clone(),
            self.space.group(),
            self.group,
        );
        child.gate.close();
        child.note_sibling();
        self.space.note_sibling();
        child
    }

    /// The other spaces of the group.
    pub(super) fn others(&self) -> Vec<Arc<SpaceInner>> {
        let spaces = self.group.members.values().map(|member| &member.space);
        spaces
            .filter(|it| it.number != self.space.number)
            .cloned()
            .collect()
    }

    pub fn member(&mut self) -> &mut Member {
        let member = self.group.members.get_mut(&self.space.number);
        member.expect("a space is in its group")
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
