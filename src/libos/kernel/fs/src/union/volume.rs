//! What the files of one mount share: the store, and the tables of those that are in use.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bellows_abi::image::Blob;
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::rt::{Mutex, RwLock};
use bellows_mm::FilePages;
use bellows_store::{Entry, Id, Inode as Stored, Purpose};

use super::file::UnionFile;
use super::writeback::{StoreRef, Use};
use super::{FIRST_STORED_NUMBER, UnionNode};
use crate::Vfs;
use crate::attributes::Attributes;
use crate::inode::MAX_FILE_SIZE;
use crate::store::{HostFile, Store};

pub type Transaction<'a> = bellows_store::Transaction<'a, HostFile>;

const NO_INODE: Error = error!(EIO, "a name in the store stands for no file");

pub struct Volume {
    pub vfs: &'static Vfs,
    pub device: u64,
    /// Where it is mounted, for messages.
    pub target: String,
    pub is_temporary: bool,
    /// The root directory of the image beneath.
    pub image: Option<Blob>,
    /// To be read and changed through a [`StoreRef`].
    pub store: Store,
    /// Written through every change of a name or a layer. Read while a name in the store becomes a
    /// node, so that the file cannot be deleted in between.
    pub names: RwLock<()>,
    pub nodes: Mutex<Nodes>,
    /// The regular files that are open or mapped, by the address of their node.
    pub open: Mutex<BTreeMap<u64, Weak<UnionFile>>>,
}

/// The nodes of upper files. None may be dropped while this is locked.
#[derive(Default)]
pub struct Nodes {
    live: BTreeMap<Id, Weak<UnionNode>>,
    /// Those that stay until they lose their last name.
    kept: BTreeMap<Id, Arc<UnionNode>>,
}

impl Nodes {
    pub fn number_of(&self, id: Id) -> u64 {
        let kept = self.kept.get(&id);
        kept.map_or(FIRST_STORED_NUMBER + id, |node| node.number)
    }
}

impl Volume {
    pub fn reading(&self) -> StoreRef<'_> {
        StoreRef::new(self, Use::Read)
    }

    pub fn changing(&self) -> StoreRef<'_> {
        StoreRef::new(self, Use::Change)
    }

    pub fn inode(&self, id: Id) -> Result<Stored> {
        self.reading().inode(id)?.ok_or(NO_INODE)
    }

    /// A link's target, or a moved directory's origin.
    pub fn text(&self, id: Id, inode: &Stored) -> Result<Vec<u8>> {
        let mut text = zeroed(at_most(inode.size, bellows_store::BLOCK_LEN))?;
        self.reading().read(id, 0, &mut text)?;
        Ok(text)
    }

    /// Whether the store has a name in a directory, other than a whiteout.
    pub fn has_files_in(&self, directory: Id) -> Result<bool> {
        let mut has_any = false;
        self.reading().entries(directory, |_, entry| match entry {
            Entry::Whiteout => ControlFlow::Continue(()),
            Entry::File { .. } => {
                has_any = true;
                ControlFlow::Break(())
            }
        })?;
        Ok(has_any)
    }

    /// Makes `changes` as one. A failure half-way stops the store, so the inodes that they update
    /// are read first.
    pub fn transact<T>(
        &self,
        purpose: Purpose,
        updated: impl IntoIterator<Item = Id>,
        changes: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let store = self.changing();
        let mut transaction = store.begin(purpose)?;
        for id in updated {
            transaction.inode(id)?.ok_or(NO_INODE)?;
        }
        let value = changes(&mut transaction)?;
        transaction.finish();
        Ok(value)
    }

    /// Makes a file with `attributes`, which give it no links.
    pub fn add_orphan(&self, attributes: &Attributes) -> Result<Id> {
        self.transact(Purpose::Grow, None, |transaction| {
            let id = transaction.new_id();
            transaction.put(id, attributes)?;
            Ok(id)
        })
    }

    /// Frees a file that has no name. If that fails, the store does it in the next run.
    pub fn delete(&self, id: Id) {
        if let Err(error) = self.changing().delete(id) {
            let reason = Error::from(error).reason;
            log::warn!(
                "a removed file in {} keeps its space: {reason}",
                self.target
            );
        }
    }

    pub fn find(&self, id: Id) -> Option<Arc<UnionNode>> {
        self.nodes.lock().live.get(&id)?.upgrade()
    }

    /// Makes `node` the one for `id` and returns it, or returns the one that was there first.
    pub fn register(&self, id: Id, node: &Arc<UnionNode>) -> Arc<UnionNode> {
        let mut nodes = self.nodes.lock();
        if let Some(first) = nodes.live.get(&id).and_then(Weak::upgrade) {
            return first;
        }
        nodes.live.insert(id, Arc::downgrade(node));
        if node.body.is_kept() {
            nodes.kept.insert(id, node.clone());
        }
        node.clone()
    }

    pub fn keep(&self, id: Id, node: &Arc<UnionNode>) {
        self.nodes.lock().kept.insert(id, node.clone());
    }

    pub fn stop_keeping(&self, id: Id) {
        let node = self.nodes.lock().kept.remove(&id);
        drop(node);
    }

    /// Notes that a node of `id` is gone. Another may have taken its place already.
    pub fn forget(&self, id: Id) {
        forget(&mut self.nodes.lock().live, id);
    }

    /// Does nothing if nothing has changed.
    pub fn commit(&self) -> Result<()> {
        Ok(self.store.commit()?)
    }

    /// Commits, with what programs have stored through shared mappings.
    pub fn sync(&self) -> Result<()> {
        let open: Vec<_> = self.open.lock().values().cloned().collect();
        let written_back = (open.iter().filter_map(Weak::upgrade))
            .map(|file| FilePages::of(&*file).write_back(0..MAX_FILE_SIZE))
            .fold(Ok(()), Result::and);
        self.commit().and(written_back)
    }
}

/// Removes `key` from `table`, if what it stands for is gone.
pub fn forget<T>(table: &mut BTreeMap<u64, Weak<T>>, key: u64) {
    if table.get(&key).is_some_and(|it| it.strong_count() == 0) {
        table.remove(&key);
    }
}

/// Changes the attributes of a stored file, and returns what `action` does.
pub fn update<T>(
    transaction: &mut Transaction<'_>,
    id: Id,
    action: impl FnOnce(&mut Attributes) -> T,
) -> Result<T> {
    let mut attributes = transaction.inode(id)?.ok_or(NO_INODE)?.attributes;
    let value = action(&mut attributes);
    transaction.put(id, &attributes)?;
    Ok(value)
}
