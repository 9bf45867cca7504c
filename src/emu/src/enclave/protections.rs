//! The host's page protections, kept as a cache of the EPCM and the page tables.
//!
//! A page is never more accessible than the model allows, but may be less. An access that faults
//! only for that reason is granted and retried, unseen by the enclave. That lets grants be batched,
//! and lets runs be dropped when the process nears `vm.max_map_count`.
//!
//! Only ranges that the device has mapped are ever granted, so mprotect touches no other memory.
#![allow(unsafe_code)]

use std::ops::Range;

use rangemap::RangeMap;

use super::epcm::Epcm;
use crate::arch::{PAGE, RWX, X, intersection};
use crate::protection_keys::{self, KEY};
use crate::{Options, sys};

const DEFAULT_MAX_MAP_COUNT: usize = 65_530;

/// Whether to fill the page tables of a granted range at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    Now,
    OnTouch,
}

pub struct Protections {
    /// Every run of pages that is not `PROT_NONE`, with its key.
    granted: RangeMap<usize, u16>,
    /// Whether any run has had a key.
    has_keys: bool,
    max_runs: usize,
    /// The number of threads inside, if access is to be revoked when there are none.
    visitors: Option<usize>,
}

impl Protections {
    pub fn new(options: &Options) -> Self {
        let max_map_count = std::fs::read_to_string("/proc/sys/vm/max_map_count")
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(DEFAULT_MAX_MAP_COUNT);
        Self {
            granted: RangeMap::new(),
            has_keys: false,
            // A run and the gap after it are two mappings. A quarter is left to the host.
            max_runs: max_map_count * 3 / 8,
            visitors: options.revoke_host_access.then_some(0),
        }
    }

    /// Makes the pages of `range` as accessible as the model allows.
    pub fn grant(&mut self, range: Range<usize>, epcm: &Epcm, fill: Fill) {
        if self.visitors == Some(0) {
            return;
        }
        let mut pages = (epcm.pages(range))
            .map(|(address, page)| (address, page.grantable()))
            .filter(|&(_, allowed)| allowed != 0)
            .peekable();
        while let Some((start, allowed)) = pages.next() {
            let mut end = start + PAGE;
            while pages.next_if_eq(&(end, allowed)).is_some() {
                end += PAGE;
            }
            self.set(start..end, allowed);
            if fill == Fill::Now {
                sys::populate(&(start..end));
            }
        }
    }

    /// Takes away all but `kept` from the pages of `range`.
    pub fn narrow(&mut self, range: &Range<usize>, kept: u16) {
        self.change(range, |granted| granted & (kept | KEY));
    }

    /// The same, and gives them another key.
    pub fn narrow_and_rekey(&mut self, range: &Range<usize>, kept: u16, key: u16) {
        self.change(range, |granted| granted & kept & RWX | key);
    }

    fn change(&mut self, range: &Range<usize>, change: impl Fn(u16) -> u16) {
        let runs: Vec<_> = (self.granted.overlapping(range))
            .filter(|&(_, &granted)| change(granted) != granted)
            .map(|(run, &granted)| (intersection(run, range), change(granted)))
            .collect();
        for (run, protection) in runs {
            self.set(run, protection);
        }
    }

    /// Records that `range` has been unmapped or mapped anew.
    pub fn forget(&mut self, range: Range<usize>) {
        self.granted.remove(range);
    }

    pub fn thread_entered(&mut self) {
        self.visitors = self.visitors.map(|count| count + 1);
    }

    pub fn thread_left(&mut self) {
        self.visitors = self.visitors.map(|count| count - 1);
        if self.visitors == Some(0) {
            self.narrow(&(0..usize::MAX), 0);
        }
    }

    fn set(&mut self, range: Range<usize>, protection: u16) {
        if self.granted.len() >= self.max_runs {
            self.evict();
        }
        while let Err(error) = self.protect(range.clone(), protection) {
            // The host has used more than its share of mappings.
            assert!(
                error.raw_os_error() == Some(libc::ENOMEM) && self.evict() > 0,
                "cannot protect enclave pages {range:x?}: {error}; check vm.max_map_count"
            );
        }
    }

    /// Drops the shortest quarter of the runs, and returns how many went. Dropping a whole run
    /// splits no mapping, so it works even at the limit.
    fn evict(&mut self) -> usize {
        let mut runs: Vec<_> = self.granted.iter().map(|(run, _)| run.clone()).collect();
        runs.sort_by_key(Range::len);
        runs.truncate(runs.len().div_ceil(4));
        runs.into_iter()
            .filter(|run| self.protect(run.clone(), 0).is_ok())
            .count()
    }

    fn protect(&mut self, range: Range<usize>, protection: u16) -> std::io::Result<()> {
        let (allowed, key) = (protection & RWX, protection_keys::number(protection));
        self.has_keys |= key != 0;
        // Linux chooses the key of execute-only memory. Gaps get one key, so that they merge.
        let key = (self.has_keys && allowed != X).then_some(if allowed == 0 { 0 } else { key });
        // SAFETY: the range is a mapping of the enclave, which no Rust reference points into.
        unsafe { sys::mprotect(&range, allowed, key) }?;
        match allowed {
            0 => self.granted.remove(range),
            _ => self.granted.insert(range, protection),
        }
        Ok(())
    }
}
