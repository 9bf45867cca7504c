//! Making, moving and removing names. Each is one transaction of the store.

use alloc::format;
use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_abi::file_call::{NewKind, Removal, RenameMode};
use bellows_base::errno::Result;
use bellows_store::{Entry, Lower, Purpose};

use super::file::FileBody;
use super::volume::update;
use super::{Body, FIRST_STORED_NUMBER, Layer, UnionNode};
use crate::attributes;
use crate::attributes::{FileOwner, now};
use crate::inode::{
    Directory, NO_SUCH_FILE, New, Node, OTHER_MOUNT, Place, Provision, Special, downcast, same,
};
use crate::listing::Listing;
use crate::naming::{check_linkable, check_removable, check_rename};
use crate::pipe::Fifo;

impl UnionNode {
    fn add(
        &self,
        name: &[u8],
        permissions: u32,
        owner: FileOwner,
        body: Body,
    ) -> Result<Arc<Self>> {
        let (volume, format, now) = (&self.volume, body.format(), now());
        let _names = volume.names.write();
        self.check_free(name)?;
        let slot = self.slot(name, Purpose::Grow)?;
        let mut new =
            attributes::inherited(&self.inode()?.attributes, format | permissions, owner, now);
        if slot.old.is_some() {
            new.lower = Lower::Hidden;
        }
        let id = volume.transact(Purpose::Grow, [slot.directory], |transaction| {
            let id = transaction.new_id();
            transaction.put(id, &new)?;
            if let Body::Symlink(target) = &body {
                transaction.set_text(id, target)?;
            }
            slot.set(transaction, Some(Entry::File { id, format }), now)?;
            Ok(id)
        })?;
        let child = Self::new(volume, FIRST_STORED_NUMBER + id, Layer::Upper(id), body);
        self.note_entry(name, Some(&child));
        Ok(volume.register(id, &child))
    }

    fn add_unnamed(&self, new: New<'_>) -> Result<Arc<Self>> {
        let (volume, body) = (&self.volume, Body::File(FileBody::default()));
        let mode = body.format() | new.mode;
        let mut orphan = attributes::inherited(&self.inode()?.attributes, mode, new.owner, now());
        orphan.links = 0;
        let id = volume.add_orphan(&orphan)?;
        let child = Self::new(volume, FIRST_STORED_NUMBER + id, Layer::Upper(id), body);
        child
            .place
            .set(self.this(), format!("#{}", child.number).as_bytes());
        child.is_orphan.store(true, Ordering::Relaxed);
        (child.awaits_name).store(new.kind == NewKind::Unnamed, Ordering::Relaxed);
        Ok(volume.register(id, &child))
    }

    fn on_same_volume(&self, node: Node) -> Result<Arc<Self>> {
        Some(downcast::<Self>(node)?)
            .filter(|node| same(&node.volume, &self.volume))
            .ok_or(OTHER_MOUNT)
    }

    /// Renames, unless a file must be copied up first, which it then returns.
    fn try_rename(
        self: &Arc<Self>,
        name: &[u8],
        to: &Arc<Self>,
        new_name: &[u8],
        mode: RenameMode,
    ) -> Result<Option<Arc<Self>>> {
        // Declared before the lock, so that a replaced file is freed after it.
        let other;
        let _names = self.volume.names.write();
        let moved = self.child(name)?.ok_or(NO_SUCH_FILE)?;
        other = to.child(new_name)?;
        if !check_rename([self, to], &moved, other.as_ref(), mode)? {
            return Ok(None);
        }
        let (exchanged, replaced) = match mode {
            RenameMode::Exchange => (other.as_ref(), None),
            _ => (None, other.as_ref()),
        };
        if let Some(file) = exchanged
            .into_iter()
            .chain([&moved])
            .find(|it| it.is_lower_file())
        {
            return Ok(Some(file.clone()));
        }

        let (forth, back) = (moved.mover()?, exchanged.map(|it| it.mover()).transpose()?);
        let (source, target) = (
            self.slot(name, Purpose::Grow)?,
            to.slot(new_name, Purpose::Grow)?,
        );
        let updated = [source.directory, target.directory, forth.id];
        let updated = updated
            .into_iter()
            .chain(other.as_ref().and_then(|it| it.id()));
        let now = now();
        let was_last = self
            .volume
            .transact(Purpose::Grow, updated, |transaction| {
                forth.put(transaction, &target, now)?;
                match back {
                    Some(back) => back.put(transaction, &source, now)?,
                    None => source.set(transaction, None, now)?,
                }
                replaced.map_or(Ok(false), |it| it.lose_name(transaction, now))
            })?;
        to.note_entry(new_name, Some(&moved));
        self.note_entry(name, exchanged);
        if let Some(replaced) = replaced.filter(|_| was_last) {
            replaced.note_orphaned(now);
        }
        Ok(None)
    }
}

