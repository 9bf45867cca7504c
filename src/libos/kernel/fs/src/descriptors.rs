//! A process's table of descriptors.
//!
//! Closing a file can call the host, so files are dropped only after the table is unlocked.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use bellows_base::buffer::reserve;
use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::{ensure, error};

use crate::inode::Object;
use crate::open_file::OpenFile;

pub const NOT_OPEN: Error = error!(EBADF, "the descriptor is not open");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnExec {
    Keep,
    Close,
}

impl OnExec {
    /// `Close` if `flags` has `bit`.
    pub fn from_bit(flags: u32, bit: u32) -> Self {
        if flags & bit == 0 {
            Self::Keep
        } else {
            Self::Close
        }
    }
}

#[derive(Clone)]
struct Slot {
    file: Arc<OpenFile>,
    on_exec: OnExec,
}

#[derive(Default)]
pub struct Descriptors(Mutex<Table>);

#[derive(Default)]
struct Table {
    slots: Vec<Option<Slot>>,
    /// A bit for each slot that is taken, so that a search passes 64 at a step.
    taken: Vec<u64>,
}

impl Table {
    fn first_free(&self, least: usize, limit: u64) -> Result<usize> {
        let mut word = least / 64;
        let bits_of = |word: usize| self.taken.get(word).copied().unwrap_or(0);
        let mut bits = bits_of(word) | ((1 << (least % 64)) - 1);
        while bits == u64::MAX {
            word += 1;
            bits = bits_of(word);
        }
        let fd = word * 64 + bits.trailing_ones() as usize;
        ensure!((fd as u64) < limit, EMFILE, "too many open files");
        Ok(fd)
    }

    fn grow(&mut self, len: usize) -> Result<()> {
        if let Some(missing) = len.checked_sub(self.slots.len()) {
            reserve(&mut self.slots, missing)?;
            self.slots.resize(len, None);
            self.taken.resize(len.div_ceil(64), 0);
        }
        Ok(())
    }

    /// Fills a slot that exists, and returns the file that it held.
    fn put(&mut self, fd: usize, slot: Slot) -> Option<Arc<OpenFile>> {
        self.taken[fd / 64] |= 1 << (fd % 64);
        self.slots[fd].replace(slot).map(|old| old.file)
    }
}

impl Descriptors {
    pub fn duplicate(&self) -> Result<Self> {
        let (table, mut copy) = (self.0.lock(), Table::default());
        copy.grow(table.slots.len())?;
        copy.slots.clone_from_slice(&table.slots);
        copy.taken.copy_from_slice(&table.taken);
        Ok(Self(Mutex::new(copy)))
    }

    fn with_slot<T>(&self, fd: i32, action: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        let mut table = self.0.lock();
        let slot = table.slots.get_mut(index(fd)?).and_then(Option::as_mut);
        slot.map(action).ok_or(NOT_OPEN)
    }

    pub fn get(&self, fd: i32) -> Result<Arc<OpenFile>> {
        self.with_slot(fd, |slot| slot.file.clone())
    }

    /// The file, unless it was opened with `O_PATH`.
    pub fn usable(&self, fd: i32) -> Result<Arc<OpenFile>> {
        let file = self.get(fd)?;
        ensure!(
            !matches!(file.object, Object::Path),
            EBADF,
            "opened with O_PATH"
        );
        Ok(file)
    }

    pub fn on_exec(&self, fd: i32) -> Result<OnExec> {
        self.with_slot(fd, |slot| slot.on_exec)
    }

    pub fn set_on_exec(&self, fd: i32, on_exec: OnExec) -> Result<()> {
        self.with_slot(fd, |slot| slot.on_exec = on_exec)
    }

    /// A number above every open descriptor.
    pub fn bound(&self) -> usize {
        self.0.lock().slots.len()
    }

    /// Fails if `add` would, so that a call can fail before it has had an effect.
    pub fn check_room(&self, limit: u64) -> Result<()> {
        let mut table = self.0.lock();
        let fd = table.first_free(0, limit)?;
        table.grow(fd + 1)
    }

    /// Gives `file` the first free descriptor from `least` on that is below `limit`.
    pub fn add(
        &self,
        file: Arc<OpenFile>,
        on_exec: OnExec,
        least: usize,
        limit: u64,
    ) -> Result<i32> {
        let mut table = self.0.lock();
        let fd = table.first_free(least, limit)?;
        let number = i32::try_from(fd).map_err(|_| NOT_OPEN)?;
        table.grow(fd + 1)?;
        table.put(fd, Slot { file, on_exec });
        Ok(number)
    }

    /// Makes `fd` stand for `file`, and returns what it stood for.
    pub fn replace(
        &self,
        fd: i32,
        file: Arc<OpenFile>,
        on_exec: OnExec,
    ) -> Result<Option<Arc<OpenFile>>> {
        let (fd, mut table) = (index(fd)?, self.0.lock());
        table.grow(fd + 1)?;
        Ok(table.put(fd, Slot { file, on_exec }))
    }

    pub fn remove(&self, fd: i32) -> Result<Arc<OpenFile>> {
        let (fd, mut table) = (index(fd)?, self.0.lock());
        let old = table
            .slots
            .get_mut(fd)
            .and_then(Option::take)
            .ok_or(NOT_OPEN)?;
        table.taken[fd / 64] &= !(1 << (fd % 64));
        Ok(old.file)
    }

    /// The descriptors in `range` that may be open.
    pub fn within(&self, range: RangeInclusive<u32>) -> impl Iterator<Item = i32> {
        let count = self.bound().saturating_sub(*range.start() as usize);
        range.take(count).map(u32::cast_signed)
    }
}

fn index(fd: i32) -> Result<usize> {
    usize::try_from(fd).map_err(|_| NOT_OPEN)
}
