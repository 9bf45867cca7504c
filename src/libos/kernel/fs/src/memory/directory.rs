//! Directories in memory.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::mem;

use bellows_abi::file_call::{NewKind, Removal, RenameMode};
use bellows_base::errno::Result;

use super::{Body, MemoryNode};
use crate::attributes;
use crate::attributes::{FileOwner, now};
use crate::inode::{
    Device, Directory, NAME_TAKEN, NO_SUCH_FILE, NOT_A_DIRECTORY, New, Node, OTHER_MOUNT, Place,
    Special, downcast, same,
};
use crate::listing::Listing;
use crate::naming::{Named, check_linkable, check_not_removed, check_removable, check_rename};
use crate::pipe::Fifo;

pub type Entries = BTreeMap<Vec<u8>, Arc<MemoryNode>>;

impl MemoryNode {
    pub fn add_device(
        &self,
        name: &str,
        mode: u32,
        owner: FileOwner,
        device: Box<dyn Device>,
    ) -> Result<Node> {
        self.add(name.as_bytes(), mode, owner, Body::Device(device))
    }

    /// Removes all names in and below a directory, which would otherwise keep each other for ever.
    pub fn clear(self: Arc<Self>) {
        let mut rest = vec![self];
        while let Some(node) = rest.pop() {
            rest.extend(
                node.with_entries(mem::take)
                    .unwrap_or_default()
                    .into_values(),
            );
        }
    }

    pub fn add_directory(&self, name: &str, mode: u32) -> Result<Arc<Self>> {
        downcast(self.add(name.as_bytes(), mode, FileOwner::ROOT, Body::directory())?)
    }

    pub fn add_symlink(&self, name: &str, target: &str) -> Result<()> {
        self.add(
            name.as_bytes(),
            0o777,
            FileOwner::ROOT,
            Body::Symlink(target.into()),
        )
        .map(drop)
    }

    fn with_entries<T>(&self, action: impl FnOnce(&mut Entries) -> T) -> Result<T> {
        let Body::Directory { entries, .. } = &self.body else {
            return Err(NOT_A_DIRECTORY);
        };
        Ok(action(&mut entries.lock()))
    }

    /// Becomes the parent of `child`.
    fn adopt(&self, name: &[u8], child: &Self) {
        if let Body::Directory { place, .. } = &child.body
            && let Some(this) = self.this.upgrade()
        {
            place.set(this, name);
            self.record.lock().attributes.links += 1;
        } else {
            let mut record = child.record.lock();
            (record.parent, record.name) = (self.this.clone(), name.to_vec());
        }
    }

    fn child(&self, name: &[u8]) -> Result<Option<Arc<Self>>> {
        self.with_entries(|names| names.get(name).cloned())
    }

    /// Makes `name` stand for `child`, or for nothing. The caller counts the children's links.
    fn set_entry(&self, name: &[u8], child: Option<&Arc<Self>>) -> Result<()> {
        let old = self.with_entries(|names| match child {
            Some(child) => self.volume.lifetime.charge(|| {
                // Lookups take no `names` lock, and must not find a directory without its parent.
                self.adopt(name, child);
                names.insert(name.to_vec(), child.clone())
            }),
            None => names.remove(name),
        })?;
        if old.is_some_and(|old| old.is_directory()) {
            self.record.lock().attributes.links -= 1;
        }
        if let Some(child) = child {
            child.update(|_, _| {});
        }
        self.note_modified();
        Ok(())
    }

    fn check_free(&self, name: &[u8]) -> Result<()> {
        self.child(name)?
            .map_or_else(|| self.check_can_grow(), |_| Err(NAME_TAKEN))
    }

    fn lose_name(&self) {
        self.update(attributes::lose_name);
    }

    fn new_child(&self, permissions: u32, owner: FileOwner, body: Body) -> Arc<Self> {
        let parent = self.record.lock().attributes;
        let attributes = attributes::inherited(&parent, body.format() | permissions, owner, now());
        let volume = &self.volume;
        (volume.lifetime)
            .charge(|| Self::new(volume.clone(), volume.vfs.new_inode(), attributes, body))
    }

    fn add(&self, name: &[u8], permissions: u32, owner: FileOwner, body: Body) -> Result<Node> {
        let _names = self.volume.names.lock();
        self.check_free(name)?;
        let child = self.new_child(permissions, owner, body);
        self.set_entry(name, Some(&child))?;
        Ok(child)
    }

