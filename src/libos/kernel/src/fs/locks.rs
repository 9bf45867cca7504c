//! Advisory locks. They are kept in the enclave, so the host's processes do not see them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering;

use bellows_rt::Mutex;

use super::open_file::OpenFile;
use crate::errno::{Result, ensure, error};
use crate::signal;
use crate::task::Task;
use crate::wait::WaitQueue;

/// The most locks on one file.
const MAX_LOCKS: usize = 1 << 14;
/// How many waiting processes are followed in search of a deadlock, as on Linux.
const MAX_DEADLOCK_STEPS: usize = 10;

static TABLE: Mutex<Table> = Mutex::new(Table {
    held: BTreeMap::new(),
    awaited: Vec::new(),
});
static RELEASES: WaitQueue = WaitQueue::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Process(u32),
    /// The open file at this address, through `fcntl`.
    Description(usize),
    /// The open file at this address, through `flock`. These meet only each other.
    Whole(usize),
}

impl Owner {
    pub fn description(file: &OpenFile) -> Self {
        Self::Description(ptr::from_ref(file).addr())
    }

    pub fn whole(file: &OpenFile) -> Self {
        Self::Whole(ptr::from_ref(file).addr())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Unlocked,
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Wait,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    pub owner: Owner,
    pub mode: Mode,
    pub start: u64,
    /// The first byte after it.
    pub end: u64,
}

impl Lock {
    fn conflicts_with(&self, other: &Self) -> bool {
        let is_whole = |lock: &Self| matches!(lock.owner, Owner::Whole(_));
        let modes = [self.mode, other.mode];
        self.owner != other.owner
            && is_whole(self) == is_whole(other)
            && self.start < other.end
            && other.start < self.end
            && modes.contains(&Mode::Exclusive)
            && !modes.contains(&Mode::Unlocked)
    }
}

/// Files are known by the address of their inode, which an open file keeps while it has locks.
struct Table {
    /// In order of their starts.
    held: BTreeMap<usize, Vec<Lock>>,
    awaited: Vec<(usize, Lock)>,
}

fn key(file: &OpenFile) -> usize {
    Arc::as_ptr(&file.node).addr()
}

impl Table {
    fn conflict(&self, key: usize, wanted: &Lock) -> Option<Lock> {
        self.held
            .get(&key)?
            .iter()
            .find(|lock| lock.conflicts_with(wanted))
            .copied()
    }

    /// Whether the process that holds `blocker` waits, perhaps through others, for `owner`.
    fn would_deadlock(&self, owner: Owner, blocker: Lock) -> bool {
        let next = |holder: &Owner| {
            let (key, wanted) = self
                .awaited
                .iter()
                .find(|(_, lock)| lock.owner == *holder)?;
            Some(self.conflict(*key, wanted)?.owner)
        };
        core::iter::successors(Some(blocker.owner), next)
            .take(MAX_DEADLOCK_STEPS)
            .take_while(|holder| matches!(holder, Owner::Process(_)))
            .any(|holder| holder == owner)
    }

    /// Puts `new` in place of what its owner has in its range, and joins it to its like.
    fn apply(&mut self, key: usize, mut new: Lock) -> Result<()> {
        let old = self.held.get(&key).map_or(&[][..], Vec::as_slice);
        let mut locks = Vec::new();
        locks
            .try_reserve(old.len() + 2)
            .map_err(|_| error!(ENOLCK, "no memory for the lock"))?;
        for &lock in old {
            if lock.owner != new.owner || lock.end < new.start || new.end < lock.start {
                locks.push(lock);
            } else if lock.mode == new.mode {
                (new.start, new.end) = (new.start.min(lock.start), new.end.max(lock.end));
            } else {
                let sides = [
                    Lock {
                        end: new.start,
                        ..lock
                    },
                    Lock {
                        start: new.end,
                        ..lock
                    },
                ];
                locks.extend(sides.into_iter().filter(|side| side.start < side.end));
            }
        }
        if new.mode != Mode::Unlocked {
            locks.push(new);
        }
        ensure!(
            locks.len() <= MAX_LOCKS,
            ENOLCK,
            "too many locks on the file"
        );
        locks.sort_by_key(|lock| lock.start);
        if locks.is_empty() {
            self.held.remove(&key);
        } else {
            self.held.insert(key, locks);
        }
        Ok(())
    }
}

/// The first lock that stands in the way of `wanted`.
pub fn test(file: &OpenFile, wanted: &Lock) -> Option<Lock> {
    TABLE.lock().conflict(key(file), wanted)
}

/// Takes, changes or gives up a lock.
pub fn set(task: &Task, file: &OpenFile, wanted: Lock, on_conflict: OnConflict) -> Result<()> {
    let request = (key(file), wanted);
    file.has_locked.store(true, Ordering::Relaxed);
    let attempt = || {
        let mut table = TABLE.lock();
        match table.conflict(request.0, &wanted) {
            None => Some(table.apply(request.0, wanted)),
            Some(_) if on_conflict == OnConflict::Fail => {
                Some(Err(error!(EAGAIN, "the file is locked")))
            }
            Some(blocker) => table
                .would_deadlock(wanted.owner, blocker)
                .then_some(Err(error!(
                    EDEADLK,
                    "the processes would wait for each other"
                ))),
        }
    };
    let result = attempt().unwrap_or_else(|| {
        TABLE.lock().awaited.push(request);
        let result = task.wait_for(&[&RELEASES], None, attempt);
        let awaited = &mut TABLE.lock().awaited;
        if let Some(index) = awaited.iter().position(|other| *other == request) {
            awaited.swap_remove(index);
        }
        result.unwrap_or(Err(signal::RESTART))
    });
    result.inspect(|()| RELEASES.notify_all())
}

/// Releases all that `owner` holds on a file.
pub fn release(file: &OpenFile, owner: Owner) {
    let mut table = TABLE.lock();
    let Some(locks) = table.held.get_mut(&key(file)) else {
        return;
    };
    locks.retain(|lock| lock.owner != owner);
    if locks.is_empty() {
        table.held.remove(&key(file));
    }
    drop(table);
    RELEASES.notify_all();
}

pub fn release_records(file: &OpenFile, pid: u32) {
    release(file, Owner::Process(pid));
}

pub fn release_process(pid: u32) {
    TABLE.lock().held.retain(|_, locks| {
        locks.retain(|lock| lock.owner != Owner::Process(pid));
        !locks.is_empty()
    });
    RELEASES.notify_all();
}
