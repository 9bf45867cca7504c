//! Changes of inodes and names that reach the disk together or not at all.

use crate::records::PIECE_LEN;
use lock_api::MutexGuard;
use zerocopy::IntoBytes;

use crate::records::{Attributes, Digest, Entry, Id, Inode, ItemKey, Origin};
use crate::volume::Volume;
use crate::{BLOCK_LEN, Error, Host, Result};

/// Up to a dozen changes that no commit comes between. It holds the store's lock.
///
/// Nothing is ever undone, so check first. Dropping it after a change, without
/// [`Transaction::finish`], stops the store: what is half done then never reaches a commit.
pub struct Transaction<'a, H: Host> {
    volume: MutexGuard<'a, H::Lock, Volume<H>>,
    is_half_done: bool,
}

impl<'a, H: Host> Transaction<'a, H> {
    pub(crate) fn new(volume: MutexGuard<'a, H::Lock, Volume<H>>) -> Self {
        Self {
            volume,
            is_half_done: false,
        }
    }

    /// An inode, if there is one.
    pub fn inode(&mut self, id: Id) -> Result<Option<Inode>> {
        self.volume.inode(id)
    }

    /// What a name stands for, if the store has it.
    pub fn entry(&mut self, directory: Id, name: &[u8]) -> Result<Option<Entry>> {
        self.volume.entry(directory, name)
    }

    /// An id that no file has had.
    pub fn new_id(&mut self) -> Id {
        self.volume.next_id += 1;
        self.volume.next_id - 1
    }

    /// Makes an empty file, or changes one. Without links it lasts no longer than this run.
    pub fn put(&mut self, id: Id, attributes: &Attributes) -> Result<()> {
        let old = self.volume.inode(id)?;
        let (size, blocks) = old.map_or((0, 0), |old| (old.size, old.blocks));
        let inode = Inode {
            attributes: *attributes,
            size,
            blocks,
        };
        self.volume.put_inode(id, &inode)?;
        self.is_half_done = true;
        let was_orphan = old.is_some_and(|old| old.attributes.links == 0);
        match (was_orphan, attributes.links) {
            (false, 0) => self.volume.tree.put(&ItemKey::orphan(id), &[]),
            (true, 1..) => self.volume.tree.remove(&ItemKey::orphan(id).only()),
            _ => Ok(()),
        }
    }

    /// Sets the whole content of a file that never has more than a block.
    pub fn set_text(&mut self, id: Id, text: &[u8]) -> Result<()> {
        self.volume.edit(id, |volume, file| {
            if text.len() > BLOCK_LEN || file.inode.size > BLOCK_LEN as u64 {
                return Err(Error::TooLarge);
            }
            let page = volume.change_block(file, 0, 0..BLOCK_LEN)?;
            page.fill(0);
            page[..text.len()].copy_from_slice(text);
            file.inode.size = text.len() as u64;
            Ok(())
        })?;
        self.is_half_done = true;
        Ok(())
    }

    /// Makes a name stand for `entry`, or forgets it. Counting links is left to the caller.
    pub fn set_entry(&mut self, directory: Id, name: &[u8], entry: Option<Entry>) -> Result<()> {
        let key = ItemKey::name(directory, name)?;
        match entry {
            Some(entry) => self.volume.tree.put(&key, entry.encode().as_bytes())?,
            None => self.volume.tree.remove(&key.only())?,
        }
        self.is_half_done = true;
        Ok(())
    }

    /// Says that the image holds a file's content, or that the store does.
    pub fn set_origin(&mut self, id: Id, origin: Option<&Origin>) -> Result<()> {
        self.is_half_done = true;
        let tree = &mut self.volume.tree;
        tree.remove(&ItemKey::origin_pieces(id))?;
        origin.map_or(Ok(()), |origin| {
            origin.each_piece(|index, piece| tree.put(&ItemKey::origin_piece(id, index), piece))
        })
    }

    /// Replaces a file's extended attributes, which are only bytes here.
    pub fn set_xattrs(&mut self, id: Id, bytes: &[u8]) -> Result<()> {
        if bytes.len() > BLOCK_LEN {
            return Err(Error::TooLarge);
        }
        self.is_half_done = true;
        let tree = &mut self.volume.tree;
        tree.remove(&ItemKey::xattr_pieces(id))?;
        let mut pieces = (0..).zip(bytes.chunks(PIECE_LEN));
        pieces.try_for_each(|(index, piece)| tree.put(&ItemKey::xattr_piece(id, index), piece))
    }

    /// Records what the image has under a name of the store, or forgets it.
    pub fn set_covered(&mut self, directory: Id, name: &[u8], what: Option<Digest>) -> Result<()> {
        let key = ItemKey::covered(directory, name)?;
        match what {
            Some(digest) => self.volume.tree.put(&key, &digest)?,
            None => self.volume.tree.remove(&key.only())?,
        }
        self.is_half_done = true;
        Ok(())
    }

    /// Lets the next commit have the changes.
    pub fn finish(mut self) {
        self.is_half_done = false;
    }
}

impl<H: Host> Drop for Transaction<'_, H> {
    fn drop(&mut self) {
        if self.is_half_done {
            self.volume.stop();
        }
    }
}
