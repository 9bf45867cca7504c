//! mmap, mprotect and munmap of the device.
//!
//! The real mapping starts out inaccessible whatever was asked for; the protection that was asked
//! for is part of the model. Only ranges that the caller maps the device at are ever replaced.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libc::{EACCES, EINVAL, ENOMEM};

use super::{Device, valid};
use crate::arch::{PAGE, RWX, intersection};
use crate::costs::Event;
use crate::cpu::interrupt_threads;
use crate::enclave::Enclave;
use crate::meter::Meter;
use crate::protection_keys::{self, KEY};
use crate::stats::Cause;
use crate::sys::{self, errno};

const SAME_KEY: i32 = -1;

impl Device {
    /// Maps the device, and returns the address.
    ///
    /// # Safety
    /// As for mmap. Afterwards the range may be changed only through this device, while it is open.
    pub unsafe fn mmap(
        &self,
        address: usize,
        len: usize,
        prot: i32,
        flags: i32,
    ) -> io::Result<usize> {
        let protection = protection(prot)?;
        valid(len != 0)?;
        valid(matches!(
            flags & libc::MAP_TYPE,
            libc::MAP_SHARED | libc::MAP_SHARED_VALIDATE
        ))?;
        let mut meter = Meter::for_driver(&self.machine);
        let mut mappings = self.driver.lock(&mut meter);
        if flags & libc::MAP_FIXED != 0 {
            self.may_map(&span(address, len)?, protection)?;
        }
        let placement = flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE);
        let anonymous = placement | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let range = {
            // No grant may come between replacing the old mapping and forgetting it.
            let mut protections = self.enclave.get().map(|enclave| enclave.protections.lock());
            // SAFETY: the caller has given up whatever a fixed mapping replaces.
            let start = unsafe { sys::mmap(address, len, libc::PROT_NONE, anonymous, None) }?;
            let range = span(start, len)?;
            if let Err(error) = self
                .may_map(&range, protection)
                .and_then(|()| self.back(&range))
            {
                // SAFETY: the range was mapped just above.
                unsafe { sys::munmap(start, len) }?;
                return Err(error);
            }
            if let Some(protections) = &mut protections {
                protections.forget(range.clone());
            }
            range
        };
        mappings.insert(range.clone(), protection);
        self.update_page_tables(&range, protection);
        Ok(range.start)
    }

    /// Changes the protection of a mapping of the device.
    ///
    /// # Safety
    /// As for mprotect.
    pub unsafe fn mprotect(&self, address: usize, len: usize, prot: i32) -> io::Result<()> {
        // SAFETY: the caller's terms are passed on.
        unsafe { self.pkey_mprotect(address, len, prot, SAME_KEY) }
    }

    /// The same, and sets its protection key unless `key` is -1.
    ///
    /// # Safety
    /// As for mprotect.
    pub unsafe fn pkey_mprotect(
        &self,
        address: usize,
        len: usize,
        prot: i32,
        key: i32,
    ) -> io::Result<()> {
        let mut meter = Meter::for_driver(&self.machine);
        let (range, protection) = (span(address, len)?, protection(prot)?);
        if range.is_empty() {
            return Ok(());
        }
        let key = (key != SAME_KEY).then(|| self.key_bits(key)).transpose()?;
        let mut mappings = self.driver.lock(&mut meter);
        if mappings.gaps(&range).next().is_some() {
            return Err(errno(ENOMEM));
        }
        self.may_map(&range, protection)?;
        let parts: Vec<_> = match key {
            Some(key) => vec![(range, key)],
            None => (mappings.overlapping(&range))
                .map(|(part, old)| (intersection(part, &range), old & KEY))
                .collect(),
        };
        let mut pages = 0;
        // Parts that differed only in their protection are one change, with one shootdown.
        for run in parts.chunk_by(|(_, key), (_, next)| key == next) {
            let (range, key) = (run[0].0.start..run[run.len() - 1].0.end, run[0].1);
            mappings.insert(range.clone(), protection | key);
            pages += self.update_page_tables(&range, protection | key);
        }
        meter.spend(Event::Mprotect);
        meter.spend_many(Event::Pte, pages);
        Ok(())
    }

    fn key_bits(&self, number: i32) -> io::Result<u16> {
        let has_keys = protection_keys::image_offset().is_some()
            && !self.machine.options.lacks_protection_keys;
        let bits = protection_keys::bits(number).filter(|_| has_keys);
        let bits = bits.ok_or_else(|| errno(EINVAL))?;
        let number = protection_keys::number(bits);
        if self.known_keys.load(Relaxed) & 1 << number == 0 {
            sys::check_key(number)?;
            self.known_keys.fetch_or(1 << number, Relaxed);
        }
        Ok(bits)
    }

    /// Unmaps a range, whether or not the device is mapped there. It frees no EPC.
    ///
    /// # Safety
    /// As for munmap.
    pub unsafe fn munmap(&self, address: usize, len: usize) -> io::Result<()> {
        self.disown(address, len)?;
        // SAFETY: the caller has given the range up.
        unsafe { sys::munmap(address, len) }
    }

    /// Ends the device's mappings in a range, but keeps the addresses for the caller to map over.
    pub fn disown(&self, address: usize, len: usize) -> io::Result<()> {
        let range = span(address, len)?;
        valid(!range.is_empty())?;
        let mut meter = Meter::for_driver(&self.machine);
        let mut mappings = self.driver.lock(&mut meter);
        mappings.remove(range.clone());
        self.update_page_tables(&range, 0);
        Ok(())
    }

    /// Makes `enclave` this device's, and puts its memory behind the mappings made so far.
    pub(super) fn adopt(&self, enclave: &Arc<Enclave>, meter: &mut Meter) -> io::Result<()> {
        let mappings = self.driver.lock(meter);
        self.enclave.get_or_init(|| enclave.clone()).register();
        mappings.iter().try_for_each(|(range, _)| self.back(range))
    }

    /// Puts the enclave's memory behind the part of a mapping that lies in the enclave.
    fn back(&self, mapping: &Range<usize>) -> io::Result<()> {
        let Some(enclave) = self.enclave.get() else {
            return Ok(());
        };
        let range = intersection(mapping, &enclave.secs.range);
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: both callers pass a range that the device is mapped at.
        unsafe { enclave.memory.map(&range) }
    }

    fn may_map(&self, range: &Range<usize>, protection: u16) -> io::Result<()> {
        let refused = self.enclave.get().is_some_and(|enclave| {
            let outside = intersection(range, &enclave.secs.range) != *range;
            let mut pages = enclave.epcm.pages(range.clone());
            (outside && enclave.is_initialised())
                || pages.any(|(_, page)| protection & !page.ceiling() != 0)
        });
        if refused || sys::read_implies_exec() {
            Err(errno(EACCES))
        } else {
            Ok(())
        }
    }

    /// Returns how many pages the range has.
    pub(super) fn update_page_tables(&self, range: &Range<usize>, mapping: u16) -> u32 {
        let Some(enclave) = self.enclave.get() else {
            return 0;
        };
        let (mut lost, mut gained, mut is_rekeyed, mut count) = (0, 0, false, 0_u32);
        for (_, page) in enclave.epcm.pages(range.clone()) {
            let (before, key) = (page.pte(), page.key());
            page.set_mapping(mapping);
            lost |= before & !page.pte();
            gained |= page.pte() & !before & page.permissions();
            is_rekeyed |= before != 0 && key != page.key();
            count = count.saturating_add(1);
        }
        // Linux flushes an entry whose key changes, even to one that allows more.
        if lost != 0 || is_rekeyed {
            let mut protections = enclave.protections.lock();
            protections.narrow_and_rekey(range, !lost, mapping & KEY);
            drop(protections);
            interrupt_threads(enclave, Cause::Shootdown);
        }
        if gained != 0 {
            enclave.grant_mapped(range.clone());
        }
        count
    }
}

fn protection(prot: i32) -> io::Result<u16> {
    u16::try_from(prot)
        .ok()
        .filter(|bits| bits & !RWX == 0)
        .ok_or_else(|| errno(EINVAL))
}

fn span(address: usize, len: usize) -> io::Result<Range<usize>> {
    valid(address.is_multiple_of(PAGE))?;
    let end = len
        .checked_next_multiple_of(PAGE)
        .and_then(|len| address.checked_add(len));
    Ok(address..end.ok_or_else(|| errno(ENOMEM))?)
}
