//! The steps of a change of names. The volume's names are locked through all of them: first the
//! checks and copying up, then one transaction, and then the nodes are told.

use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_abi::file_call::Time;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_store::{Digest, Entry, Id, Lower, Purpose};
use linux_raw_sys::general::S_IFDIR;

use super::volume::{Transaction, update};
use super::{Body, Layer, UnionNode};
use crate::attributes;
use crate::inode::{MAX_PATH_LEN, NAME_TAKEN};
use crate::naming::{Named, check_not_removed};

/// A name in a directory of the store, which is about to change.
pub struct Slot<'a> {
    pub directory: Id,
    name: &'a [u8],
    /// What the store has for it now.
    pub old: Option<Entry>,
    vacancy: Option<Entry>,
    /// The image's file that has shown under it so far.
    showing: Option<Digest>,
}

impl Slot<'_> {
    /// Makes the name stand for a file, or for nothing. The caller counts that file's links.
    pub fn set(
        &self,
        transaction: &mut Transaction<'_>,
        new: Option<Entry>,
        now: Time,
    ) -> Result<()> {
        let is_directory = |entry: &Option<Entry>| {
            u32::from(matches!(
                entry,
                Some(Entry::File {
                    format: S_IFDIR,
                    ..
                })
            ))
        };
        update(transaction, self.directory, |it| {
            it.links = it.links + is_directory(&new) - is_directory(&self.old);
            (it.modified, it.changed) = (now, now);
        })?;
        if self.showing.is_some() {
            transaction.set_covered(self.directory, self.name, self.showing)?;
        }
        Ok(transaction.set_entry(self.directory, self.name, new.or(self.vacancy))?)
    }
}

/// A file of the store, which is about to get another name in place of its own.
pub struct Mover<'a> {
    pub id: Id,
    node: &'a UnionNode,
}

impl Mover<'_> {
    /// A directory goes on showing what it showed of the image, so nothing in it is copied.
    pub fn put(&self, transaction: &mut Transaction<'_>, to: &Slot<'_>, now: Time) -> Result<()> {
        let (id, format, origin) = (self.id, self.node.body.format(), self.node.origin());
        let first_move = update(transaction, id, |it| {
            it.changed = now;
            let is_first = format == S_IFDIR && matches!(it.lower, Lower::ByName);
            if is_first {
                it.lower = origin.map_or(Lower::Hidden, |_| Lower::Moved);
            }
            is_first
        })?;
        if let Some(path) = origin.filter(|_| first_move) {
            transaction.set_text(id, path)?;
        }
        to.set(transaction, Some(Entry::File { id, format }), now)
    }
}

impl Named for UnionNode {
    fn is_empty(&self) -> Result<bool> {
        Ok(!self.has_children()?)
    }

    fn check_can_grow(&self) -> Result<()> {
        check_not_removed(self.inode()?.attributes.links)
    }
}

impl UnionNode {
    pub(super) fn check_free(&self, name: &[u8]) -> Result<()> {
        self.child(name)?
            .map_or_else(|| self.check_can_grow(), |_| Err(NAME_TAKEN))
    }

    /// Copies the directory up. A slot is out of date once the file that it names is copied up.
    pub(super) fn slot<'a>(&self, name: &'a [u8], purpose: Purpose) -> Result<Slot<'a>> {
        let (vacancy, showing) =
            self.with_entries(|entries| (entries.vacancy(name), entries.showing(name)))?;
        Ok(Slot {
            vacancy,
            showing,
            directory: self.copy_up_locked(purpose)?,
            old: self.stored_entry(name)?,
            name,
        })
    }

    /// Whether it must be copied up with the names unlocked.
    pub(super) fn is_lower_file(&self) -> bool {
        matches!(self.body, Body::File(_)) && self.id().is_none()
    }

    pub(super) fn mover(&self) -> Result<Mover<'_>> {
        let fits = self.origin().is_none_or(|path| path.len() <= MAX_PATH_LEN);
        ensure!(
            fits,
            EXDEV,
            "the directory is too deep in the image to move"
        );
        let id = self.copy_up_locked(Purpose::Grow)?;
        Ok(Mover { id, node: self })
    }

    /// Takes a name from a stored file, and returns whether that was its last. A lower file has one.
    pub(super) fn lose_name(&self, transaction: &mut Transaction<'_>, now: Time) -> Result<bool> {
        self.id().map_or(Ok(true), |id| {
            update(transaction, id, |it| {
                attributes::lose_name(it, now);
                it.links == 0
            })
        })
    }

    pub(super) fn note_orphaned(&self, now: Time) {
        self.is_orphan.store(true, Ordering::Relaxed);
        if let Layer::Lower(attributes) = &mut *self.layer.lock() {
            attributes::lose_name(attributes, now);
        }
        if let Some(id) = self.id() {
            self.volume.stop_keeping(id);
        }
    }

    /// Notes what the store now has for `name`.
    pub(super) fn note_entry(&self, name: &[u8], child: Option<&Arc<Self>>) {
        if let Some(child) = child {
            child.place.set(self.this(), name);
        }
        if let Body::Directory { entries, .. } = &self.body {
            entries.lock().yield_name(name, child);
        }
    }
}
