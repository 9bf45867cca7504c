//! A store as threads share it. Long reads and writes let go of the lock between their runs.

use alloc::sync::Arc;
use core::ops::{ControlFlow, Range};

use bellows_abi::file_call::Time;
use lock_api::{Mutex, MutexGuard};

use crate::cipher::Key;
use crate::head::{self, Label, OpenError};
use crate::records::{Digest, Entry, Id, Inode, ItemKey, Origin, name_in};
use crate::space::Usage;
use crate::transaction::Transaction;
use crate::volume::{Options, Purpose, Volume};
use crate::{BLOCK, BLOCK_LEN, Error, Host, Page, RUN_BLOCKS, Result, at_most};

const MAX_FILE_SIZE: u64 = i64::MAX.cast_unsigned();

/// An open store. Changes outlast the process after a checkpoint, and the power after a commit.
pub struct Store<H: Host> {
    host: Arc<H>,
    /// Held through a commit, which holds `volume` only while it need not wait for the disk.
    committing: Mutex<H::Lock, ()>,
    volume: Mutex<H::Lock, Volume<H>>,
}

impl<H: Host> Store<H> {
    /// An empty store, for a host that has no file. The first change makes one.
    pub fn new(host: H, label: &Label, key: &Key, options: Options) -> Self {
        Self::around(Volume::absent(Arc::new(host), label, key, options))
    }

    /// Opens the host's file as of its last commit or a whole checkpoint, and writes nothing.
    pub fn open<E>(
        host: H,
        key_for: impl FnMut(&Label) -> Result<Key, E>,
        options: Options,
    ) -> Result<Self, OpenError<E>> {
        let found = head::find(&host, key_for)?;
        let volume = Volume::open(Arc::new(host), found, options);
        volume.map(Self::around).map_err(OpenError::Store)
    }

    fn around(volume: Volume<H>) -> Self {
        Self {
            host: volume.tree.pager.host.clone(),
            committing: Mutex::new(()),
            volume: Mutex::new(volume),
        }
    }

    /// Copies it to a new file under a new key, before any change. A failure or a crash leaves the
    /// old file as it was.
    pub fn rekey(&mut self, label: &Label, key: &Key, options: Options) -> Result<()> {
        let volume = self.volume.get_mut();
        *volume = volume.rekeyed(label, key, options)?;
        Ok(())
    }

    /// Its label, and the generation of its last commit, which is 0 before the first.
    pub fn last_commit(&self) -> (Label, u64) {
        let volume = self.volume.lock();
        (volume.label, volume.saved.durable)
    }

    /// Gives every later commit a generation above this.
    pub fn skip_generations(&mut self, floor: u64) {
        let saved = &mut self.volume.get_mut().saved;
        saved.generation = saved.generation.max(floor);
    }

    /// The host that it was made with.
    pub fn host(&self) -> &H {
        &self.host
    }

    /// An inode, if there is one.
    pub fn inode(&self, id: Id) -> Result<Option<Inode>> {
        self.volume.lock().inode(id)
    }

    /// What a name stands for, if the store has it.
    pub fn entry(&self, directory: Id, name: &[u8]) -> Result<Option<Entry>> {
        self.volume.lock().entry(directory, name)
    }

    /// Shows `visit` a directory's names in order, with the store locked.
    pub fn entries(
        &self,
        directory: Id,
        visit: impl FnMut(&[u8], Entry) -> ControlFlow<()>,
    ) -> Result<()> {
        self.entries_after(directory, &[], visit)
    }

    /// The same for the names that come after `name`.
    pub fn entries_after(
        &self,
        directory: Id,
        name: &[u8],
        mut visit: impl FnMut(&[u8], Entry) -> ControlFlow<()>,
    ) -> Result<()> {
        let visit = |key: &[u8], value: &[u8]| visit(name_in(key), Entry::decode(value));
        let keys = ItemKey::name(directory, name)?.only().end..ItemKey::names(directory).end;
        self.volume.lock().tree.scan(&keys, visit).map(drop)
    }

