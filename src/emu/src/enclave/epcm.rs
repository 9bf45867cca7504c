//! The EPCM, with the driver's record of each page beside it.
//!
//! It is a radix tree whose nodes are made on first use and never freed, so lookups take no lock
//! and its size follows the pages touched.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16};

use crate::arch::X;
use crate::arch::{MODIFIED, PAGE, PENDING, R, REG, RWX, TYPE};
use crate::protection_keys::KEY;

/// Set from EMODT or EMODPR until the following ETRACK cycle closes.
pub const UNTRACKED: u16 = 0x40;
/// Set while a leaf works on the page.
const CLAIMED: u16 = 0x80;

const FAN_OUT: usize = 512;
const CHUNK_BYTES: usize = FAN_OUT * PAGE;
const DIRECTORY_BYTES: usize = FAN_OUT * CHUNK_BYTES;
const REGION_BYTES: usize = FAN_OUT * DIRECTORY_BYTES;

type Chunk = [Page; FAN_OUT];
type Directory = [OnceLock<Box<Chunk>>; FAN_OUT];
type Region = [OnceLock<Box<Directory>>; FAN_OUT];

/// Where a page is. In an unlimited EPC it is always `Accessed`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residency {
    /// In the EPC, and used since the reclaimer last looked.
    Accessed,
    /// In the EPC, and to be evicted at its next turn.
    Idle,
    Evicted,
}

#[derive(Default)]
pub struct Page {
    /// SECINFO flags and the two bits above. Zero means that there is no page.
    flags: AtomicU16,
    /// The protection and the key of the mapping over it. Written under the driver's mutex.
    mapping: AtomicU16,
    /// The most that the driver lets a mapping have. Written under the driver's mutex.
    ceiling: AtomicU16,
    residency: AtomicU8,
    /// Whether its code must be looked through before it runs.
    is_unchecked: AtomicBool,
}

impl Page {
    pub fn flags(&self) -> u16 {
        self.flags.load(Acquire) & !CLAIMED
    }

    pub fn ceiling(&self) -> u16 {
        self.ceiling.load(Acquire)
    }

    pub fn set_ceiling(&self, ceiling: u16) {
        self.ceiling.store(ceiling, Release);
    }

    pub fn set_mapping(&self, protection: u16) {
        self.mapping.store(protection, Release);
    }

    /// What the page table entry allows. The driver maps nothing for a mapping above the ceiling,
    /// and on x86 whatever is mapped can be read.
    pub fn pte(&self) -> u16 {
        let mapping = self.mapping.load(Acquire) & RWX;
        if mapping == 0 || mapping & !self.ceiling() != 0 {
            0
        } else {
            mapping | R
        }
    }

    /// The protection key in that entry, in the bits of [`KEY`].
    pub fn key(&self) -> u16 {
        self.mapping.load(Acquire) & KEY
    }

    /// What the EPCM lets enclave code do.
    pub fn permissions(&self) -> u16 {
        let flags = self.flags();
        if flags & (TYPE | PENDING | MODIFIED) == REG {
            flags & RWX
        } else {
            0
        }
    }

    /// The most that the host's protection may allow, with the key that it must then have.
    pub fn grantable(&self) -> u16 {
        let withheld = if self.is_unchecked() { X } else { 0 };
        match self.residency() {
            Residency::Accessed => match self.permissions() & self.pte() & !withheld {
                0 => 0,
                allowed => allowed | self.key(),
            },
            Residency::Idle | Residency::Evicted => 0,
        }
    }

    pub fn is_unchecked(&self) -> bool {
        self.is_unchecked.load(Acquire)
    }

    pub fn mark_checked(&self) {
        self.is_unchecked.store(false, Release);
    }

    pub fn residency(&self) -> Residency {
        match self.residency.load(Acquire) {
            0 => Residency::Accessed,
            1 => Residency::Idle,
            _ => Residency::Evicted,
        }
    }

    /// Says whether the page was at `from`, and so has changed.
    pub fn change_residency(&self, from: Residency, to: Residency) -> bool {
        (self.residency)
            .compare_exchange(from as u8, to as u8, AcqRel, Acquire)
            .is_ok()
    }

