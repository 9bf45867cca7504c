//! The bytes of a file: written pages, over zeros.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use core::ops::Range;

use bellows_base::buffer::at_most;
use bellows_base::ensure;
use bellows_base::errno::Result;

use super::space::{Lifetime, PAGE, PAGE_LEN, Page};
use crate::inode::{Extent, MAX_FILE_SIZE};

pub struct Data {
    lifetime: Lifetime,
    size: u64,
    /// By index. Their bytes past `size` are zero.
    pages: BTreeMap<u64, Page>,
}

impl Data {
    pub fn new(lifetime: Lifetime) -> Self {
        Self {
            lifetime,
            size: 0,
            pages: BTreeMap::new(),
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The number of pages that are not holes.
    pub fn pages(&self) -> u64 {
        self.pages.len() as u64
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> usize {
        let len = at_most(self.size.saturating_sub(offset), into.len());
        let mut done = 0;
        while done < len {
            let at = offset + done as u64;
            let within = within_page(at, len - done);
            let part = &mut into[done..][..within.len()];
            match self.pages.get(&(at / PAGE)) {
                Some(page) => part.copy_from_slice(&page[within]),
                None => part.fill(0),
            }
            done += part.len();
        }
        len
    }

    /// Comes up short if only some pages can be had.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<usize> {
        ensure!(
            offset < MAX_FILE_SIZE,
            EFBIG,
            "the file is as large as it can be"
        );
        let len = at_most(MAX_FILE_SIZE - offset, bytes.len());
        let mut done = 0;
        while done < len {
            let at = offset + done as u64;
            let part = match self.page(at / PAGE) {
                Ok(page) => &mut page[within_page(at, len - done)],
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            };
            part.copy_from_slice(&bytes[done..][..part.len()]);
            done += part.len();
            self.size = self.size.max(offset + done as u64);
        }
        Ok(done)
    }

    /// A page to change.
    fn page(&mut self, index: u64) -> Result<&mut Page> {
        Ok(match self.pages.entry(index) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Page::zeroed(self.lifetime)?),
        })
    }

    pub fn resize(&mut self, size: u64) {
        if size <= self.size {
            self.remove_pages(size.div_ceil(PAGE)..u64::MAX);
            if let Some(page) = self.pages.get_mut(&(size / PAGE)) {
                page[within_page(size, PAGE_LEN)].fill(0);
            }
        }
        self.size = size;
    }

    /// Allocates nothing, so that it works on a full heap.
    fn remove_pages(&mut self, indices: Range<u64>) {
        self.pages.extract_if(indices, |_, _| true).for_each(drop);
    }

    /// Gives `range` its pages, so that writes to it cannot fail. A failure changes nothing.
    pub fn allocate(&mut self, range: Range<u64>) -> Result<()> {
        let mut added = BTreeMap::new();
        for index in page_indices(&range).filter(|index| !self.pages.contains_key(index)) {
            added.insert(index, Page::zeroed(self.lifetime)?);
        }
        self.pages.extend(added);
        Ok(())
    }

    pub fn punch_hole(&mut self, range: Range<u64>) {
        let whole = range.start.div_ceil(PAGE)..range.end / PAGE;
        if !whole.is_empty() {
            self.remove_pages(whole);
        }
        for (index, page) in self.pages.range_mut(page_indices(&range)) {
            let start = range.start.max(index * PAGE);
            page[within_page(start, at_most(range.end - start, PAGE_LEN))].fill(0);
        }
    }

    pub fn find(&self, extent: Extent, from: u64) -> Option<u64> {
        if from >= self.size {
            return None;
        }
        let first = from / PAGE;
        let mut written = self.pages.range(first..).map(|(&index, _)| index);
        match extent {
            Extent::Data => Some(from.max(written.next()? * PAGE)).filter(|&at| at < self.size),
            Extent::Hole => {
                let run = written
                    .zip(first..)
                    .take_while(|(index, next)| index == next)
                    .count();
                Some(((first + run as u64) * PAGE).clamp(from, self.size))
            }
        }
    }
}

/// The part of its page that `len` bytes at `offset` cover.
fn within_page(offset: u64, len: usize) -> Range<usize> {
    let start = at_most(offset % PAGE, PAGE_LEN);
    start..PAGE_LEN.min(start + len)
}

fn page_indices(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}
