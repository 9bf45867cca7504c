//! A set of watched files, with a list of those that may be ready.
//!
//! A notification only puts an item on the list; a scan asks its file what is true. An item does
//! not keep its file open, and the file detaches it at the last close.
//!
//! Lock order: a set's `items`; those of the sets that it watches; a channel's own locks, a file's
//! watchers or [`NESTING`]; a set's `ready`. Notifications take only the last.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bellows_rt::Mutex;
use linux_raw_sys::general::{EPOLLERR, EPOLLET, EPOLLEXCLUSIVE, EPOLLHUP, EPOLLONESHOT};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::channel::{Channel, READABLE, bits_if};
use super::open_file::OpenFile;
use crate::errno::{Error, Result, ensure, error};
use crate::task::Task;
use crate::wait::{Observer, WaitQueue};

/// The most sets in a chain of sets that watch each other, as on Linux.
const MAX_CHAIN: usize = 5;
/// The most items in all sets.
const MAX_ITEMS: usize = 1 << 18;
const NOT_WATCHED: Error = error!(ENOENT, "the descriptor is not in the set");

static ITEM_COUNT: AtomicUsize = AtomicUsize::new(0);
/// For each item that watches a set: the addresses of the outer and the inner set.
static NESTING: Mutex<Vec<[usize; 2]>> = Mutex::new(Vec::new());

/// `struct epoll_event`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C, packed)]
pub struct Event {
    pub events: u32,
    pub data: u64,
}

impl Event {
    fn with_failures(mut self) -> Self {
        self.events |= EPOLLERR | EPOLLHUP;
        self
    }
}

/// A descriptor, and the address of the open file that it stood for.
type Key = (i32, usize);

#[derive(Default)]
pub struct Epoll(Arc<Set>);

struct Set {
    items: Mutex<BTreeMap<Key, Arc<Item>>>,
    ready: Mutex<VecDeque<Arc<Item>>>,
    queue: WaitQueue,
}

impl Default for Set {
    /// A host descriptor can be added while a thread waits, so every waiter may have to poll.
    fn default() -> Self {
        Self {
            items: Mutex::default(),
            ready: Mutex::default(),
            queue: WaitQueue::for_host(),
        }
    }
}

pub struct Item {
    this: Weak<Self>,
    set: Weak<Set>,
    key: Key,
    file: Weak<OpenFile>,
    /// Its entry in [`NESTING`].
    edge: Option<[usize; 2]>,
    /// It has no events once a one-shot item has fired.
    interest: Mutex<Event>,
    /// Whether it is on the ready list. Set for good once it is detached.
    is_listed: AtomicBool,
}

impl Observer for Item {
    fn notify(&self) {
        let Some((set, this)) = self.set.upgrade().zip(self.this.upgrade()) else {
            return;
        };
        set.list(this);
        set.queue.notify_all();
    }
}

impl Item {
    fn observer(&self) -> Weak<dyn Observer> {
        self.this.clone()
    }

    /// Takes the item out of its set, if it is still there, and off its file.
    pub fn detach(&self, file: &OpenFile) {
        if let Some(set) = self.set.upgrade() {
            let mut items = set.items.lock();
            if items
                .get(&self.key)
                .is_some_and(|item| core::ptr::eq(&**item, self))
            {
                items.remove(&self.key);
            }
            let mut ready = set.ready.lock();
            if self.is_listed.swap(true, Ordering::SeqCst) {
                ready.retain(|item| !core::ptr::eq(&**item, self));
            }
        }
        file.watchers
            .lock()
            .retain(|item| !core::ptr::eq(&**item, self));
        if let Some(queue) = file.queue() {
            queue.unsubscribe(&self.observer());
        }
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        ITEM_COUNT.fetch_sub(1, Ordering::Relaxed);
        if let Some(edge) = self.edge {
            let mut edges = NESTING.lock();
            if let Some(index) = edges.iter().position(|&other| other == edge) {
                edges.swap_remove(index);
            }
        }
    }
}

impl Set {
    fn list(&self, item: Arc<Item>) {
        let mut ready = self.ready.lock();
        if !item.is_listed.swap(true, Ordering::SeqCst) {
            ready.push_back(item);
        }
    }

    fn unlist(&self) -> Option<Arc<Item>> {
        let mut ready = self.ready.lock();
        let item = ready.pop_front()?;
        item.is_listed.store(false, Ordering::SeqCst);
        Some(item)
    }

