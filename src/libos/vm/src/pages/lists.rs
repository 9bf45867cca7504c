//! Lists of the chunks that hold pages of some kind, so that nothing ever scans for work.

use super::set::CHUNK_SIZE;
use crate::sync::{Mutex, SHARDS, acquisitions};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;
use intrusive_collections::Bound;

use bellows_abi::page::Perms;
use intrusive_collections::{KeyAdapter, RBTree, RBTreeAtomicLink, intrusive_adapter};

use super::{Chunk, PageSet, State, Table};

/// A kind of page that someone looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// To be accepted in the background; first come, first served.
    Arriving,
    /// To be zeroed in the background; first come, first served.
    Dirty,
    /// Held for no mapping; by the time of the latest addition.
    Unused,
    /// Mapped, but not known to be used; by the time of the latest addition.
    Speculative,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Arriving, Self::Dirty, Self::Unused, Self::Speculative];

    /// The pages for which a chunk is on this list.
    pub fn pages(self, table: &Table) -> PageSet {
        match self {
            Self::Arriving => table.with_any(&[State::Requested, State::Promised]),
            Self::Dirty => table.with(State::Dirty) & table.allowing(Perms::WRITE),
            Self::Unused => table.unused(),
            Self::Speculative => table.speculative(),
        }
    }

    /// Whether more pages move a chunk to the end.
    pub fn is_by_recency(self) -> bool {
        matches!(self, Self::Unused | Self::Speculative)
    }
}

pub struct Entry {
    link: RBTreeAtomicLink,
    base: usize,
    since_ns: AtomicU64,
}

impl Entry {
    pub(super) fn new(base: usize) -> Self {
        Self {
            link: RBTreeAtomicLink::new(),
            base,
            since_ns: AtomicU64::new(0),
        }
    }

    fn key(&self) -> (u64, usize) {
        (self.since_ns.load(Ordering::Relaxed), self.base)
    }
}

intrusive_adapter!(ByAge = &'static Entry: Entry { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByAge {
    type Key = (u64, usize);

    fn get_key(&self, entry: &Entry) -> Self::Key {
        entry.key()
    }
}

/// When a chunk was put on a list, and its address.
type Key = (u64, usize);

/// Which way to go through a list.
#[derive(Clone, Copy)]
enum Order {
    OldestFirst,
    NewestFirst,
}

/// The key at one end of a list, for a look without the lock. Its halves may be of two chunks.
struct End {
    since_ns: AtomicU64,
    /// `usize::MAX` if the list is empty.
    base: AtomicUsize,
}

impl End {
    const fn new() -> Self {
        Self {
            since_ns: AtomicU64::new(0),
            base: AtomicUsize::new(usize::MAX),
        }
    }

    fn get(&self) -> Option<Key> {
        let base = self.base.load(Ordering::Relaxed);
        (base != usize::MAX).then(|| (self.since_ns.load(Ordering::Relaxed), base))
    }

    fn set(&self, entry: Option<&Entry>) {
        let (since_ns, base) = entry.map_or((0, usize::MAX), Entry::key);
        self.since_ns.store(since_ns, Ordering::Relaxed);
        self.base.store(base, Ordering::Relaxed);
    }
}

/// The lists of every so many chunks.
struct Shard {
    trees: Mutex<[RBTree<ByAge>; List::ALL.len()]>,
    /// By list, and then by [`Order`].
    ends: [[End; 2]; List::ALL.len()],
}

impl Shard {
    fn edit(&self, list: List, change: impl FnOnce(&mut RBTree<ByAge>)) {
        let tree = &mut self.trees.lock()[list as usize];
        change(tree);
        let [oldest, newest] = &self.ends[list as usize];
        oldest.set(tree.front().get());
        newest.set(tree.back().get());
    }

    fn first_past(&self, list: List, order: Order, bound: Bound<&Key>) -> Option<Key> {
        let tree = &self.trees.lock()[list as usize];
        let cursor = match order {
            Order::OldestFirst => tree.lower_bound(bound),
            Order::NewestFirst => tree.upper_bound(bound),
        };
        cursor.get().map(Entry::key)
    }
}

/// Every [`List`], each ordered by time and then by address. Neighbouring chunks are in different
/// shards, so threads that work on different chunks seldom take the same lock.
pub struct Lists([Shard; SHARDS]);

/// The address of a chunk on a list, and when it was put there.
pub type Listed = (usize, Duration);

fn listed((since_ns, base): Key) -> Listed {
    (base, Duration::from_nanos(since_ns))
}

fn shard_of(base: usize) -> usize {
    base / CHUNK_SIZE % SHARDS
}

impl Lists {
    pub const fn new() -> Self {
        Self(
            [const {
                Shard {
                    trees: Mutex::new([const { RBTree::new(ByAge::NEW) }; _]),
                    ends: [const { [End::new(), End::new()] }; _],
                }
            }; _],
        )
    }

    /// Puts `chunk` at the end of `list`, wherever it was.
    pub fn push(&self, list: List, chunk: &'static Chunk, now: Duration) {
        let entry = &chunk.entries[list as usize];
        self.0[shard_of(chunk.base)].edit(list, |tree| {
            tree.find_mut(&entry.key()).remove();
            let now = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX);
            entry.since_ns.store(now, Ordering::Relaxed);
            tree.insert(entry);
        });
    }

    pub fn remove(&self, list: List, chunk: &Chunk) {
        let key = chunk.entries[list as usize].key();
        self.0[shard_of(chunk.base)].edit(list, |tree| _ = tree.find_mut(&key).remove());
    }

    fn ends(&self, list: List, order: Order) -> [Option<Key>; SHARDS] {
        self.0
            .each_ref()
            .map(|shard| shard.ends[list as usize][order as usize].get())
    }

    /// The oldest chunk of `list`, with no lock. With a `rank`, it is the oldest of the shard that
    /// comes so many places later, if there is one, so that several threads can each have a chunk.
    pub fn oldest(&self, list: List, rank: usize) -> Option<Listed> {
        let mut ends = self.ends(list, Order::OldestFirst);
        for _ in 0..rank {
            let (_, base) = ends.iter().flatten().min()?;
            ends[shard_of(*base)] = None;
        }
        ends.into_iter().flatten().min().map(listed)
    }

    /// The chunks of `list`, newest first. The first of each shard takes no lock.
    pub fn newest_first(&self, list: List) -> impl Iterator<Item = Listed> {
        self.merge(
            list,
            Order::NewestFirst,
            self.ends(list, Order::NewestFirst),
        )
    }

    /// The chunks of `list`, oldest first. None that stays on it meanwhile is left out.
    pub fn oldest_first(&self, list: List) -> impl Iterator<Item = Listed> {
        let first = |shard: &Shard| shard.first_past(list, Order::OldestFirst, Bound::Unbounded);
        self.merge(list, Order::OldestFirst, self.0.each_ref().map(first))
    }

    fn merge(
        &self,
        list: List,
        order: Order,
        mut heads: [Option<Key>; SHARDS],
    ) -> impl Iterator<Item = Listed> {
        let mut last: Option<Key> = None;
        core::iter::from_fn(move || {
            if let Some(key) = last {
                let at = shard_of(key.1);
                heads[at] = self.0[at].first_past(list, order, Bound::Excluded(&key));
            }
            let keys = heads.iter().flatten().copied();
            last = match order {
                Order::OldestFirst => keys.min(),
                Order::NewestFirst => keys.max(),
            };
            last.map(listed)
        })
    }

    pub fn acquisitions(&self) -> u64 {
        self.0.iter().map(|shard| acquisitions(&shard.trees)).sum()
    }
}
