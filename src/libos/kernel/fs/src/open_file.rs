//! What one `open` makes and its descriptors share: a file, status flags and a position.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::mem;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use bellows_abi::file_call::{Allocation, Seek};
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::wait::{WaitQueue, WaiterExt};
use bellows_base::{ensure, error};
use bellows_mm::{Mappable, Position};
use linux_raw_sys::general::{
    IN_CLOSE_NOWRITE, IN_CLOSE_WRITE, IN_MODIFY, O_ACCMODE, O_APPEND, O_DIRECT, O_NOATIME,
    O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, S_IFDIR,
};
use spin::Once;

use crate::async_io::AsyncIo;
use crate::channel::{Channel, Direction, READABLE, WRITABLE, bits_if};
use crate::descriptors::NOT_OPEN;
use crate::epoll::Item;
use crate::inode::{Extent, IS_A_DIRECTORY, MAX_FILE_SIZE, NOT_A_DIRECTORY, Node, Object, Regular};
use crate::listing::Listing;
use crate::locks::{LockTable, Owner};
use crate::scratch::PIECE_LEN;
use crate::uses::Opened;
use crate::{Caller, permission};

const CHANGEABLE_FLAGS: u32 = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;
const BAD_OFFSET: Error = error!(EINVAL, "the offset is out of range");

pub struct OpenFile {
    pub node: Node,
    pub object: Object,
    /// The items of epoll sets that watch it.
    pub(super) watchers: Mutex<Vec<Arc<Item>>>,
    /// Set once a lock is asked for through it.
    pub(super) locks: Once<&'static LockTable>,
    /// Set if it was opened by name.
    pub(super) opened: Once<Opened>,
    pub(super) async_io: Once<Arc<AsyncIo>>,
    /// Whether its first change must take the set-id bits from the file.
    pub(super) clears_set_id: AtomicBool,
    /// Held through a whole write to a stream that is a regular file on the host.
    stream_gate: Mutex<()>,
    flags: AtomicU32,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    position: u64,
    listing: Option<Listing>,
}

impl OpenFile {
    pub fn new(node: Node, object: Object, flags: u32) -> Arc<Self> {
        let (flags, cursor) = (AtomicU32::new(flags), Mutex::new(Cursor::default()));
        Arc::new(Self {
            node,
            object,
            watchers: Mutex::default(),
            locks: Once::new(),
            opened: Once::new(),
            async_io: Once::new(),
            clears_set_id: AtomicBool::new(false),
            stream_gate: Mutex::new(()),
            flags,
            cursor,
        })
    }

    pub fn flags(&self) -> u32 {
        self.flags.load(Ordering::Relaxed)
    }

