//! Taking turns at the same addresses.
//!
//! An enclave has one address space and a page has one address. So a forked child, or a second
//! program that is linked at a fixed address, is the *rival* of the process that was there first.
//! Where rivals' areas overlap, only one has its pages in place, and the others' are saved in the
//! LibOS heap. Areas that cannot differ, such as code and shared memory, are in place for all.
//!
//! A thread holds a [`Turn`] except while it blocks. A space is swapped out only when its gate is
//! closed and each thread has given up its turn, from inside the enclave. A space with no rival
//! pays two atomic operations for each time that a thread blocks.

mod claims;
mod fork;
mod gate;
mod schedule;
mod swap;

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_rt::{Mutex, RwLock};
use bellows_vm::sync::{MutexGuard, RwLockWriteGuard};

pub use self::fork::Forked;
use self::gate::Gate;
use self::schedule::Standing;
pub use self::schedule::Turn;
use super::stubs::Stubs;
use super::{Maps, report_limit};

/// Held by whoever changes any mapping, so that no two spaces take an address unaware.
static STAGE: Mutex<Stage> = Mutex::new(Stage {
    members: BTreeMap::new(),
    serial: 0,
    stubs: Vec::new(),
});

pub struct Stage {
    /// Every address space, by number, with its place in the queue for turns.
    members: BTreeMap<u64, (Arc<Member>, Standing)>,
    /// The last number given to a space or a ticket.
    serial: u64,
    /// Stubs belong to no space, so that rivals running the same code agree on it.
    pub stubs: Vec<Weak<Stubs>>,
}

/// An address space, as other spaces see it.
pub struct Member {
    pub number: u64,
    pub maps: RwLock<Maps>,
    is_doomed: AtomicBool,
    gate: Gate,
}

impl Member {
    /// A new, empty space.
    pub fn join() -> Arc<Self> {
        STAGE.lock().add()
    }

    pub fn is_doomed(&self) -> bool {
        self.is_doomed.load(Ordering::Relaxed)
    }

    /// Dooms the process. From now on its threads get a turn with no swap, in which to end.
    pub fn give_up(&self) {
        report_limit();
        self.is_doomed.store(true, Ordering::Relaxed);
        gate::wake_waiters();
    }
}

impl Stage {
    fn next_number(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn add(&mut self) -> Arc<Member> {
        let member = Arc::new(Member {
            number: self.next_number(),
            maps: RwLock::default(),
            is_doomed: AtomicBool::new(false),
            gate: Gate::default(),
        });
        self.members
            .insert(member.number, (member.clone(), Standing::default()));
        member
    }

    pub fn space_count(&self) -> usize {
        self.members.len()
    }
}

/// One space's maps, locked for a change.
pub struct Editor<'a> {
    maps: RwLockWriteGuard<'a, Maps>,
    pub stage: MutexGuard<'static, Stage>,
    pub member: &'a Arc<Member>,
}

impl<'a> Editor<'a> {
    pub fn new(member: &'a Arc<Member>) -> Self {
        let stage = STAGE.lock();
        Self {
            maps: member.maps.write(),
            stage,
            member,
        }
    }

    fn rivals(&self) -> Vec<Arc<Member>> {
        self.maps
            .rivals
            .iter()
            .map(|number| self.stage.members[number].0.clone())
            .collect()
    }

    /// Looks at the maps of `member`, which may be this space.
    pub fn inspect<T>(&self, member: &Member, look: impl FnOnce(&Maps) -> T) -> T {
        if member.number == self.member.number {
            look(&self.maps)
        } else {
            look(&member.maps.read())
        }
    }
}

impl Deref for Editor<'_> {
    type Target = Maps;

    fn deref(&self) -> &Maps {
        &self.maps
    }
}

impl DerefMut for Editor<'_> {
    fn deref_mut(&mut self) -> &mut Maps {
        &mut self.maps
    }
}
