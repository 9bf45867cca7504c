//! A set of watched files, with a list of those that may be ready.
//!
//! A notification only puts an item on the list; a scan asks its file what is true. An item does
//! not keep its file open, and the file detaches it at the last close.
//!
//! Lock order: a set's `items`; those of the sets that it watches; a channel's own locks, a file's
//! watchers or the registry's `nesting`; a set's `ready`. Notifications take only the last.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::wait::{Observer, WaitQueue};
use bellows_base::{ensure, error};
use linux_raw_sys::general::{EPOLLERR, EPOLLET, EPOLLEXCLUSIVE, EPOLLHUP, EPOLLONESHOT};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::channel::{Channel, READABLE, bits_if};
use crate::open_file::OpenFile;
use crate::{Caller, Vfs};

/// The most sets in a chain of sets that watch each other, as on Linux.
const MAX_CHAIN: usize = 5;
/// The most items in all sets.
const MAX_ITEMS: usize = 1 << 18;
const NOT_WATCHED: Error = error!(ENOENT, "the descriptor is not in the set");

/// What all sets share.
#[derive(Default)]
pub struct Registry {
    items: AtomicUsize,
    /// For each item that watches a set: the addresses of the outer and the inner set.
    nesting: Mutex<Vec<[usize; 2]>>,
}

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

pub struct Epoll(Arc<Set>);

struct Set {
    registry: &'static Registry,
    items: Mutex<BTreeMap<Key, Arc<Item>>>,
    ready: Mutex<VecDeque<Arc<Item>>>,
    queue: WaitQueue,
}

pub struct Item {
    registry: &'static Registry,
    this: Weak<Self>,
    set: Weak<Set>,
    key: Key,
    file: Weak<OpenFile>,
    channel: Weak<dyn Channel>,
    is_exclusive: bool,
    /// What it was added with. An exclusive item never changes.
    first_events: u32,
    /// Its entry in the registry's `nesting`.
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

    fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    fn offer(&self) -> bool {
        let has_waiter = self
            .set
            .upgrade()
            .is_some_and(|set| set.queue.is_observed());
        self.notify();
        // Every waiter must hear of an end, and this one takes only the events that it wants.
        let state = self.channel.upgrade().map_or(0, |channel| channel.poll());
        has_waiter && state & (EPOLLHUP | EPOLLERR) == 0 && state & self.first_events != 0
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
        self.registry.items.fetch_sub(1, Ordering::Relaxed);
        if let Some(edge) = self.edge {
            let mut edges = self.registry.nesting.lock();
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
        caller: &dyn Caller,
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
                Some(inner) => inner.0.state(caller, held),
                None => file.poll(caller),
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

    fn state(&self, caller: &dyn Caller, held: &mut Vec<Arc<OpenFile>>) -> u32 {
        bits_if(self.scan(caller, 1, held, |_, _| true) > 0, READABLE)
    }
}

fn key(fd: i32, file: &Arc<OpenFile>) -> Key {
    (fd, Arc::as_ptr(file).addr())
}

/// Records that one set watches another, unless that makes a loop or too long a chain.
fn nest(outer: &Arc<Set>, inner: &Arc<Set>) -> Result<[usize; 2]> {
    let edge = [outer, inner].map(|set| Arc::as_ptr(set).addr());
    let mut edges = outer.registry.nesting.lock();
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
    pub fn new(vfs: &'static Vfs) -> Self {
        Self(Arc::new(Set {
            registry: &vfs.epolls,
            items: Mutex::default(),
            ready: Mutex::default(),
            // A host descriptor can be added while a thread waits, so every waiter may have to poll.
            queue: WaitQueue::for_host(),
        }))
    }

    pub fn add(&self, fd: i32, file: &Arc<OpenFile>, interest: Event) -> Result<()> {
        let key = key(fd, file);
        ensure!(
            self.0.registry.items.load(Ordering::Relaxed) < MAX_ITEMS,
            ENOSPC,
            "too many watched files"
        );
        let inner = file.channel_as::<Self>();
        let edge = inner.map(|inner| nest(&self.0, &inner.0)).transpose()?;
        self.0.registry.items.fetch_add(1, Ordering::Relaxed);
        let item = Arc::new_cyclic(|this| Item {
            registry: self.0.registry,
            this: this.clone(),
            set: Arc::downgrade(&self.0),
            key,
            file: Arc::downgrade(file),
            channel: file.channel().map_or(Weak::<Self>::new(), Arc::downgrade),
            is_exclusive: interest.events & EPOLLEXCLUSIVE != 0,
            first_events: interest.events,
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
    pub fn collect(&self, caller: &dyn Caller, most: usize) -> Vec<Event> {
        let mut found = Vec::new();
        self.0
            .scan(caller, most, &mut Vec::new(), |interest, events| {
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
    fn poll_as(&self, caller: &dyn Caller) -> u32 {
        self.0.state(caller, &mut Vec::new())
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
