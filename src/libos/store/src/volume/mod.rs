//! All that a store's lock guards: its inodes and names, and the way to the next commit.

mod rekey;
mod saving;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use zerocopy::{FromZeros, IntoBytes};

use self::saving::Saved;
use crate::cache::Cache;
use crate::checkpoint::Checkpoint;
use crate::cipher::{Cipher, Key, Seal};
use crate::head::{Found, Head, Label};
use crate::pager::Pager;
use crate::reading::Streams;
use crate::records::{Digest, Entry, Id, Inode, ItemKey, Origin, number_in};
use crate::recovery::recover;
use crate::space::Space;
use crate::tree::Tree;
use crate::{BLOCK_LEN, Error, Event, Host, Result};

/// The pages that one change is expected to make dirty, at most.
const CHANGE_PAGES: usize = 32;

/// The settings of a store, which may differ from run to run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most bytes of decrypted blocks to keep.
    pub cache_size: usize,
    /// The most bytes that the file may grow to.
    pub disk_size: Option<u64>,
}

/// What a change is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It may take space, and must leave some.
    Grow,
    /// It gives space back, and so may use what the others left.
    Free,
}

impl Purpose {
    /// The free blocks that a change needs for the tree.
    fn margin(self) -> u64 {
        match self {
            Self::Grow => 64,
            Self::Free => 24,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The host has no file.
    Absent,
    /// Nothing has been written in this run. One copy of the head may be stale.
    Reading {
        stale: Option<u32>,
        has_broken_checkpoint: bool,
    },
    Writing,
    Stopped,
}

pub struct Volume<H> {
    pub tree: Tree<H>,
    pub streams: Streams,
    pub next_id: Id,
    pub saved: Saved,
    pub label: Label,
    phase: Phase,
}

impl<H: Host> Volume<H> {
    /// An empty volume, whose host has no file so far.
    pub fn absent(host: Arc<H>, label: &Label, key: &Key, options: Options) -> Self {
        let found = Found {
            head: Head::empty(),
            seal: Seal::new_zeroed(),
            label: *label,
            cipher: Cipher::new(&*host, key),
            stale: None,
        };
        Self::new(host, found, options, Phase::Absent)
    }

    /// The volume as of a commit, or of its checkpoint if that is whole.
    pub fn open(host: Arc<H>, found: Found, options: Options) -> Result<Self> {
        let recovered = recover(&*host, &found, options.disk_size);
        let phase = Phase::Reading {
            stale: found.stale,
            has_broken_checkpoint: matches!(recovered, Err(Error::Damaged)),
        };
        let mut volume = Self::new(host, found, options, phase);
        match recovered {
            Ok(None) => {}
            Ok(Some((checkpoint, space))) => {
                volume.tree = Tree::new(volume.tree.pager, checkpoint.root);
                volume.tree.pager.space = space;
                volume.tree.is_changed = true;
                (volume.next_id, volume.saved.root) = (checkpoint.next_id, checkpoint.root);
            }
            Err(Error::Damaged) => volume.tree.pager.host.tell(Event::BrokenCheckpoint),
            // It may be whole, and readable later.
            Err(error) => return Err(error),
        }
        Ok(volume)
    }

    fn new(host: Arc<H>, found: Found, options: Options, phase: Phase) -> Self {
        let head = found.head;
        let saved = Saved {
            generation: head.generation,
            durable: head.generation,
            commit: found.seal,
            under_way: None,
            next_root: None,
            root: head.root,
            checkpoint_block: head.checkpoint_block(),
        };
        let space = Space::new(head.map, options.disk_size);
        let pager = Pager::new(host, found.cipher, space, Cache::new(options.cache_size));
        Self {
            tree: Tree::new(pager, head.root),
            streams: Streams::default(),
            next_id: head.next_id,
            saved,
            label: found.label,
            phase,
        }
    }

    pub fn inode(&mut self, id: Id) -> Result<Option<Inode>> {
        self.tree.get(&ItemKey::inode(id), Inode::decode)
    }

    pub fn existing(&mut self, id: Id) -> Result<Inode> {
        self.inode(id)?.ok_or(Error::Missing)
    }

    pub fn put_inode(&mut self, id: Id, inode: &Inode) -> Result<()> {
        self.tree.put(&ItemKey::inode(id), inode.as_bytes())
    }

    pub fn entry(&mut self, directory: Id, name: &[u8]) -> Result<Option<Entry>> {
        self.tree
            .get(&ItemKey::name(directory, name)?, Entry::decode)
    }

    pub fn origin(&mut self, id: Id) -> Result<Option<Origin>> {
        self.joined(&ItemKey::origin_pieces(id)).map(Origin::decode)
    }

    /// The values of some items, one after another.
    pub fn joined(&mut self, keys: &core::ops::Range<ItemKey>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let gather = |_: &[u8], piece: &[u8]| match bytes.try_reserve(piece.len()) {
            Ok(()) => {
                bytes.extend_from_slice(piece);
                ControlFlow::Continue(())
            }
            Err(_) => ControlFlow::Break(Error::NoMemory),
        };
        let failure = self.tree.scan(keys, gather)?;
        failure.map_or(Ok(bytes), Err)
    }

    pub fn covered(&mut self, directory: Id, name: &[u8]) -> Result<Option<Digest>> {
        let decode = |value: &[u8]| value.try_into().expect("the value is a digest");
        self.tree.get(&ItemKey::covered(directory, name)?, decode)
    }

    /// Removes an orphan. After a failure it is still listed, and a later run tries again.
    pub fn erase(&mut self, id: Id) -> Result<()> {
        self.tree.remove(&ItemKey::all_of(id))?;
        self.tree.remove(&ItemKey::orphan(id).only())
    }

    /// Sees to it that a change which adds `blocks` has all the space and memory that it needs.
    pub fn prepare_change(&mut self, purpose: Purpose, blocks: u64) -> Result<()> {
        if self.phase != Phase::Writing {
            self.start_writing()?;
        }
        if self.tree.pager.cache.is_too_dirty() {
            self.tree.flush()?;
        }
        self.tree.make_room(CHANGE_PAGES)?;
        let pager = &mut self.tree.pager;
        let needed = pager.cache.dirty() as u64 + purpose.margin() + blocks;
        pager.space.ensure(&*pager.host, needed)
    }

    fn start_writing(&mut self) -> Result<()> {
        let pager = &mut self.tree.pager;
        let host = &*pager.host.clone();
        pager.make_staging()?;
        match self.phase {
            Phase::Stopped => return Err(Error::Stopped),
            Phase::Absent => {
                let (head, seal) = Head::empty().seal(&self.label, &mut pager.cipher);
                host.create([head, head].as_bytes())?;
                self.saved.commit = seal;
            }
            Phase::Reading {
                stale,
                has_broken_checkpoint,
            } => {
                // A file that cannot be written must fail the change, not the commit.
                host.reserve(0)?;
                if let Some(stale) = stale {
                    // The good copy may not be durable yet, and must be before any block is reused.
                    host.sync()?;
                    let mut head = [0; BLOCK_LEN];
                    host.read(stale ^ 1, &mut head)?;
                    host.write(stale, &head)?;
                }
                let block = self.saved.checkpoint_block;
                if let Some(block) = block.filter(|_| has_broken_checkpoint) {
                    Checkpoint::erase(host, block)?;
                }
            }
            Phase::Writing => {}
        }
        pager.space.load(host, &pager.cipher)?;
        if self.saved.checkpoint_block.is_none() {
            self.migrate()?;
        }
        self.phase = Phase::Writing;
        // Their space is all that is at stake, and the next run tries again.
        _ = self.erase_orphans();
        Ok(())
    }

    /// Removes the files that an earlier run had open, without a name, when it ended.
    fn erase_orphans(&mut self) -> Result<()> {
        let mut keys = ItemKey::orphan(0)..ItemKey::orphan(Id::MAX);
        let first = |key: &[u8], _: &[u8]| ControlFlow::Break(number_in(key));
        while let Some(id) = self.tree.scan(&keys, first)? {
            self.prepare_change(Purpose::Free, 0)?;
            _ = self.erase(id);
            keys.start = ItemKey::orphan(id + 1);
        }
        Ok(())
    }

    /// Runs the part of a change that must not be left half done. If it fails, nothing more is
    /// committed.
    pub fn complete(&mut self, rest: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        rest(self).inspect_err(|_| self.stop())
    }

    pub fn stop(&mut self) {
        if core::mem::replace(&mut self.phase, Phase::Stopped) != Phase::Stopped {
            self.tree.pager.host.tell(Event::Stopped);
        }
    }
}
