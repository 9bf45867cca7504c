//! mmap, mprotect and munmap of the device.
//!
//! The real mapping starts out inaccessible whatever was asked for; the protection that was asked
//! for is part of the model. Only ranges that the caller maps the device at are ever replaced.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use libc::{EACCES, EINVAL, ENOMEM};

use super::{Device, valid};
use crate::arch::{PAGE, RWX, intersection};
use crate::cpu::interrupt_threads;
use crate::enclave::Enclave;
use crate::meter::Meter;
use crate::stats::Cause;
use crate::sys::{self, errno};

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
        let mut meter = Meter::for_driver(&self.machine);
        let (range, protection) = (span(address, len)?, protection(prot)?);
        if range.is_empty() {
            return Ok(());
        }
        let mut mappings = self.driver.lock(&mut meter);
        if mappings.gaps(&range).next().is_some() {
            return Err(errno(ENOMEM));
        }
        self.may_map(&range, protection)?;
        mappings.insert(range.clone(), protection);
        self.update_page_tables(&range, protection);
        Ok(())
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

    fn update_page_tables(&self, range: &Range<usize>, protection: u16) {
        let Some(enclave) = self.enclave.get() else {
            return;
        };
        let (mut lost, mut gained) = (0, 0);
        for (_, page) in enclave.epcm.pages(range.clone()) {
            let before = page.pte();
            page.set_mapping(protection);
            lost |= before & !page.pte();
            gained |= page.pte() & !before;
        }
        if lost != 0 {
            enclave.narrow(range, !lost);
            interrupt_threads(enclave, Cause::Shootdown);
        }
        if gained != 0 {
            enclave.grant_mapped(range.clone());
        }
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
