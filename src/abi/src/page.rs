//! Pages, ranges of pages and their permissions.

use core::fmt;

use serde::{Deserialize, Serialize};

/// Bytes in a page.
pub const PAGE_SIZE: usize = 4096;

bitflags::bitflags! {
    /// Page permissions. The bits are those of both SECINFO and `mprotect`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Perms: u8 {
        /// Loads are allowed.
        const READ = 1;
        /// Stores are allowed.
        const WRITE = 2;
        /// Instruction fetches are allowed.
        const EXEC = 4;
    }
}

impl Perms {
    /// What EAUG gives a page.
    pub const RW: Self = Self::READ.union(Self::WRITE);
}

/// Page-aligned enclave addresses, from `start` up to but not including `end`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(usize, usize)", into = "(usize, usize)")]
pub struct PageRange {
    start: usize,
    end: usize,
}

/// Two addresses that bound no range of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:#x}..{1:#x} is not a range of whole pages")]
pub struct NotPages(usize, usize);

impl PageRange {
    /// The range between two addresses that the caller has aligned and ordered.
    ///
    /// # Panics
    /// If it has not. Use [`PageRange::covering`] or `try_from` for outside input.
    #[must_use]
    pub const fn new(start: usize, end: usize) -> Self {
        assert!(Self::is_valid(start, end), "not a range of whole pages");
        Self { start, end }
    }

    /// `len` bytes from `start`, on the terms of [`PageRange::new`].
    #[must_use]
    pub const fn sized(start: usize, len: usize) -> Self {
        Self::new(start, start + len)
    }

    /// The page that holds `address`.
    #[must_use]
    pub const fn page_of(address: usize) -> Self {
        Self::sized(page_floor(address), PAGE_SIZE)
    }

    /// The pages that hold `len` bytes at `address`, unless they would wrap around.
    #[must_use]
    pub fn covering(address: usize, len: usize) -> Option<Self> {
        let end = address
            .checked_add(len)?
            .checked_next_multiple_of(PAGE_SIZE)?;
        Some(Self::new(page_floor(address), end))
    }

    const fn is_valid(start: usize, end: usize) -> bool {
        start <= end && (start | end).is_multiple_of(PAGE_SIZE)
    }

    /// The first address.
    #[must_use]
    pub const fn start(self) -> usize {
        self.start
    }

    /// The address after the last.
    #[must_use]
    pub const fn end(self) -> usize {
        self.end
    }

    /// The length in bytes.
    #[must_use]
    pub const fn len(self) -> usize {
        self.end - self.start
    }

    /// The length in pages.
    #[must_use]
    pub const fn page_count(self) -> usize {
        self.len() / PAGE_SIZE
    }

    /// Whether there is no page.
    #[must_use]
    pub const fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Whether `address` is inside.
    #[must_use]
    pub const fn contains(self, address: usize) -> bool {
        self.start <= address && address < self.end
    }

    /// Whether all of `other` is inside.
    #[must_use]
    pub const fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The pages in both, which may be none.
    #[must_use]
    pub fn intersect(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self::new(start, self.end.min(other.end).max(start))
    }

    /// Whether a page is in both.
    #[must_use]
    pub fn overlaps(self, other: Self) -> bool {
        !self.intersect(other).is_empty()
    }

    /// The first `count` pages, or all if there are fewer.
    #[must_use]
    pub fn first_pages(self, count: usize) -> Self {
        Self::sized(self.start, count.min(self.page_count()) * PAGE_SIZE)
    }

    /// The address of each page.
    pub fn pages(self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        (self.start..self.end).step_by(PAGE_SIZE)
    }

    /// The range cut into pieces of at most `count` pages.
    pub fn pieces(self, count: usize) -> impl Iterator<Item = Self> {
        (self.start..self.end)
            .step_by(count * PAGE_SIZE)
            .map(move |start| Self::new(start, self.end).first_pages(count))
    }
}

impl TryFrom<(usize, usize)> for PageRange {
    type Error = NotPages;

    fn try_from((start, end): (usize, usize)) -> Result<Self, NotPages> {
        Self::is_valid(start, end)
            .then_some(Self { start, end })
            .ok_or(NotPages(start, end))
    }
}

impl From<PageRange> for (usize, usize) {
    fn from(range: PageRange) -> Self {
        (range.start, range.end)
    }
}

impl fmt::Debug for PageRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x}", self.start, self.end)
    }
}

/// The start of the page that holds `address`.
#[must_use]
pub const fn page_floor(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}