    /// Takes from `flags` those that `F_SETFL` can change.
    pub fn set_flags(&self, flags: u32) -> Result<()> {
        let flags = self.flags() & !CHANGEABLE_FLAGS | flags & CHANGEABLE_FLAGS;
        if let Object::Channel(channel) = &self.object {
            channel.set_flags(flags)?;
        }
        self.flags.store(flags, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn set_flag(&self, flag: u32, is_on: bool) {
        self.flags
            .update(Ordering::Relaxed, Ordering::Relaxed, |flags| {
                flags & !flag | bits_if(is_on, flag)
            });
    }

    /// Tells inotify.
    pub fn announce(&self, event: u32) {
        if let Some(opened) = self.opened.get() {
            opened.vfs.watches.notify(&self.node, event);
        }
    }

    fn before_change(&self) -> Result<()> {
        if self.clears_set_id.load(Ordering::Relaxed) {
            permission::clear_set_id(&*self.node)?;
            self.clears_set_id.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Where a write with these status flags would start, if it is a regular file.
    pub fn write_start(&self, offset: Option<u64>, flags: u32) -> Result<Option<u64>> {
        match &self.object {
            Object::Regular(file) if flags & O_APPEND != 0 => file.size().map(Some),
            Object::Regular(_) => Ok(Some(offset.unwrap_or_else(|| self.cursor.lock().position))),
            _ => Ok(None),
        }
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        match &self.object {
            Object::Regular(file) => {
                file.check_resize(size)?;
                self.before_change()?;
                file.pages().resize(size)?;
            }
            Object::Channel(channel) => channel.resize(size)?,
            Object::Directory(_) | Object::Path => return Err(IS_A_DIRECTORY),
        }
        self.announce(IN_MODIFY);
        Ok(())
    }

    pub fn is_readable(&self) -> bool {
        matches!(self.flags() & O_ACCMODE, O_RDONLY | O_RDWR)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.flags() & O_ACCMODE, O_WRONLY | O_RDWR)
    }

    pub fn channel(&self) -> Option<&Arc<dyn Channel>> {
        match &self.object {
            Object::Channel(channel) => Some(channel),
            _ => None,
        }
    }

    /// Its channel, if that is a `T`.
    pub fn channel_as<T: Channel>(&self) -> Option<&T> {
        let any: &dyn Any = &**self.channel()?;
        any.downcast_ref()
    }

    pub fn queue(&self) -> Option<&WaitQueue> {
        self.channel()?.queue()
    }

    /// The `POLL*` bits that hold now.
    pub fn poll(&self, caller: &dyn Caller) -> u32 {
        self.channel()
            .map_or(READABLE | WRITABLE, |channel| channel.poll_as(caller))
    }

    pub fn may_block(&self) -> bool {
        self.channel().is_some_and(|channel| channel.may_block())
    }

    pub fn keeps_records(&self) -> bool {
        self.channel()
            .is_some_and(|channel| channel.keeps_records())
    }

    /// What is held through a whole write, so that the pieces of two do not interleave. Nobody may
    /// wait for it with a turn.
    pub fn write_gate(&self) -> Option<&Mutex<()>> {
        match &self.object {
            Object::Regular(file) => Some(&file.cache().write_gate),
            _ => (self.node.is_on_host() && !self.may_block()).then_some(&self.stream_gate),
        }
    }

    /// The most bytes to read or write in one step.
    pub fn piece_len(&self) -> usize {
        match &self.object {
            Object::Regular(file) => file.piece_len(),
            _ => PIECE_LEN,
        }
    }

    /// Runs a transfer at `offset`, or else at the position, which then moves past it.
    fn transfer(
        &self,
        offset: Option<u64>,
        len: usize,
        action: impl FnOnce(u64) -> Result<Range<u64>>,
    ) -> Result<usize> {
        let checked = |start: u64| match start.checked_add(len as u64) {
            Some(..=MAX_FILE_SIZE) => action(start),
            _ => Err(BAD_OFFSET),
        };
        let moved = if let Some(offset) = offset {
            checked(offset)?
        } else {
            let mut cursor = self.cursor.lock();
            checked(cursor.position).inspect(|moved| cursor.position = moved.end)?
        };
        Ok(at_most(moved.end - moved.start, len))
    }

    pub fn read(&self, caller: &dyn Caller, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        match &self.object {
            Object::Regular(file) => self.transfer(offset, into.len(), |start| {
                Ok(start..start + file.pages().read(start, into)? as u64)
            }),
            Object::Channel(channel) => run(caller, &**channel, Direction::Read, || {
                channel.read_as(caller, offset, into)
            }),
            Object::Directory(_) => Err(IS_A_DIRECTORY),
            Object::Path => Err(NOT_OPEN),
        }
    }

    /// Writes as a file with these status flags does.
    pub fn write(
        &self,
        caller: &dyn Caller,
        offset: Option<u64>,
        bytes: &[u8],
        flags: u32,
    ) -> Result<usize> {
        match &self.object {
            Object::Regular(_) if bytes.is_empty() => Ok(0),
            Object::Regular(file) => self.transfer(offset, bytes.len(), |start| {
                let position = if flags & O_APPEND == 0 {
                    Position::At(start)
                } else {
                    Position::End
                };
                let from = || {
                    if flags & O_APPEND == 0 {
                        Ok(start)
                    } else {
                        file.size()
                    }
                };
                file.check_write(|| Ok(from()? + bytes.len() as u64))?;
                self.before_change()?;
                file.pages().write(position, bytes)
            }),
            Object::Channel(channel) => run(caller, &**channel, Direction::Write, || {
                channel.write_as(caller, offset, bytes)
            }),
            Object::Directory(_) | Object::Path => Err(NOT_OPEN),
        }
    }

    /// The bytes of a regular file after `offset`, or else after the position.
    pub fn remaining(&self, offset: Option<u64>) -> Result<Option<u64>> {
        let Object::Regular(file) = &self.object else {
            return Ok(None);
        };
        let start = offset.unwrap_or_else(|| self.cursor.lock().position);
        Ok(Some(file.size()?.saturating_sub(start)))
    }

    pub fn seek(&self, to: Seek) -> Result<u64> {
        if let Object::Channel(channel) = &self.object {
            return channel.seek(to);
        }
        let find = |file: &Arc<dyn Regular>, extent, from: i64| {
            let from = u64::try_from(from).map_err(|_| error!(ENXIO, "a negative offset"))?;
            file.pages().write_back(from..MAX_FILE_SIZE)?;
            file.find(extent, from)
        };
        let mut cursor = self.cursor.lock();
        let (base, distance) = match (to, &self.object) {
            (Seek::Start(distance), _) => (0, distance),
            (Seek::Current(distance), _) => (cursor.position, distance),
            (Seek::End(distance), Object::Regular(file)) => (file.size()?, distance),
            (Seek::Data(from), Object::Regular(file)) => (find(file, Extent::Data, from)?, 0),
            (Seek::Hole(from), Object::Regular(file)) => (find(file, Extent::Hole, from)?, 0),
            _ => return Err(BAD_OFFSET),
        };
        let position = base
            .checked_add_signed(distance)
            .filter(|&at| at <= MAX_FILE_SIZE);
        cursor.position = position.ok_or(BAD_OFFSET)?;
        Ok(cursor.position)
    }

    /// The next entries of a directory, in at most `room` bytes.
    pub fn read_entries(&self, room: usize) -> Result<Vec<u8>> {
        let Object::Directory(directory) = &self.object else {
            return Err(NOT_A_DIRECTORY);
        };
        let cursor = &mut *self.cursor.lock();
        let listing = match &mut cursor.listing {
            Some(listing) if cursor.position != 0 => listing,
            stale => {
                let status = directory.status()?;
                ensure!(status.links != 0, ENOENT, "the directory is removed");
                let parent = directory.place().parent().map(|parent| parent.status());
                let mut listing = Listing::default();
                listing.push(status.inode, S_IFDIR, b".")?;
                listing.push(parent.unwrap_or(Ok(status))?.inode, S_IFDIR, b"..")?;
                directory.clone().list(&mut listing)?;
                stale.insert(listing)
            }
        };
        let (records, count) = listing.records(cursor.position, room)?;
        let mut copy = zeroed(records.len())?;
        copy.copy_from_slice(records);
        cursor.position += count;
        Ok(copy)
    }

    pub fn allocate(&self, mode: Allocation, range: Range<u64>) -> Result<()> {
        let Object::Regular(file) = &self.object else {
            ensure!(
                !self.may_block(),
                ESPIPE,
                "a stream has no room to set aside"
            );
            return Err(error!(ENODEV, "not a regular file"));
        };
        match mode {
            Allocation::PunchHole => file.check_write(|| Ok(0))?,
            _ => file.check_resize(range.end.max(file.size()?))?,
        }
        self.before_change()?;
        file.pages().allocate(mode, range)
    }

    pub fn sync(&self) -> Result<()> {
        match &self.object {
            Object::Regular(file) => file.pages().sync(),
            Object::Directory(directory) => directory.sync(),
            Object::Channel(channel) => channel.sync(),
            Object::Path => Err(NOT_OPEN),
        }
    }

    pub fn mappable(&self) -> Result<Mappable> {
        ensure!(self.is_readable(), EACCES, "not open for reading");
        let mappable = match &self.object {
            Object::Regular(file) => file.can_be_mapped().then(|| Mappable::File {
                content: file.clone(),
                writable: self.is_writable() && !file.is_sealed_against_writes(),
            }),
            Object::Channel(channel) => channel.is_zeros().then(|| Mappable::Zero {
                writable: self.is_writable(),
            }),
            Object::Directory(_) | Object::Path => None,
        };
        mappable.ok_or(error!(ENODEV, "the file cannot be mapped"))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.release_lease();
        self.announce(if self.is_writable() {
            IN_CLOSE_WRITE
        } else {
            IN_CLOSE_NOWRITE
        });
        for item in mem::take(self.watchers.get_mut()) {
            item.detach(self);
        }
        if let Some(locks) = self.locks.get() {
            locks.release(self, Owner::description(self));
            locks.release(self, Owner::whole(self));
        }
    }
}

/// Runs a transfer on a channel, without the turn if it can block in the host.
fn run<T>(
    caller: &dyn Caller,
    channel: &dyn Channel,
    direction: Direction,
    transfer: impl FnOnce() -> T,
) -> T {
    if channel.blocks_in_host(direction) {
        caller.blocking(transfer)
    } else {
        transfer()
    }
}
