//! What a hostile kernel can do and Linux's driver never does. The processor's checks all stand.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Device;
use crate::arch::{PAGE, PENDING, R, REG, RWX, W, page_of, page_range};
use crate::meter::Meter;

/// An EPC page of the enclave that no page table entry points at.
pub struct Unmapped {
    flags: u16,
    content: Box<[u8; PAGE]>,
}

impl Device {
    /// The address of each page that the enclave has in a page-aligned range.
    pub fn pages_within(&self, range: Range<usize>) -> Vec<usize> {
        let pages = self.enclave.get().map(|enclave| enclave.epcm.pages(range));
        pages.into_iter().flatten().map(|(at, _)| at).collect()
    }

    /// Says whether ETRACK follows each later EMODT and EMODPR.
    pub fn set_tracking(&self, tracks: bool) {
        if let Some(enclave) = self.enclave.get() {
            enclave.skips_tracking.store(!tracks, Relaxed);
        }
    }

    /// Maps the other page that has this address, and keeps the present one as it is. The first
    /// call makes that page with EAUG, which does not look for an earlier one. False if there is
    /// no page at the address, or a leaf is working on it.
    pub fn swap_page(&self, address: usize) -> bool {
        let (Some(enclave), address) = (self.enclave.get(), page_of(address)) else {
            return false;
        };
        let _mappings = self.driver.lock(&mut Meter::for_driver(&self.machine));
        // No grant may come between hiding the one page and showing the other.
        let mut protections = enclave.protections.lock();
        let Some(mut claim) = enclave.epcm.page(address).and_then(|page| page.claim()) else {
            return false;
        };
        protections.narrow(&page_range(address), 0);
        let present = Unmapped {
            flags: claim.flags,
            content: Box::new(enclave.memory.read(address)),
        };
        let other = self.unmapped.lock().insert(address, present);
        let other = other.unwrap_or_else(|| {
            self.machine.counters.page_added();
            Unmapped {
                flags: REG | R | W | PENDING,
                content: Box::new([0; PAGE]),
            }
        });
        enclave.memory.write(address, &*other.content);
        claim.flags = other.flags;
        true
    }

    /// Sets the protection in one page's page table entry, whatever its mapping says, and returns
    /// what it was. `None` if there is no page.
    pub fn set_page_table_entry(&self, address: usize, prot: i32) -> Option<i32> {
        let enclave = self.enclave.get()?;
        let protection = u16::try_from(prot).ok()? & RWX;
        let _mappings = self.driver.lock(&mut Meter::for_driver(&self.machine));
        let page = enclave.epcm.page(address)?;
        let before = page.pte();
        page.set_mapping(protection);
        enclave.narrow(&page_range(page_of(address)), page.pte());
        Some(before.into())
    }

    /// Undoes that: the entry agrees with its mapping again, which may have changed meanwhile.
    pub fn repair_page_table_entry(&self, address: usize) {
        let mappings = self.driver.lock(&mut Meter::for_driver(&self.machine));
        let mapping = mappings.get(&address).copied().unwrap_or(0);
        self.update_page_tables(&page_range(page_of(address)), mapping);
    }
}
