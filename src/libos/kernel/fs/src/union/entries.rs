//! What a directory's names stand for.
//!
//! On first use a directory reads the image's listing, and makes a node of each entry that the
//! store does not cover. Every other name is the store's, which is asked for one name at a time.
//! So nothing here depends on the image being the one that the store was written over.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bellows_abi::file_call::Time;
use bellows_abi::image;
use bellows_abi::image::Blob;
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::rt::Mutex;
use bellows_store::{Digest, Entry, Id, Lower};
use linux_raw_sys::general::{S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK};

use super::file::{FileBody, Original};
use super::origin::ImageDirectory;
use super::{Body, FIRST_BOOT_NUMBER, FIRST_STORED_NUMBER, Layer, UnionNode, origin};
use crate::attributes;
use crate::inode::{NOT_A_DIRECTORY, PERMISSIONS};
use crate::listing::Listing;
use crate::pipe::Fifo;

type Children = BTreeMap<Vec<u8>, Arc<UnionNode>>;

/// Boot removes such a name, unless the store takes no changes.
const ORIGIN_GONE: Error = error!(ESTALE, "the image no longer has the file's content");

#[derive(Default)]
pub struct Entries {
    /// The image's listing, until it is read.
    unread: Option<Blob>,
    /// The lower files that show. The store has none of their names, except as a whiteout.
    lower: Children,
    /// How many of those are directories.
    subdirectories: u32,
    /// The image's names that do not show, with what those that an earlier run covered stand for.
    covered: BTreeMap<Vec<u8>, Option<image::Kind>>,
    /// Some of the store's directories that the image shows through, so that a walk in the image
    /// need not wait for the store.
    shortcuts: Children,
}

/// The type bits of the mode of something in the image.
pub fn format_of(kind: &image::Kind) -> u32 {
    match kind {
        image::Kind::Directory(_) => S_IFDIR,
        image::Kind::File { .. } => S_IFREG,
        image::Kind::Symlink(_) => S_IFLNK,
    }
}

impl Body {
    pub fn directory(origin: Option<ImageDirectory>) -> Self {
        let (unread, origin) = origin.map(|it| (it.listing, it.path)).unzip();
        let entries = Mutex::new(Entries {
            unread,
            ..Entries::default()
        });
        Self::Directory { entries, origin }
    }

    fn from_image(kind: image::Kind, origin: impl FnOnce(Blob) -> Option<ImageDirectory>) -> Self {
        match kind {
            image::Kind::Directory(listing) => Self::directory(origin(listing)),
            image::Kind::File { content, patches } => {
                Self::File(FileBody::lower(Original::Image { content, patches }))
            }
            image::Kind::Symlink(target) => Self::Symlink(target),
        }
    }
}

impl Entries {
    pub fn add_lower(&mut self, name: Vec<u8>, child: Arc<UnionNode>) {
        self.subdirectories += u32::from(child.body.format() == S_IFDIR);
        self.lower.insert(name, child);
    }

    /// Notes that the store alone now says what `name` stands for, which is `child` if it is given.
    pub fn yield_name(&mut self, name: &[u8], child: Option<&Arc<UnionNode>>) {
        if let Some((name, old)) = self.lower.remove_entry(name) {
            self.subdirectories -= u32::from(old.body.format() == S_IFDIR);
            if old.number < FIRST_BOOT_NUMBER {
                self.covered.insert(name, None);
            }
        }
        match child.filter(|child| child.origin().is_some()) {
            Some(child) => self.shortcuts.insert(name.to_vec(), child.clone()),
            None => self.shortcuts.remove(name),
        };
    }

    /// What the store must hold for `name` to stand for nothing.
    pub fn vacancy(&self, name: &[u8]) -> Option<Entry> {
        let shows = |child: &Arc<UnionNode>| child.number < FIRST_BOOT_NUMBER;
        let is_in_image =
            self.covered.contains_key(name) || self.lower.get(name).is_some_and(shows);
        is_in_image.then_some(Entry::Whiteout)
    }

    /// The digest of the image's file that shows under `name`, if one does.
    pub fn showing(&self, name: &[u8]) -> Option<Digest> {
        self.lower.get(name)?.digest()
    }

