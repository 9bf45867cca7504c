//! Watching files for changes that are made in the enclave.
//!
//! Lock order: the table of watches; an instance's state. Nodes are dropped with neither held.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use bellows_base::errno::Result;
use bellows_base::rt::{Mutex, heap};
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use linux_raw_sys::general::{
    IN_ALL_EVENTS, IN_ATTRIB, IN_DELETE_SELF, IN_EXCL_UNLINK, IN_IGNORED, IN_ISDIR, IN_MASK_ADD,
    IN_MASK_CREATE, IN_ONESHOT, IN_Q_OVERFLOW,
};
use linux_raw_sys::ioctl::FIONREAD;
use zerocopy::IntoBytes;

use crate::attributes::saturated;
use crate::channel::{READABLE, WOULD_BLOCK, bits_if, give_count};
use crate::inode::{Directory, Kind, NO_SUCH_CONTROL};
use crate::{Channel, Node, Vfs};
pub const MAX_QUEUED_EVENTS: usize = 16_384;
pub const MAX_WATCHES: usize = 65_536;
pub const MAX_INSTANCES: usize = 1024;
const HEADER_LEN: usize = 16;

/// The watches of all instances, by the address of their inode.
#[derive(Default)]
pub struct Watches {
    by_node: Mutex<BTreeMap<usize, Vec<Watch>>>,
    /// How many there are, so that a call on a file seldom needs the table.
    count: AtomicUsize,
    instances: AtomicUsize,
    last_cookie: AtomicU32,
}

struct Watch {
    /// Keeps the address its own.
    _node: Node,
    instance: Arc<Instance>,
    id: i32,
    mask: u32,
}

#[derive(Default)]
struct Instance {
    state: Mutex<State>,
    queue: WaitQueue,
}

#[derive(Default)]
struct State {
    /// Each is a `struct inotify_event` with its name.
    events: VecDeque<Vec<u8>>,
    /// The inode of each watch.
    watched: BTreeMap<i32, usize>,
    last_id: i32,
}

pub struct Inotify {
    watches: &'static Watches,
    instance: Arc<Instance>,
}

fn key<T: ?Sized>(node: &Arc<T>) -> usize {
    Arc::as_ptr(node).addr()
}

impl Instance {
    /// An event that equals the last one merges with it.
    fn push(&self, id: i32, mask: u32, cookie: u32, name: &[u8]) {
        let mut state = self.state.lock();
        let is_full = state.events.len() >= MAX_QUEUED_EVENTS || !heap::check_room(0);
        let (id, mask, cookie, name) = if is_full {
            (-1, IN_Q_OVERFLOW, 0, &[][..])
        } else {
            (id, mask, cookie, name)
        };
        let len = (name.len() + usize::from(!name.is_empty())).next_multiple_of(HEADER_LEN);
        let header = [id.cast_unsigned(), mask, cookie, saturated(len as u64)];
        let mut event = [header.as_bytes(), name].concat();
        event.resize(HEADER_LEN + len, 0);
        if state.events.back() != Some(&event) {
            state.events.push_back(event);
        }
    }
}

