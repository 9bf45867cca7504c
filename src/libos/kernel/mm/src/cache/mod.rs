//! The page cache: the one owner of a file's pages, for `read`, `write` and every mapping.
//!
//! An EPC page has one address, so the current copy of a file's page is in one of three places:
//!
//! | The page | Is |
//! |---|---|
//! | Loaded in a writable shared mapping | There. `read` copies from it, and `write` to it |
//! | The image's, and read more than once | In a [`clean`] page |
//! | Any other | With its [`Content`]: a store's blocks, a file in memory, or the host |
//!
//! Writes go through to the `Content` at once. What programs store through a mapping reaches it
//! when it is written back, which no read ever causes. Other mappings hold copies, and the cache
//! discards those of read-only shared mappings when the file changes. Those of a program's code are
//! [`kept`] for its next run.

mod budget;
mod clean;
mod kept;
mod mapped;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;

use bellows_abi::file_call::Allocation;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::rt::{Mutex, RwLock};

pub use self::budget::CacheBudget;
pub(crate) use self::clean::CleanPages;
use self::clean::FileCopies;
pub(crate) use self::kept::{Extent, KeptExtents, Leftovers};
use self::mapped::Mapped;
pub(crate) use self::mapped::Window;
use crate::stubs::Stubs;
use crate::timeshare::SpaceInner;
use crate::{Content, Memory};

const PAGE: u64 = PAGE_SIZE as u64;

/// What is known of one file's pages.
pub struct PageCache {
    /// For a write that comes in several pieces. It is taken before every other lock.
    pub write_gate: Mutex<()>,
    memory: &'static Memory,
    /// Held for reading across a read of the file, and for writing across any change.
    mapped: RwLock<Mapped>,
    copies: Mutex<Weak<FileCopies>>,
    views: Mutex<Vec<Weak<View>>>,
    /// Stubs belong to no space, so that siblings that run the same code agree on it.
    pub(crate) stubs: Mutex<Vec<Weak<Stubs>>>,
}

/// A place where a process has the file mapped shared, for as long as an area refers to it.
pub struct View {
    pub(crate) space: Weak<SpaceInner>,
    pub(crate) bias: usize,
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Eq for View {}

impl PageCache {
    pub fn new(memory: &'static Memory) -> Self {
        Self {
            write_gate: Mutex::new(()),
            memory,
            mapped: RwLock::default(),
            copies: Mutex::default(),
            views: Mutex::default(),
            stubs: Mutex::default(),
        }
    }

    pub(crate) fn add_view(&self, space: &Arc<SpaceInner>, bias: usize) -> Arc<View> {
        let (space, mut views) = (Arc::downgrade(space), self.views.lock());
        views.retain(|view| view.strong_count() > 0);
        let mut live = views.iter().filter_map(Weak::upgrade);
        let known = live.find(|view| view.bias == bias && view.space.ptr_eq(&space));
        known.unwrap_or_else(|| {
            let view = Arc::new(View { space, bias });
            views.push(Arc::downgrade(&view));
            view
        })
    }

    /// Whether any process has the file mapped shared.
    pub fn is_shared(&self) -> bool {
        !self.mapped.read().is_empty()
    }

    pub(crate) fn views(&self) -> Vec<Arc<View>> {
        self.views.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// Where a write goes.
#[derive(Clone, Copy)]
pub enum Position {
    At(u64),
    End,
}

/// A file, as every reader and writer sees it.
#[derive(Clone, Copy)]
pub struct FilePages<'a> {
    content: &'a dyn Content,
    cache: &'a PageCache,
}

impl<'a> FilePages<'a> {
    pub fn of(content: &'a dyn Content) -> Self {
        let cache = content.cache();
        Self { content, cache }
    }

    /// Reads, coming up short only at the end of the file.
    pub fn read(self, offset: u64, into: &mut [u8]) -> Result<usize> {
        self.read_locked(&self.cache.mapped.read(), offset, into)
    }

    fn read_locked(self, mapped: &Mapped, offset: u64, into: &mut [u8]) -> Result<usize> {
        let len = self.read_unmapped(offset, into)?;
        self.read_mapped(mapped, offset, &mut into[..len])?;
        Ok(len)
    }

    /// Writes, and returns where the bytes went.
    pub fn write(self, position: Position, bytes: &[u8]) -> Result<Range<u64>> {
        let mapped = &mut *self.cache.mapped.write();
        let old_size = self.size_if_mapped(mapped)?;
        let written = match position {
            Position::At(start) => start..start + self.content.write_at(start, bytes)? as u64,
            Position::End => self.content.append(bytes)?,
        };
        if let Some(old_size) = old_size.filter(|_| !written.is_empty()) {
            self.show_growth(mapped, old_size..written.start);
            self.show(mapped, written.clone(), Some(bytes));
        }
        Ok(written)
    }

    /// What this cuts off or brings in is zero in the mappings, and their pages past the end fault.
    pub fn resize(self, size: u64) -> Result<()> {
        let mapped = &mut *self.cache.mapped.write();
        let old_size = self.size_if_mapped(mapped)?;
        self.content.resize(size)?;
        match old_size {
            Some(old) if size < old => self.show_hole(mapped, size..old.next_multiple_of(PAGE)),
            Some(old) => self.show_growth(mapped, old..size),
            None => {}
        }
        Ok(())
    }

    pub fn allocate(self, mode: Allocation, range: Range<u64>) -> Result<()> {
        let mapped = &mut *self.cache.mapped.write();
        let old_size = self.size_if_mapped(mapped)?;
        self.content.allocate(mode, range.clone())?;
        match (old_size, mode) {
            (Some(old), Allocation::Extend) => self.show_growth(mapped, old..range.end),
            (Some(_), Allocation::PunchHole) => self.show_hole(mapped, range),
            _ => {}
        }
        Ok(())
    }

    /// Writes back, and makes the file durable.
    pub fn sync(self) -> Result<()> {
        self.write_back(0..u64::MAX)?;
        self.content.sync()
    }

    fn size_if_mapped(self, mapped: &Mapped) -> Result<Option<u64>> {
        (!mapped.is_empty())
            .then(|| self.content.size())
            .transpose()
    }
}