    fn on_same_volume(&self, node: Node) -> Result<Arc<Self>> {
        Some(downcast::<Self>(node)?)
            .filter(|node| same(&node.volume, &self.volume))
            .ok_or(OTHER_MOUNT)
    }
}

impl Named for MemoryNode {
    fn is_empty(&self) -> Result<bool> {
        self.with_entries(|names| names.is_empty())
    }

    fn check_can_grow(&self) -> Result<()> {
        check_not_removed(self.record.lock().attributes.links)?;
        self.volume.lifetime.check_room()
    }
}

impl Directory for MemoryNode {
    fn place(&self) -> &Place {
        match &self.body {
            Body::Directory { place, .. } => place,
            _ => unreachable!("only a directory is handed out as one"),
        }
    }

    fn lookup(self: Arc<Self>, name: &[u8]) -> Result<Option<Node>> {
        Ok(self.child(name)?.map(|child| child as Node))
    }

    fn list(self: Arc<Self>, into: &mut Listing) -> Result<()> {
        self.with_entries(|names| {
            names
                .iter()
                .try_for_each(|(name, child)| into.push(child.inode, child.body.format(), name))
        })?
    }

    fn create(self: Arc<Self>, name: &[u8], new: New<'_>) -> Result<Node> {
        let lifetime = self.volume.lifetime;
        let body = lifetime.charge(|| match new.kind {
            NewKind::Directory => Body::directory(),
            NewKind::Symlink => Body::Symlink(new.target.to_vec()),
            NewKind::File | NewKind::Unnamed | NewKind::Unnameable => Body::file(lifetime),
        });
        if matches!(new.kind, NewKind::Unnamed | NewKind::Unnameable) {
            lifetime.check_room()?;
            let child = self.new_child(new.mode, new.owner, body);
            self.adopt(format!("#{}", child.inode).as_bytes(), &child);
            child.lose_name();
            child.record.lock().awaits_name = new.kind == NewKind::Unnamed;
            return Ok(child);
        }
        self.add(name, new.mode, new.owner, body)
    }

    fn create_special(
        &self,
        name: &[u8],
        permissions: u32,
        owner: FileOwner,
        special: Special,
    ) -> Result<()> {
        let body = match special {
            Special::Fifo => Body::Fifo(self.volume.lifetime.charge(Fifo::default)),
            Special::Socket(socket) => Body::Socket(socket),
        };
        self.add(name, permissions, owner, body).map(drop)
    }

    fn add_link(self: Arc<Self>, name: &[u8], file: Node) -> Result<()> {
        let file = self.on_same_volume(file)?;
        let _names = self.volume.names.lock();
        self.check_free(name)?;
        {
            let mut record = file.record.lock();
            check_linkable(record.attributes.links, record.awaits_name)?;
            record.attributes.links += 1;
            record.awaits_name = false;
        }
        self.set_entry(name, Some(&file))
    }

    fn remove(self: Arc<Self>, name: &[u8], removal: Removal) -> Result<()> {
        let _names = self.volume.names.lock();
        let child = self.child(name)?.ok_or(NO_SUCH_FILE)?;
        check_removable(&*child, removal)?;
        self.set_entry(name, None)?;
        child.lose_name();
        Ok(())
    }

    fn rename(
        self: Arc<Self>,
        name: &[u8],
        to: Node,
        new_name: &[u8],
        mode: RenameMode,
    ) -> Result<()> {
        let to = self.on_same_volume(to)?;
        let _names = self.volume.names.lock();
        let moved = self.child(name)?.ok_or(NO_SUCH_FILE)?;
        let other = to.child(new_name)?;
        if !check_rename([&self, &to], &moved, other.as_ref(), mode)? {
            return Ok(());
        }
        if let Some(replaced) = other.as_ref().filter(|_| mode != RenameMode::Exchange) {
            replaced.lose_name();
        }
        to.set_entry(new_name, Some(&moved))?;
        self.set_entry(
            name,
            other.as_ref().filter(|_| mode == RenameMode::Exchange),
        )
    }

    /// There is nowhere further for the entries to go.
    fn sync(&self) -> Result<()> {
        Ok(())
    }
}