impl Watches {
    pub fn are_in_use(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    /// What ties the two halves of a rename together.
    pub fn new_cookie(&self) -> u32 {
        self.last_cookie
            .fetch_add(1, Relaxed)
            .wrapping_add(1)
            .max(1)
    }

    /// Tells those who watch a file, or its directory, of an event.
    #[inline]
    pub fn notify(&self, node: &Node, event: u32) {
        if self.are_in_use() {
            self.notify_watched(node, event);
        }
    }

    fn notify_watched(&self, node: &Node, event: u32) {
        let (place, event) = match node.clone().as_directory() {
            Ok(directory) => (directory.place().get(), event | IN_ISDIR),
            Err(_) => (
                node.last_name()
                    .and_then(|it| Some((it.directory?, it.name))),
                event,
            ),
        };
        let is_watched = |directory| self.by_node.lock().contains_key(&key(directory));
        if let Some((directory, name)) = place.as_ref().filter(|(it, _)| is_watched(it)) {
            let is_unlinked = node.status().is_ok_and(|status| status.links == 0);
            self.deliver(
                key(directory),
                event,
                0,
                name,
                bits_if(is_unlinked, IN_EXCL_UNLINK),
            );
        }
        self.deliver(key(node), event, 0, b"", 0);
    }

    /// Tells only those who watch the file itself.
    pub fn notify_self(&self, node: &Node, event: u32) {
        self.deliver(key(node), event, 0, b"", 0);
    }

    /// Tells those who watch a directory that one of its names has changed.
    pub fn notify_entry(
        &self,
        directory: &Arc<dyn Directory>,
        name: &[u8],
        event: u32,
        cookie: u32,
    ) {
        self.deliver(key(directory), event, cookie, name, 0);
    }

    /// Tells that a file has lost a name. If that was its last, its watches end.
    pub fn notify_unlinked(&self, node: &Node) {
        if self.are_in_use() {
            if node.kind() != Kind::Directory {
                self.notify_self(node, IN_ATTRIB);
            }
            if node.status().is_ok_and(|status| status.links == 0) {
                self.notify_self(node, IN_DELETE_SELF);
            }
        }
    }

    /// A watch that has a flag of `unless` hears nothing.
    fn deliver(&self, key: usize, event: u32, cookie: u32, name: &[u8], unless: u32) {
        if !self.are_in_use() {
            return;
        }
        let (by_node, mut woken) = (self.by_node.lock(), Vec::new());
        for watch in by_node.get(&key).into_iter().flatten() {
            let is_wanted = watch.mask & event & IN_ALL_EVENTS != 0 && watch.mask & unless == 0;
            if is_wanted {
                watch.instance.push(watch.id, event, cookie, name);
            }
            let ends = event == IN_DELETE_SELF || (is_wanted && watch.mask & IN_ONESHOT != 0);
            if is_wanted || ends {
                woken.push((watch.instance.clone(), ends.then_some(watch.id)));
            }
        }
        drop(by_node);
        for (instance, ended) in woken {
            match ended {
                Some(id) => _ = self.remove(&instance, id),
                None => instance.queue.notify_all(),
            }
        }
    }

    fn remove(&self, instance: &Arc<Instance>, id: i32) -> Result<()> {
        let mut by_node = self.by_node.lock();
        let key = instance
            .state
            .lock()
            .watched
            .remove(&id)
            .ok_or(error!(EINVAL, "no such watch"))?;
        let watches = by_node.entry(key).or_default();
        let gone: Vec<_> = watches
            .extract_if(.., |it| Arc::ptr_eq(&it.instance, instance))
            .collect();
        if watches.is_empty() {
            by_node.remove(&key);
        }
        self.count.fetch_sub(gone.len(), Relaxed);
        drop(by_node);
        instance.push(id, IN_IGNORED, 0, b"");
        instance.queue.notify_all();
        Ok(())
    }
}

impl Inotify {
    pub fn new(vfs: &'static Vfs) -> Result<Self> {
        let this = Self {
            watches: &vfs.watches,
            instance: Arc::default(),
        };
        ensure!(
            this.watches.instances.fetch_add(1, Relaxed) < MAX_INSTANCES,
            EMFILE,
            "too many inotify instances"
        );
        Ok(this)
    }

    pub fn add_watch(&self, node: &Node, mask: u32) -> Result<i32> {
        let mut by_node = self.watches.by_node.lock();
        let mut watches = by_node.get_mut(&key(node)).into_iter().flatten();
        if let Some(watch) = watches.find(|it| Arc::ptr_eq(&it.instance, &self.instance)) {
            ensure!(mask & IN_MASK_CREATE == 0, EEXIST, "the file is watched");
            watch.mask = mask | bits_if(mask & IN_MASK_ADD != 0, watch.mask);
            return Ok(watch.id);
        }
        let mut state = self.instance.state.lock();
        let has_room = self.watches.count.load(Relaxed) < MAX_WATCHES && state.last_id < i32::MAX;
        ensure!(has_room && heap::check_room(0), ENOSPC, "too many watches");
        state.last_id += 1;
        let id = state.last_id;
        state.watched.insert(id, key(node));
        let watch = Watch {
            _node: node.clone(),
            instance: self.instance.clone(),
            id,
            mask,
        };
        by_node.entry(key(node)).or_default().push(watch);
        self.watches.count.fetch_add(1, Relaxed);
        Ok(id)
    }

    pub fn remove_watch(&self, id: i32) -> Result<()> {
        self.watches.remove(&self.instance, id)
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        let ids: Vec<_> = self.instance.state.lock().watched.keys().copied().collect();
        ids.into_iter().for_each(|id| _ = self.remove_watch(id));
        self.watches.instances.fetch_sub(1, Relaxed);
    }
}

impl Channel for Inotify {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let (mut state, mut done) = (self.instance.state.lock(), 0);
        ensure!(
            state.events.front().ok_or(WOULD_BLOCK)?.len() <= into.len(),
            EINVAL,
            "no room for one event"
        );
        while let Some(event) = state
            .events
            .pop_front_if(|event| event.len() <= into.len() - done)
        {
            into[done..][..event.len()].copy_from_slice(&event);
            done += event.len();
        }
        Ok(done)
    }

    fn poll(&self) -> u32 {
        bits_if(!self.instance.state.lock().events.is_empty(), READABLE)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.instance.queue)
    }

    fn keeps_records(&self) -> bool {
        true
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        match request {
            FIONREAD => give_count(
                data,
                self.instance.state.lock().events.iter().map(Vec::len).sum(),
            ),
            _ => Err(NO_SUCH_CONTROL),
        }
    }
}
