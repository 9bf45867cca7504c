//! Moving a lower file into the store. Programs cannot tell, so no time changes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_base::buffer::at_most;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_store::{BLOCK_LEN, Entry, Id, Origin, Purpose, ROOT};
use linux_raw_sys::general::S_IFDIR;

use super::file::FileBody;
use super::upgrade::WHOLE_IMAGE;
use super::volume::update;
use super::{Body, Layer, UnionNode, origin};
use crate::attributes;
use crate::attributes::now;
use crate::inode::{PERMISSIONS, downcast};
use crate::scratch::STORE_PIECE_LEN;

impl UnionNode {
    /// Returns its id, once its attributes are in the store. The image keeps its content.
    pub(super) fn copy_up(&self) -> Result<Id> {
        if let Some(id) = self.id() {
            return Ok(id);
        }
        let _copying = match &self.body {
            // Nothing would hold its bytes in the next run.
            Body::File(file) if file.is_from_boot() => return self.copy_content_up(file, u64::MAX),
            Body::File(file) => Some(file.copying.lock()),
            _ => None,
        };
        let _names = self.volume.names.write();
        self.copy_up_locked(Purpose::Grow)
    }

    /// Returns a regular file's id, once its first `keep` bytes are in the store too.
    ///
    /// The bytes are copied while others use the volume. One transaction then makes them count, so
    /// a crash leaves the image's file or the whole copy.
    pub(super) fn copy_content_up(&self, file: &FileBody, keep: u64) -> Result<Id> {
        let _copying = file.copying.lock();
        let len = file.original_len().min(keep);
        let id = match self.id() {
            Some(id) if !file.is_original() => return Ok(id),
            Some(id) => self.replace_origin(file, id, len).map(|()| id)?,
            None => self.copy_whole(file, len)?,
        };
        file.note_change();
        Ok(id)
    }

    /// Copies a lower file to one with no name, and then names that.
    fn copy_whole(&self, file: &FileBody, len: u64) -> Result<Id> {
        let volume = &self.volume;
        let mut orphan = attributes::initial(self.body.format(), now());
        orphan.links = 0;
        let id = volume.add_orphan(&orphan)?;
        let result = self.copy_bytes(file, id, len).and_then(|()| {
            let _names = volume.names.write();
            self.copy_ancestors_up(Purpose::Grow)?;
            self.copy_inode_up(Purpose::Grow, Some(id))
        });
        result.inspect_err(|_| volume.delete(id))
    }

    /// While a file has an origin its own blocks mean nothing, so they can be filled bit by bit.
    fn replace_origin(&self, file: &FileBody, id: Id, len: u64) -> Result<()> {
        let volume = &self.volume;
        let clear = || volume.changing().resize(id, 0, None);
        // A crash may have left a part of another image's file.
        clear()?;
        let result = self
            .copy_bytes(file, id, len)
            .and_then(|()| volume.transact(Purpose::Free, [id], |it| Ok(it.set_origin(id, None)?)));
        result.inspect_err(|_| _ = clear())
    }

    /// Blocks of zeros become holes.
    fn copy_bytes(&self, file: &FileBody, id: Id, len: u64) -> Result<()> {
        let store = self.volume.changing();
        let mut buffer = self
            .volume
            .vfs
            .scratch
            .take(at_most(len, STORE_PIECE_LEN))?;
        let mut reader = None;
        for offset in (0..len).step_by(STORE_PIECE_LEN) {
            let piece = &mut buffer[..at_most(len - offset, STORE_PIECE_LEN)];
            file.read_original(&self.volume.vfs.image, &mut reader, offset, piece)?;
            let mut start = 0;
            while start < piece.len() {
                start += run_len(&piece[start..], is_zero);
                let data = &piece[start..][..run_len(&piece[start..], |block| !is_zero(block))];
                if !data.is_empty() {
                    let written = store.write(id, offset + start as u64, data, None)?;
                    ensure!(
                        written == data.len(),
                        ENOSPC,
                        "no room to copy the image's file"
                    );
                }
                start += data.len();
            }
        }
        Ok(store.resize(id, len, None)?)
    }

