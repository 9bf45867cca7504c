//! The copy-on-write B-tree.
//!
//! A change first makes the path to its leaf dirty, which can fail but alters nothing that a
//! reader sees. What follows cannot fail. Dirty pages get their blocks when they are written out.

mod flush;
mod insert;
mod remove;

use core::ops::{ControlFlow, Range};

use crate::cache::Slot;
use crate::cipher::Pointer;
use crate::node::Node;
use crate::pager::{Link, Pager};
use crate::records::ItemKey;
use crate::{Error, Host, Page, Result};

/// Every split leaves seven items or more, so no store is nearly this deep.
pub const MAX_HEIGHT: usize = 12;

pub struct Tree<H> {
    pub pager: Pager<H>,
    root: Option<Link>,
    /// Whether anything was changed since this was last cleared.
    pub is_changed: bool,
}

/// An item of a dirty node.
#[derive(Clone, Copy)]
struct Step {
    slot: Slot,
    index: usize,
}

type Path = heapless::Vec<Step, MAX_HEIGHT>;

/// Where a key is or would be, ready for one change. No other call on the tree may come between.
pub struct Cursor {
    above: Path,
    leaf: Step,
    is_present: bool,
}

impl<H: Host> Tree<H> {
    pub fn new(pager: Pager<H>, root: Pointer) -> Self {
        Self {
            pager,
            root: (!root.is_none()).then_some(Link::Stored(root)),
            is_changed: false,
        }
    }

    fn node(&self, slot: Slot) -> Node<&Page> {
        Node(self.pager.cache.page(slot))
    }

    fn node_mut(&mut self, slot: Slot) -> Node<&mut Page> {
        Node(self.pager.cache.page_mut(slot))
    }

    fn link_at(&self, step: Step) -> Link {
        Link::decode(self.node(step.slot).value(step.index))
    }

    fn set_link(&mut self, step: Step, link: Link) {
        self.node_mut(step.slot)
            .value_mut(step.index)
            .copy_from_slice(&link.encode());
    }

    /// The leaf in which `key` belongs. `bounded` hears of each key at which a later subtree
    /// starts, the least of them last.
    fn leaf_for(&mut self, key: &[u8], mut bounded: impl FnMut(&[u8])) -> Result<Option<Slot>> {
        let Some(mut link) = self.root else {
            return Ok(None);
        };
        loop {
            let slot = self.pager.load(link)?;
            let node = self.node(slot);
            if node.level() == 0 {
                return Ok(Some(slot));
            }
            let index = node.child_for(key);
            if index + 1 < node.count() {
                bounded(node.key(index + 1));
            }
            link = Link::decode(node.value(index));
        }
    }

    pub fn get<T>(&mut self, key: &[u8], decode: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let leaf = self.leaf_for(key, |_| {})?.map(|slot| self.node(slot));
        leaf.iter().for_each(Node::prefetch);
        Ok(leaf.and_then(|leaf| Some(decode(leaf.value(leaf.search(key).ok()?)))))
    }

    /// Shows `visit` the items in order. It reads no leaf that lies outside `keys`.
    pub fn scan<T>(
        &mut self,
        keys: &Range<ItemKey>,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let mut from = keys.start.clone();
        while from < keys.end {
            let mut next = None;
            let bounded = |key: &[u8]| next = (*key < *keys.end).then(|| ItemKey::from(key));
            let Some(slot) = self.leaf_for(&from, bounded)? else {
                break;
            };
            let leaf = self.node(slot);
            let items = leaf.rank(&from)..leaf.count();
            for index in items.take_while(|&index| *leaf.key(index) < *keys.end) {
                if let ControlFlow::Break(found) = visit(leaf.key(index), leaf.value(index)) {
                    return Ok(Some(found));
                }
            }
            let Some(next) = next else { break };
            from = next;
        }
        Ok(None)
    }

    /// Sees to it that `count` more pages can be made dirty.
    pub fn make_room(&mut self, count: usize) -> Result<()> {
        let Pager { cache, host, .. } = &mut self.pager;
        while cache.spare() < count && cache.grow(&**host) {}
        if cache.spare() < count {
            self.flush()?;
        }
        if self.pager.cache.spare() < count {
            return Err(Error::NoMemory);
        }
        Ok(())
    }

    /// Prepares to change the item at `key`, with room for one more dirty page of the caller's.
    pub fn seek(&mut self, key: &[u8]) -> Result<Cursor> {
        let root = self.root.map(|root| self.pager.load(root)).transpose()?;
        let height = root.map_or(0, |slot| self.node(slot).level()) + 1;
        // The path, a split of each node on it, a new root, the caller's page and one for reads.
        self.make_room(2 * height + 3)?;
        let mut slot = match self.root {
            Some(root) => self.pager.touch(root)?,
            None => self.new_node(0),
        };
        self.root = Some(Link::Dirty(slot));
        self.is_changed = true;
        let mut above = Path::new();
        while self.node(slot).level() > 0 {
            let index = self.node(slot).child_for(key);
            let step = Step { slot, index };
            slot = self.pager.touch(self.link_at(step))?;
            self.set_link(step, Link::Dirty(slot));
            above.extend([step]);
        }
        let found = self.node(slot).search(key);
        let (Ok(index) | Err(index)) = found;
        Ok(Cursor {
            above,
            leaf: Step { slot, index },
            is_present: found.is_ok(),
        })
    }

    /// The value at the cursor, which must be a link if there is one.
    pub fn link(&self, cursor: &Cursor) -> Option<Link> {
        cursor.is_present.then(|| self.link_at(cursor.leaf))
    }

    /// A dirty page with any content, out of the room that [`Self::seek`] made.
    pub fn new_page(&mut self) -> Slot {
        let Pager { cache, host, .. } = &mut self.pager;
        cache.take(&**host).expect("room was made")
    }

    fn new_node(&mut self, level: usize) -> Slot {
        let slot = self.new_page();
        self.node_mut(slot).clear(level);
        slot
    }

    /// Empties the first key of a node above the leaves.
    fn blank_first_key(&mut self, slot: Slot) {
        let link = self.link_at(Step { slot, index: 0 });
        let mut node = self.node_mut(slot);
        node.remove(0..1);
        node.insert(0, &[], &link.encode());
    }
}
