//! Advisory locks. They are kept in the enclave, so the host's processes do not see them.
//!
//! The table's lock is a leaf. A change wakes only those waiters of its file whose way it clears.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_base::errno::{RESTART, Result};
use bellows_base::rt::Mutex;
use bellows_base::wait::{WaitQueue, Waiter, WaiterExt};
use bellows_base::{ensure, error};

use crate::open_file::OpenFile;

/// The most locks on one file.
const MAX_LOCKS: usize = 1 << 14;
/// How many waiting processes are followed in search of a deadlock, as on Linux.
const MAX_DEADLOCK_STEPS: usize = 10;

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

#[derive(Default)]
pub struct LockTable {
    table: Mutex<Table>,
    /// Whether any file has a lock, so that `close` seldom needs the table.
    is_in_use: AtomicBool,
}

/// Files are known by the address of their inode, which an open file keeps while it has locks.
#[derive(Default)]
struct Table {
    /// In order of their starts.
    held: BTreeMap<usize, Vec<Lock>>,
    awaited: BTreeMap<usize, Vec<Arc<Request>>>,
}

/// A lock that a thread waits for.
struct Request {
    wanted: Lock,
    queue: WaitQueue,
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
            let mut requests = self
                .awaited
                .iter()
                .flat_map(|(key, requests)| requests.iter().map(move |it| (key, &it.wanted)));
            let (key, wanted) = requests.find(|(_, lock)| lock.owner == *holder)?;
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

impl LockTable {
    /// Changes the locks of one file, and wakes the waiters that can now go on, or never will.
    fn change<T>(&self, key: usize, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let value = change(&mut table);
        self.is_in_use
            .store(!table.held.is_empty(), Ordering::SeqCst);
        let requests = table.awaited.get(&key).into_iter().flatten();
        let cleared = requests.filter(|it| {
            table
                .conflict(key, &it.wanted)
                .is_none_or(|blocker| table.would_deadlock(it.wanted.owner, blocker))
        });
        let cleared: Vec<_> = cleared.cloned().collect();
        drop(table);
        cleared.iter().for_each(|it| it.queue.notify_all());
        value
    }

    /// The first lock that stands in the way of `wanted`.
    pub fn test(&self, file: &OpenFile, wanted: &Lock) -> Option<Lock> {
        self.table.lock().conflict(key(file), wanted)
    }

    /// Takes, changes or gives up a lock.
    pub fn set(
        &'static self,
        waiter: &dyn Waiter,
        file: &OpenFile,
        wanted: Lock,
        on_conflict: OnConflict,
    ) -> Result<()> {
        let key = key(file);
        file.locks.call_once(|| self);
        let attempt = || {
            self.change(key, |table| match table.conflict(key, &wanted) {
                None => Some(table.apply(key, wanted)),
                Some(_) if on_conflict == OnConflict::Fail => {
                    Some(Err(error!(EAGAIN, "the file is locked")))
                }
                Some(blocker) => {
                    table
                        .would_deadlock(wanted.owner, blocker)
                        .then_some(Err(error!(
                            EDEADLK,
                            "the processes would wait for each other"
                        )))
                }
            })
        };
        attempt().unwrap_or_else(|| {
            let queue = WaitQueue::new();
            let request = Arc::new(Request { wanted, queue });
            self.table
                .lock()
                .awaited
                .entry(key)
                .or_default()
                .push(request.clone());
            let result = waiter.wait_for(&[&request.queue], None, attempt);
            remove_where(&mut self.table.lock().awaited, key, |it| {
                Arc::ptr_eq(it, &request)
            });
            result.unwrap_or(Err(RESTART))
        })
    }

    /// Releases all that `owner` holds on a file.
    pub fn release(&self, file: &OpenFile, owner: Owner) {
        if self.is_in_use.load(Ordering::SeqCst) {
            self.release_key(key(file), owner);
        }
    }

    fn release_key(&self, key: usize, owner: Owner) {
        self.change(key, |table| {
            remove_where(&mut table.held, key, |lock| lock.owner == owner)
        });
    }

    pub fn release_records(&self, file: &OpenFile, pid: u32) {
        self.release(file, Owner::Process(pid));
    }

    /// Releases the record locks of a process that is ending.
    pub fn release_process(&self, pid: u32) {
        let (owner, table) = (Owner::Process(pid), self.table.lock());
        let files = table
            .held
            .iter()
            .filter(|(_, locks)| locks.iter().any(|it| it.owner == owner));
        let keys: Vec<_> = files.map(|(&key, _)| key).collect();
        drop(table);
        keys.into_iter()
            .for_each(|key| self.release_key(key, owner));
    }
}

fn remove_where<T>(lists: &mut BTreeMap<usize, Vec<T>>, key: usize, is_meant: impl Fn(&T) -> bool) {
    if let Some(list) = lists.get_mut(&key) {
        list.retain(|item| !is_meant(item));
        if list.is_empty() {
            lists.remove(&key);
        }
    }
}