    /// Copies up a file's attributes. The volume's names must be locked, and a lower regular file's
    /// `copying`.
    pub(super) fn copy_up_locked(&self, purpose: Purpose) -> Result<Id> {
        if let Some(id) = self.id() {
            return Ok(id);
        }
        self.copy_ancestors_up(purpose)?;
        self.copy_inode_up(purpose, None)
    }

    /// The directory that holds a lower file, unless it is removed or the root, and its name there.
    fn holder(&self) -> Result<Option<(Arc<Self>, Vec<u8>)>> {
        match self.place.get() {
            Some((parent, name)) if !self.is_orphan.load(Ordering::Relaxed) => {
                Ok(Some((downcast(parent)?, name)))
            }
            _ => Ok(None),
        }
    }

    fn copy_ancestors_up(&self, purpose: Purpose) -> Result<()> {
        let mut lower = Vec::new();
        let mut next = self.holder()?;
        while let Some((directory, _)) = next.filter(|(it, _)| it.id().is_none()) {
            next = directory.holder()?;
            lower.push(directory);
        }
        (lower.iter().rev()).try_for_each(|it| it.copy_inode_up(purpose, None).map(drop))
    }

    /// Puts it in the store, where its directory is already. `copy` holds its bytes.
    fn copy_inode_up(&self, purpose: Purpose, copy: Option<Id>) -> Result<Id> {
        let (volume, format) = (&self.volume, self.body.format());
        let attributes = self.inode()?.attributes;
        let holder = self.holder()?;
        let parent = holder
            .as_ref()
            .and_then(|(it, name)| Some((it.id()?, name)));
        let given = copy.or(self.place.parent().is_none().then_some(ROOT));
        let digest = self.digest();
        // A removed file is never found again, so it needs none.
        let origin = (holder.as_ref().zip(digest))
            .filter(|_| copy.is_none() && format != S_IFDIR)
            .map(|((directory, name), digest)| Origin {
                digest,
                mtime: attributes.modified.seconds,
                mode: attributes.mode & PERMISSIONS,
                path: origin::join(directory.origin().unwrap_or_default(), name),
            });
        let fits = origin.as_ref().is_none_or(|it| Origin::allows(&it.path));
        ensure!(fits, ENAMETOOLONG, "the file is too deep in the image");
        let id = volume.transact(purpose, parent.map(|(id, _)| id), |transaction| {
            let id = given.unwrap_or_else(|| transaction.new_id());
            transaction.put(id, &attributes)?;
            if let Some(xattrs) = self.image_xattrs.get() {
                transaction.set_xattrs(id, xattrs)?;
            }
            if origin.is_some() {
                transaction.set_origin(id, origin.as_ref())?;
            }
            if let (ROOT, Some(image)) = (id, volume.image) {
                transaction.set_covered(ROOT, WHOLE_IMAGE, Some(image.hash()))?;
            }
            if let Some((parent, name)) = parent {
                transaction.set_entry(parent, name, Some(Entry::File { id, format }))?;
                transaction.set_covered(parent, name, digest)?;
                if format == S_IFDIR {
                    update(transaction, parent, |it| it.links += 1)?;
                }
            }
            Ok(id)
        })?;
        *self.layer.lock() = Layer::Upper(id);
        let this = self.this();
        if let Some((directory, name)) = holder {
            volume.register(id, &this);
            // Its inode number is known nowhere else.
            volume.keep(id, &this);
            directory.note_entry(&name, Some(&this));
        }
        Ok(id)
    }
}

fn is_zero(block: &[u8]) -> bool {
    block == &[0; BLOCK_LEN][..block.len()]
}

/// The length of the blocks at the start of `bytes` that pass `test`.
fn run_len(bytes: &[u8], test: impl Fn(&[u8]) -> bool) -> usize {
    let run = bytes.chunks(BLOCK_LEN).take_while(|block| test(block));
    run.map(<[u8]>::len).sum()
}
