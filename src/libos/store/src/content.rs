//! Changing a file's bytes. Each call is one change, which its caller has prepared.

use core::ops::Range;

use bellows_abi::file_call::Time;

use crate::pager::Link;
use crate::records::{Id, Inode, ItemKey};
use crate::volume::Volume;
use crate::{BLOCK, BLOCK_LEN, Host, Page, Result, STREAMING_LEN, at_most, within_block};

/// A file while its blocks change.
pub struct Edit {
    id: Id,
    pub inode: Inode,
}

impl Edit {
    fn note_modified(&mut self, now: Option<Time>) {
        if let Some(now) = now {
            self.inode.attributes.modified = now;
            self.inode.attributes.changed = now;
        }
    }
}

impl<H: Host> Volume<H> {
    /// Runs `action`, and keeps what it did to the inode even if it fails.
    pub fn edit(
        &mut self,
        id: Id,
        action: impl FnOnce(&mut Self, &mut Edit) -> Result<()>,
    ) -> Result<()> {
        let before = self.existing(id)?;
        let mut file = Edit { id, inode: before };
        let result = action(self, &mut file);
        if file.inode != before {
            self.complete(|volume| volume.put_inode(id, &file.inode))?;
        }
        result
    }

    /// Writes to up to one run of blocks, and adds the bytes that it takes to `done`.
    pub fn write(
        &mut self,
        file: &mut Edit,
        offset: u64,
        bytes: &[u8],
        now: Option<Time>,
        done: &mut usize,
    ) -> Result<()> {
        let mut written = 0;
        let mut note = |file: &mut Edit, count| {
            written += count;
            *done += count;
            file.inode.size = file.inode.size.max(offset + written as u64);
            file.note_modified(now);
        };
        let first = within_block(offset, bytes.len());
        if bytes.len() >= STREAMING_LEN && first.start == 0 {
            let (pages, _) = bytes.as_chunks();
            let fill = |index, page: &mut Page| *page = pages[index];
            let placed = |file: &mut Edit| note(file, BLOCK_LEN);
            return self.write_past_cache(file, offset / BLOCK, pages.len(), fill, placed);
        }
        // Of a long write, only the bytes up to the first boundary come this way.
        let is_long = bytes.len() >= STREAMING_LEN;
        let mut rest = &bytes[..if is_long { first.len() } else { bytes.len() }];
        let mut at = offset;
        while !rest.is_empty() {
            let part = within_block(at, rest.len());
            let (piece, later) = rest.split_at(part.len());
            self.change_block(file, at / BLOCK, part)?
                .copy_from_slice(piece);
            note(file, piece.len());
            (at, rest) = (at + piece.len() as u64, later);
        }
        Ok(())
    }

    /// Part of a block, in the cache, which the caller must overwrite.
    pub fn change_block(
        &mut self,
        file: &mut Edit,
        index: u64,
        part: Range<usize>,
    ) -> Result<&mut [u8]> {
        let key = ItemKey::block(file.id, index);
        let tree = &mut self.tree;
        let cursor = tree.seek(&key)?;
        let slot = match tree.link(&cursor) {
            Some(old) if part.len() < BLOCK_LEN => tree.pager.touch(old)?,
            Some(old) => {
                tree.pager.discard(old);
                tree.new_page()
            }
            None => {
                file.inode.blocks += 1;
                let slot = tree.new_page();
                let page = tree.pager.cache.page_mut(slot);
                page[..part.start].fill(0);
                page[part.end..].fill(0);
                slot
            }
        };
        tree.set(cursor, &key, &Link::Dirty(slot).encode());
        Ok(&mut tree.pager.cache.page_mut(slot)[part])
    }

    /// Writes at least the first of `count` blocks straight to the host, and reports each.
    pub fn write_past_cache(
        &mut self,
        file: &mut Edit,
        first: u64,
        count: usize,
        mut fill: impl FnMut(usize, &mut Page),
        mut placed: impl FnMut(&mut Edit),
    ) -> Result<()> {
        let tree = &mut self.tree;
        let run = tree
            .pager
            .write_run(count, |_, index, page| fill(index, page))?;
        for (done, &pointer) in run.iter().enumerate() {
            let key = ItemKey::block(file.id, first + done as u64);
            let cursor = tree.seek(&key).inspect_err(|_| {
                for &unused in &run[done..] {
                    tree.pager.discard(Link::Stored(unused));
                }
            })?;
            match tree.link(&cursor) {
                Some(old) => tree.pager.discard(old),
                None => file.inode.blocks += 1,
            }
            tree.set(cursor, &key, &Link::Stored(pointer).encode());
            placed(file);
        }
        Ok(())
    }

    pub fn resize(&mut self, file: &mut Edit, size: u64, now: Option<Time>) -> Result<()> {
        if size <= file.inode.size {
            self.punch_hole(file, size..u64::MAX / BLOCK * BLOCK, now)?;
        }
        file.inode.size = size;
        file.note_modified(now);
        Ok(())
    }

    pub fn punch_hole(
        &mut self,
        file: &mut Edit,
        range: Range<u64>,
        now: Option<Time>,
    ) -> Result<()> {
        let first = range.start.div_ceil(BLOCK);
        let whole = first..first.max(range.end / BLOCK);
        // This reads every leaf, so that damage is found before anything is gone.
        let stored = self.count_stored(file.id, whole.clone())?;
        self.zero_part(file, range.start..range.end.min(whole.start * BLOCK))?;
        self.zero_part(file, whole.end * BLOCK..range.end)?;
        let keys = ItemKey::blocks(file.id, whole);
        self.complete(|volume| volume.tree.remove(&keys))?;
        file.inode.blocks -= stored;
        file.note_modified(now);
        Ok(())
    }

    /// Zeroes bytes within one block, unless that is a hole.
    fn zero_part(&mut self, file: &mut Edit, range: Range<u64>) -> Result<()> {
        let index = range.start / BLOCK;
        if !range.is_empty() && self.count_stored(file.id, index..index + 1)? != 0 {
            let part = within_block(range.start, at_most(range.end - range.start, BLOCK_LEN));
            self.change_block(file, index, part)?.fill(0);
        }
        Ok(())
    }
}