impl Directory for UnionNode {
    fn place(&self) -> &Place {
        &self.place
    }

    fn lookup(self: Arc<Self>, name: &[u8]) -> Result<Option<Node>> {
        Ok(self.find_child(name)?.map(|child| child as Node))
    }

    fn list(self: Arc<Self>, into: &mut Listing) -> Result<()> {
        self.list_children(into)
    }

    fn create(self: Arc<Self>, name: &[u8], new: New<'_>) -> Result<Node> {
        let body = match new.kind {
            NewKind::Directory => Body::directory(None),
            NewKind::Symlink => Body::Symlink(new.target.to_vec()),
            NewKind::File => Body::File(FileBody::default()),
            NewKind::Unnamed | NewKind::Unnameable => return Ok(self.add_unnamed(new)?),
        };
        Ok(self.add(name, new.mode, new.owner, body)?)
    }

    fn create_special(
        &self,
        name: &[u8],
        permissions: u32,
        owner: FileOwner,
        special: Special,
    ) -> Result<()> {
        let body = match special {
            Special::Fifo => Body::Fifo(Fifo::default()),
            Special::Socket(socket) => Body::Socket(socket),
        };
        self.add(name, permissions, owner, body).map(drop)
    }

    fn provide(self: Arc<Self>, name: &[u8], provision: Provision<'_>) -> Result<Node> {
        Ok(self.add_at_boot(name, provision)?)
    }

    fn add_link(self: Arc<Self>, name: &[u8], file: Node) -> Result<()> {
        let file = self.on_same_volume(file)?;
        let (id, format, now) = (file.copy_up()?, file.body.format(), now());
        let _names = self.volume.names.write();
        self.check_free(name)?;
        let awaits_name = file.awaits_name.load(Ordering::Relaxed);
        check_linkable(file.inode()?.attributes.links, awaits_name)?;
        let slot = self.slot(name, Purpose::Grow)?;
        self.volume
            .transact(Purpose::Grow, [slot.directory, id], |transaction| {
                update(transaction, id, |it| {
                    (it.links, it.changed) = (it.links + 1, now)
                })?;
                slot.set(transaction, Some(Entry::File { id, format }), now)
            })?;
        file.is_orphan.store(false, Ordering::Relaxed);
        file.awaits_name.store(false, Ordering::Relaxed);
        self.note_entry(name, Some(&file));
        Ok(())
    }

    fn remove(self: Arc<Self>, name: &[u8], removal: Removal) -> Result<()> {
        let names = self.volume.names.write();
        let child = self.child(name)?.ok_or(NO_SUCH_FILE)?;
        check_removable(&*child, removal)?;
        let (slot, now) = (self.slot(name, Purpose::Free)?, now());
        let updated = child.id().into_iter().chain([slot.directory]);
        let was_last = self
            .volume
            .transact(Purpose::Free, updated, |transaction| {
                slot.set(transaction, None, now)?;
                child.lose_name(transaction, now)
            })?;
        self.note_entry(name, None);
        if was_last {
            child.note_orphaned(now);
        }
        // Freeing a large file takes a while.
        drop(names);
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
        while let Some(file) = self.try_rename(name, &to, new_name, mode)? {
            file.copy_up()?;
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.volume.commit()
    }
}