    /// Takes the page for one leaf, unless another is working on it.
    pub fn claim(&self) -> Option<Claim<'_>> {
        let flags = self.flags.fetch_or(CLAIMED, AcqRel);
        (flags & CLAIMED == 0).then(|| Claim {
            page: self,
            flags,
            original: flags,
        })
    }

    pub fn mark_tracked(&self) {
        self.flags.fetch_and(!UNTRACKED, AcqRel);
    }

    pub fn invalidate(&self) {
        self.flags.store(0, Release);
    }
}

/// A leaf's hold on a page. Changes to `flags` reach the EPCM on drop.
pub struct Claim<'a> {
    page: &'a Page,
    original: u16,
    pub flags: u16,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // ETRACK and EREMOVE take no claim, so only this leaf's own changes may be written.
        let changed = self.flags ^ self.original;
        let _ = self.page.flags.fetch_update(AcqRel, Acquire, |now| {
            (now & CLAIMED != 0).then_some((now & !(changed | CLAIMED)) | (self.flags & changed))
        });
    }
}

pub struct Epcm {
    base: usize,
    /// Whether new pages are unchecked.
    checks_code: bool,
    regions: Box<[OnceLock<Box<Region>>]>,
}

impl Epcm {
    pub fn new(range: &Range<usize>, checks_code: bool) -> Self {
        let regions = (0..range.len().div_ceil(REGION_BYTES)).map(|_| OnceLock::new());
        Self {
            base: range.start,
            checks_code,
            regions: regions.collect(),
        }
    }

    /// The valid page that holds `address`.
    pub fn page(&self, address: usize) -> Option<&Page> {
        self.find(address.checked_sub(self.base)?).ok()
    }

    /// The valid page at `offset`, or else the aligned size of the hole around it.
    fn find(&self, offset: usize) -> Result<&Page, usize> {
        let region = self.regions.get(offset / REGION_BYTES);
        let region = region.and_then(OnceLock::get).ok_or(REGION_BYTES)?;
        let directory = region[offset / DIRECTORY_BYTES % FAN_OUT]
            .get()
            .ok_or(DIRECTORY_BYTES)?;
        let chunk = directory[offset / CHUNK_BYTES % FAN_OUT]
            .get()
            .ok_or(CHUNK_BYTES)?;
        let page = &chunk[offset / PAGE % FAN_OUT];
        if page.flags() == 0 {
            Err(PAGE)
        } else {
            Ok(page)
        }
    }

    /// The valid pages of a page-aligned range, with their addresses.
    pub fn pages(&self, range: Range<usize>) -> impl Iterator<Item = (usize, &Page)> {
        let mut offset = range.start.saturating_sub(self.base);
        let end = range
            .end
            .saturating_sub(self.base)
            .min(self.regions.len() * REGION_BYTES);
        std::iter::from_fn(move || {
            while offset < end {
                match self.find(offset) {
                    Ok(page) => {
                        offset += PAGE;
                        return Some((self.base + offset - PAGE, page));
                    }
                    Err(hole) => offset = (offset + 1).next_multiple_of(hole),
                }
            }
            None
        })
    }

    /// Makes a page valid. `address` must be a hole in the enclave.
    pub fn insert(&self, address: usize, flags: u16, ceiling: u16, mapping: u16) {
        let offset = address - self.base;
        let region = self.regions[offset / REGION_BYTES].get_or_init(empty_node);
        let directory = region[offset / DIRECTORY_BYTES % FAN_OUT].get_or_init(empty_node);
        let chunk = directory[offset / CHUNK_BYTES % FAN_OUT].get_or_init(empty_node);
        let page = &chunk[offset / PAGE % FAN_OUT];
        page.set_ceiling(ceiling);
        page.set_mapping(mapping);
        page.residency.store(Residency::Accessed as u8, Release);
        page.is_unchecked.store(self.checks_code, Release);
        page.flags.store(flags, Release);
    }
}

/// Built on the heap, since a host thread may add a page from a small signal stack.
fn empty_node<T: Default>() -> Box<[T; FAN_OUT]> {
    let node: Box<[T]> = (0..FAN_OUT).map(|_| T::default()).collect();
    node.try_into().ok().expect("the length is FAN_OUT")
}
