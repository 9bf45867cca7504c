//! A process's table of descriptors.
//!
//! Closing a file can call the host, so files are dropped only after the table is unlocked.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use bellows_rt::Mutex;

use super::inode::Object;
use super::open_file::OpenFile;
use super::reserve;
use crate::errno::{Error, Result, ensure, error};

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

struct Slot {
    file: Arc<OpenFile>,
    on_exec: OnExec,
}

pub struct Descriptors(Mutex<Vec<Option<Slot>>>);

impl Default for Descriptors {
    fn default() -> Self {
        Self(Mutex::new(Vec::new()))
    }
}

impl Descriptors {
    fn with_slot<T>(&self, fd: i32, action: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        let mut slots = self.0.lock();
        let slot = slots.get_mut(index(fd)?).and_then(Option::as_mut);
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
        self.0.lock().len()
    }

    /// Fails if `add` would find no free descriptor.
    pub fn check_room(&self, limit: u64) -> Result<()> {
        first_free(&self.0.lock(), 0, limit).map(drop)
    }

    /// Gives `file` the first free descriptor from `least` on that is below `limit`.
    pub fn add(
        &self,
        file: Arc<OpenFile>,
        on_exec: OnExec,
        least: usize,
        limit: u64,
    ) -> Result<u64> {
        let mut slots = self.0.lock();
        let fd = first_free(&slots, least, limit)?;
        *grow_to(&mut slots, fd)? = Some(Slot { file, on_exec });
        Ok(fd as u64)
    }

    /// Makes `fd` stand for `file`, closing what it stood for.
    pub fn replace(&self, fd: i32, file: Arc<OpenFile>, on_exec: OnExec) -> Result<()> {
        let old = grow_to(&mut self.0.lock(), index(fd)?)?.replace(Slot { file, on_exec });
        drop(old);
        Ok(())
    }

    pub fn close(&self, fd: i32) -> Result<()> {
        let old = self.0.lock().get_mut(index(fd)?).and_then(Option::take);
        old.map(drop).ok_or(NOT_OPEN)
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

fn first_free(slots: &[Option<Slot>], least: usize, limit: u64) -> Result<usize> {
    let fd = least
        + slots
            .iter()
            .skip(least)
            .take_while(|slot| slot.is_some())
            .count();
    ensure!((fd as u64) < limit, EMFILE, "too many open files");
    Ok(fd)
}

fn grow_to(slots: &mut Vec<Option<Slot>>, fd: usize) -> Result<&mut Option<Slot>> {
    if let Some(missing) = (fd + 1).checked_sub(slots.len()) {
        reserve(slots, missing)?;
        slots.resize_with(fd + 1, || None);
    }
    Ok(&mut slots[fd])
}