    /// Where the image holds a file's content, if the store does not.
    pub fn origin(&self, id: Id) -> Result<Option<Origin>> {
        self.volume.lock().origin(id)
    }

    /// What [`Transaction::set_xattrs`] has recorded for a file.
    pub fn xattrs(&self, id: Id) -> Result<alloc::vec::Vec<u8>> {
        self.volume.lock().joined(&ItemKey::xattr_pieces(id))
    }

    /// What [`Transaction::set_covered`] has recorded for a name.
    pub fn covered(&self, directory: Id, name: &[u8]) -> Result<Option<Digest>> {
        self.volume.lock().covered(directory, name)
    }

    /// Starts to change inodes and names.
    pub fn begin(&self, purpose: Purpose) -> Result<Transaction<'_, H>> {
        self.prepared(purpose, 0).map(Transaction::new)
    }

    fn prepared(
        &self,
        purpose: Purpose,
        blocks: u64,
    ) -> Result<MutexGuard<'_, H::Lock, Volume<H>>> {
        let attempt = || {
            let mut volume = self.volume.lock();
            volume.prepare_change(purpose, blocks).map(|()| volume)
        };
        attempt().or_else(|error| match error {
            // A commit frees the blocks that only the last one still needs.
            Error::Full => self.commit().and_then(|()| attempt()),
            error => Err(error),
        })
    }

    /// Reads, coming up short only at the end of the file. Damage anywhere fails it all.
    pub fn read(&self, id: Id, offset: u64, into: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < into.len() {
            let at = offset.saturating_add(done as u64);
            match self.volume.lock().read(id, at, &mut into[done..])? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    /// Writes, coming up short only if the rest would fail. With no `now`, the times stay.
    pub fn write(
        &self,
        id: Id,
        offset: u64,
        bytes: &[u8],
        now: impl Into<Option<Time>>,
    ) -> Result<usize> {
        let now = now.into();
        let room = MAX_FILE_SIZE.checked_sub(offset).filter(|&room| room > 0);
        let len = at_most(room.ok_or(Error::TooLarge)?, bytes.len());
        let mut done = 0;
        while done < len {
            let (at, rest) = (offset + done as u64, &bytes[done..len]);
            let blocks = (rest.len().div_ceil(BLOCK_LEN) + 1).min(RUN_BLOCKS);
            let result = self
                .prepared(Purpose::Grow, blocks as u64)
                .and_then(|mut volume| {
                    volume.edit(id, |volume, file| {
                        volume.write(file, at, rest, now, &mut done)
                    })
                });
            match result {
                Ok(()) => {}
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    /// Cuts a file short, or adds a hole to it. With no `now`, the times stay.
    pub fn resize(&self, id: Id, size: u64, now: impl Into<Option<Time>>) -> Result<()> {
        check_end(size)?;
        self.prepared(Purpose::Free, 0)?
            .edit(id, |volume, file| volume.resize(file, size, now.into()))
    }

    /// Zeroes a range, and frees the blocks that lie wholly in it.
    pub fn punch_hole(&self, id: Id, range: Range<u64>, now: Time) -> Result<()> {
        check_end(range.end)?;
        self.prepared(Purpose::Free, 0)?
            .edit(id, |volume, file| volume.punch_hole(file, range, Some(now)))
    }

    /// Fills the holes in a range with blocks of zeros, and leaves the size alone.
    pub fn allocate(&self, id: Id, range: Range<u64>) -> Result<()> {
        check_end(range.end)?;
        let (mut index, end) = (range.start / BLOCK, range.end.div_ceil(BLOCK));
        let stored = self.volume.lock().count_stored(id, index..end)?;
        let mut holes = end.saturating_sub(index) - stored;
        while holes > 0 {
            // Asking for all of them at once refuses a hopeless range before it fills the disk.
            let mut volume = self.prepared(Purpose::Grow, holes)?;
            index = volume.first_hole(id, index..end)?;
            let count = at_most(volume.first_stored(id, index..end)? - index, RUN_BLOCKS);
            if count == 0 {
                break;
            }
            let zero = |_, page: &mut Page| page.fill(0);
            volume.edit(id, |volume, file| {
                volume.write_past_cache(file, index, count, zero, |_| {
                    (index, holes) = (index + 1, holes.saturating_sub(1));
                })
            })?;
        }
        Ok(())
    }

    /// The first offset from `from` on that is in the file and not in a hole.
    pub fn next_data(&self, id: Id, from: u64) -> Result<Option<u64>> {
        let mut volume = self.volume.lock();
        let size = volume.existing(id)?.size;
        let index = volume.first_stored(id, from / BLOCK..size.div_ceil(BLOCK))?;
        Ok(Some(from.max(index * BLOCK)).filter(|&at| at < size))
    }

    /// The first offset from `from` on that is in a hole or the end, if `from` is in the file.
    pub fn next_hole(&self, id: Id, from: u64) -> Result<Option<u64>> {
        let mut volume = self.volume.lock();
        let size = volume.existing(id)?.size;
        let index = volume.first_hole(id, from / BLOCK..size.div_ceil(BLOCK))?;
        Ok((from < size).then(|| (index * BLOCK).clamp(from, size)))
    }

    /// Removes a file that has no links, with its blocks and the names in it.
    pub fn delete(&self, id: Id) -> Result<()> {
        let mut volume = self.prepared(Purpose::Free, 0)?;
        match volume.existing(id)?.attributes.links {
            0 => volume.erase(id),
            _ => Err(Error::Missing),
        }
    }

    /// Makes every change so far durable. If a block cannot be written, the changes wait for the
    /// next attempt. If the host cannot sync, what it holds is unknown, and the store stops.
    pub fn commit(&self) -> Result<()> {
        let _committing = self.committing.lock();
        let Some(head) = self.volume.lock().prepare_commit()? else {
            return Ok(());
        };
        let published = self.host.publish(&head);
        self.volume.lock().finish_commit(published)
    }

    /// Commits and leaves the store locked for good, unless it is locked now. This is for a thread
    /// that was stopped anywhere: if that was half-way through a change, it holds the lock itself.
    pub fn try_commit_and_freeze(&self) -> Option<Result<()>> {
        let committing = self.committing.try_lock()?;
        let mut volume = self.volume.try_lock()?;
        let result = volume.commit();
        core::mem::forget((committing, volume));
        Some(result)
    }

    /// Makes every change so far outlast the death of this process. It makes no sync, and does not
    /// wait for a commit's.
    pub fn checkpoint(&self) -> Result<()> {
        self.volume.lock().checkpoint()
    }

    /// The same, unless there is much to write, or the store or the host's disk is busy.
    pub fn try_quick_checkpoint(&self) -> Option<Result<()>> {
        let mut volume = self.volume.try_lock()?;
        let is_quick =
            !self.committing.is_locked() && volume.tree.pager.cache.dirty() <= RUN_BLOCKS;
        is_quick.then(|| volume.checkpoint())
    }

    /// Whether a commit that started now would have anything to write.
    pub fn has_changes(&self) -> bool {
        self.volume.lock().tree.is_changed
    }

    /// How full it is.
    pub fn usage(&self) -> Usage {
        let pager = &self.volume.lock().tree.pager;
        pager.space.usage(pager.cache.dirty())
    }

    /// Frees what the cache can without waiting, writing or allocating, and returns the bytes.
    pub fn drop_clean(&self) -> usize {
        let volume = self.volume.try_lock();
        volume.map_or(0, |mut volume| volume.tree.pager.cache.shrink())
    }

    /// Cuts the cache down to its least size, and returns the bytes freed.
    pub fn shrink_cache(&self) -> usize {
        let tree = &mut self.volume.lock().tree;
        // Pages that cannot be written stay, and the next commit reports why.
        _ = tree.flush();
        tree.pager.cache.shrink()
    }
}

fn check_end(end: u64) -> Result<()> {
    (end <= MAX_FILE_SIZE).then_some(()).ok_or(Error::TooLarge)
}