    /// Gives `report` up to `most` items that are ready, each at most once. Those for which it
    /// returns true go to the back of the list. Files that must outlive the locks go in `held`.
    fn scan(
        &self,
        task: &Task,
        most: usize,
        held: &mut Vec<Arc<OpenFile>>,
        mut report: impl FnMut(&mut Event, u32) -> bool,
    ) -> usize {
        let _items = self.items.lock();
        let listed = self.ready.lock().len();
        let mut count = 0;
        for _ in 0..listed {
            let Some(item) = (count < most).then(|| self.unlist()).flatten() else {
                break;
            };
            let Some(file) = item.file.upgrade() else {
                continue;
            };
            let state = match file.channel_as::<Epoll>() {
                Some(inner) => inner.0.state(task, held),
                None => file.poll(task),
            };
            held.push(file);
            let mut interest = item.interest.lock();
            let events = state & interest.events;
            if events != 0 {
                count += 1;
                let stays = report(&mut interest, events);
                drop(interest);
                if stays {
                    self.list(item);
                }
            }
        }
        count
    }

    fn state(&self, task: &Task, held: &mut Vec<Arc<OpenFile>>) -> u32 {
        bits_if(self.scan(task, 1, held, |_, _| true) > 0, READABLE)
    }
}

fn key(fd: i32, file: &Arc<OpenFile>) -> Key {
    (fd, Arc::as_ptr(file).addr())
}

/// Records that one set watches another, unless that makes a loop or too long a chain.
fn nest(outer: &Arc<Set>, inner: &Arc<Set>) -> Result<[usize; 2]> {
    let edge = [outer, inner].map(|set| Arc::as_ptr(set).addr());
    let mut edges = NESTING.lock();
    edges.push(edge);
    let chain_from = |side: usize| {
        let mut level = BTreeSet::from([edge[side]]);
        let mut len = 0;
        while !level.is_empty() && len <= MAX_CHAIN {
            let onward = edges
                .iter()
                .filter(|other| level.contains(&other[1 - side]));
            level = onward.map(|other| other[side]).collect();
            len += 1;
        }
        len
    };
    if chain_from(0) + chain_from(1) > MAX_CHAIN {
        edges.pop();
        return Err(error!(ELOOP, "the sets form a loop or nest too deeply"));
    }
    Ok(edge)
}

impl Epoll {
    pub fn add(&self, fd: i32, file: &Arc<OpenFile>, interest: Event) -> Result<()> {
        let key = key(fd, file);
        ensure!(
            ITEM_COUNT.load(Ordering::Relaxed) < MAX_ITEMS,
            ENOSPC,
            "too many watched files"
        );
        let inner = file.channel_as::<Self>();
        let edge = inner.map(|inner| nest(&self.0, &inner.0)).transpose()?;
        ITEM_COUNT.fetch_add(1, Ordering::Relaxed);
        let item = Arc::new_cyclic(|this| Item {
            this: this.clone(),
            set: Arc::downgrade(&self.0),
            key,
            file: Arc::downgrade(file),
            edge,
            interest: Mutex::new(interest.with_failures()),
            is_listed: AtomicBool::new(false),
        });
        let mut items = self.0.items.lock();
        ensure!(
            !items.contains_key(&key),
            EEXIST,
            "the descriptor is in the set"
        );
        items.insert(key, item.clone());
        file.watchers.lock().push(item.clone());
        if let Some(queue) = file.queue() {
            queue.subscribe(item.observer());
        }
        drop(items);
        item.notify();
        Ok(())
    }

    fn find(&self, fd: i32, file: &Arc<OpenFile>) -> Result<Arc<Item>> {
        self.0
            .items
            .lock()
            .get(&key(fd, file))
            .cloned()
            .ok_or(NOT_WATCHED)
    }

    pub fn modify(&self, fd: i32, file: &Arc<OpenFile>, new: Event) -> Result<()> {
        let item = self.find(fd, file)?;
        let mut interest = item.interest.lock();
        ensure!(
            (interest.events | new.events) & EPOLLEXCLUSIVE == 0,
            EINVAL,
            "an exclusive item cannot change"
        );
        *interest = new.with_failures();
        drop(interest);
        item.notify();
        Ok(())
    }

    pub fn remove(&self, fd: i32, file: &Arc<OpenFile>) -> Result<()> {
        self.find(fd, file).map(|item| item.detach(file))
    }

    /// Takes up to `most` events.
    pub fn collect(&self, task: &Task, most: usize) -> Vec<Event> {
        let mut found = Vec::new();
        self.0
            .scan(task, most, &mut Vec::new(), |interest, events| {
                found.push(Event {
                    events,
                    data: interest.data,
                });
                let stays = interest.events & (EPOLLET | EPOLLONESHOT) == 0;
                if interest.events & EPOLLONESHOT != 0 {
                    interest.events = 0;
                }
                stays
            });
        found
    }

    pub fn arrivals(&self) -> &WaitQueue {
        &self.0.queue
    }
}

impl Channel for Epoll {
    fn poll_as(&self, task: &Task) -> u32 {
        self.0.state(task, &mut Vec::new())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.arrivals())
    }
}

impl Drop for Epoll {
    fn drop(&mut self) {
        let items = mem::take(&mut *self.0.items.lock());
        self.0.ready.lock().clear();
        for item in items.into_values() {
            if let Some(file) = item.file.upgrade() {
                item.detach(&file);
            }
        }
    }
}