    fn at_hand(&self, name: &[u8]) -> Option<Arc<UnionNode>> {
        let child = self.lower.get(name).or_else(|| self.shortcuts.get(name));
        child.cloned()
    }
}

impl UnionNode {
    /// The path of the image's directory that shows through it.
    pub(super) fn origin(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Directory { origin, .. } => origin.as_deref(),
            _ => None,
        }
    }

    /// That of a lower file, unless boot made it.
    pub(super) fn digest(&self) -> Option<Digest> {
        match &self.body {
            _ if self.number >= FIRST_BOOT_NUMBER => None,
            Body::Directory { .. } => Some(image::DIRECTORY_DIGEST),
            Body::File(file) => file.digest(),
            Body::Symlink(target) => Some(image::Kind::Symlink(target.clone()).digest()),
            Body::Fifo(_) | Body::Socket(_) => None,
        }
    }

    pub(super) fn with_entries<T>(&self, action: impl FnOnce(&mut Entries) -> T) -> Result<T> {
        let Body::Directory { entries, .. } = &self.body else {
            return Err(NOT_A_DIRECTORY);
        };
        let mut entries = entries.lock();
        if let Some(listing) = entries.unread {
            *entries = self.read_image(listing)?;
        }
        Ok(action(&mut entries))
    }

    fn read_image(&self, listing: Blob) -> Result<Entries> {
        let mut entries = Entries::default();
        for mut entry in self.volume.vfs.image.directory(listing)? {
            let name = core::mem::take(&mut entry.name);
            let origin = |listing| ImageDirectory {
                listing,
                path: origin::join(self.origin().unwrap_or_default(), &name),
            };
            let Some(stored) = self.stored_entry(&name)? else {
                let child = self.image_node(entry, origin);
                child.place.set(self.this(), &name);
                entries.add_lower(name, child);
                continue;
            };
            if let (
                Entry::File {
                    id,
                    format: S_IFDIR,
                },
                &image::Kind::Directory(listing),
            ) = (stored, &entry.kind)
            {
                let child = self.stored_node(&name, id, Some(origin(listing)))?;
                entries.yield_name(&name, Some(&child));
            }
            entries.covered.insert(name, Some(entry.kind));
        }
        Ok(entries)
    }

    fn image_node(
        &self,
        entry: image::Entry,
        origin: impl FnOnce(Blob) -> ImageDirectory,
    ) -> Arc<Self> {
        let body = Body::from_image(entry.kind, |listing| Some(origin(listing)));
        let time = Time {
            seconds: entry.mtime,
            nanos: 0,
        };
        let mut attributes = attributes::initial(body.format() | entry.mode & PERMISSIONS, time);
        [attributes.user, attributes.group] = entry.extra.owner;
        let node = Self::new(&self.volume, entry.inode, Layer::Lower(attributes), body);
        if !entry.extra.xattrs.is_empty() {
            node.image_xattrs.call_once(|| entry.extra.xattrs.into());
        }
        node
    }

    pub(super) fn stored_entry(&self, name: &[u8]) -> Result<Option<Entry>> {
        match self.id() {
            Some(id) => Ok(self.volume.reading().entry(id, name)?),
            None => Ok(None),
        }
    }

    /// The node of the stored file that has `name`. `namesake` is the image's directory of that name.
    fn stored_node(
        &self,
        name: &[u8],
        id: Id,
        namesake: Option<ImageDirectory>,
    ) -> Result<Arc<Self>> {
        let volume = &self.volume;
        if let Some(node) = volume.find(id) {
            return Ok(node);
        }
        let inode = volume.inode(id)?;
        let body = match inode.attributes.mode & S_IFMT {
            S_IFDIR => Body::directory(match inode.attributes.lower {
                Lower::ByName => namesake,
                Lower::Hidden => None,
                Lower::Moved => ImageDirectory::find(volume, volume.text(id, &inode)?)?,
            }),
            format @ (S_IFREG | S_IFLNK) if let Some(origin) = volume.reading().origin(id)? => {
                return self.node_with_origin(name, id, format, &origin.path);
            }
            S_IFREG => Body::File(FileBody::default()),
            S_IFLNK => Body::Symlink(volume.text(id, &inode)?),
            S_IFIFO => Body::Fifo(Fifo::default()),
            S_IFSOCK => Body::Socket(Weak::<()>::new()),
            _ => return Err(error!(EIO, "the store holds a file of an unknown kind")),
        };
        Ok(self.register_child(name, id, body))
    }

    fn register_child(&self, name: &[u8], id: Id, body: Body) -> Arc<Self> {
        let node = Self::new(
            &self.volume,
            FIRST_STORED_NUMBER + id,
            Layer::Upper(id),
            body,
        );
        node.place.set(self.this(), name);
        self.volume.register(id, &node)
    }

    /// The node of a stored file whose content is at `path` in the image.
    fn node_with_origin(&self, name: &[u8], id: Id, format: u32, path: &[u8]) -> Result<Arc<Self>> {
        let is_in_place = self
            .origin()
            .is_some_and(|own| origin::join(own, name) == path);
        let at_hand = self.with_entries(|entries| entries.covered.get(name).cloned().flatten())?;
        let kind = match at_hand.filter(|_| is_in_place) {
            Some(kind) => Some(kind),
            None => origin::find(&self.volume, path)?.map(|entry| entry.kind),
        };
        let kind = kind
            .filter(|it| format_of(it) == format)
            .ok_or(ORIGIN_GONE)?;
        let node = self.register_child(name, id, Body::from_image(kind, |_| None));
        // As a lower file's node would stay. Finding it again may read every listing on its path.
        self.volume.keep(id, &node);
        Ok(node)
    }

    /// What `name` stands for. The volume's names must be locked.
    pub(super) fn child(&self, name: &[u8]) -> Result<Option<Arc<Self>>> {
        if let Some(child) = self.with_entries(|entries| entries.at_hand(name))? {
            return Ok(Some(child));
        }
        let Some(Entry::File { id, .. }) = self.stored_entry(name)? else {
            return Ok(None);
        };
        let child = self.stored_node(name, id, None)?;
        if child.origin().is_some() {
            self.with_entries(|entries| entries.yield_name(name, Some(&child)))?;
        }
        Ok(Some(child))
    }

    /// The same, for a caller that holds no lock.
    pub(super) fn find_child(&self, name: &[u8]) -> Result<Option<Arc<Self>>> {
        // A directory is copied up before any of its entries is.
        let child = self.with_entries(|entries| entries.at_hand(name))?;
        if child.is_some() || self.id().is_none() {
            return Ok(child);
        }
        let _names = self.volume.names.read();
        self.child(name)
    }

    pub(super) fn lower_subdirectories(&self) -> Result<u32> {
        self.with_entries(|entries| entries.subdirectories)
    }

    pub(super) fn has_children(&self) -> Result<bool> {
        if self.with_entries(|entries| !entries.lower.is_empty())? {
            return Ok(true);
        }
        self.id()
            .map_or(Ok(false), |id| self.volume.has_files_in(id))
    }

    /// Lists both layers, in the order of their names.
    pub(super) fn list_children(&self, into: &mut Listing) -> Result<()> {
        let _names = self.volume.names.read();
        self.with_entries(|entries| {
            let mut lower = entries.lower.iter().peekable();
            let mut list_lower = |into: &mut Listing, before: Option<&[u8]>| -> Result<()> {
                let is_due = |name: &[u8]| before.is_none_or(|before| name < before);
                while let Some((name, child)) = lower.next_if(|(name, _)| is_due(name)) {
                    into.push(child.number, child.body.format(), name)?;
                }
                Ok(())
            };
            let mut result = Ok(());
            if let Some(id) = self.id() {
                let nodes = self.volume.nodes.lock();
                self.volume.reading().entries(id, |name, entry| {
                    if let Entry::File { id, format } = entry {
                        result = list_lower(into, Some(name))
                            .and_then(|()| into.push(nodes.number_of(id), format, name));
                    }
                    result.map_or(ControlFlow::Break(()), ControlFlow::Continue)
                })?;
            }
            result.and_then(|()| list_lower(into, None))
        })?
    }
}
