//! A finite EPC: the driver's reclaimer, with EWB and ELDU.
//!
//! An evicted page keeps its content and its EPCM entry where they are. It only loses its host
//! protection, so that the next access comes here to pay. A page whose accessed bit is clear loses
//! its protection too, which is how the emulator learns of an access; that fault is free.

use std::collections::{HashSet, VecDeque};
use std::mem;

use crate::arch::{PAGE, page_of, page_range};
use crate::costs::Event;
use crate::enclave::Enclave;
use crate::enclave::epcm::{Page, Residency};
use crate::meter::{Meter, Purpose};
use crate::stats::Cause;

/// What stays resident however small the EPC, so that any one instruction can complete.
const LEAST_RESIDENT: usize = 32;

/// Where an access comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Enclave mode, which a fault has to leave.
    Inside,
    Outside,
}

/// The driver's list of resident pages. It changes only under the driver's mutex.
pub struct Reclaimer {
    epc_pages: usize,

    resident: usize,
    /// A removed page stays listed until its turn comes.
    oldest_first: VecDeque<usize>,
    listed: HashSet<usize>,
}

impl Reclaimer {
    pub fn new(epc_bytes: usize) -> Self {
        Self {
            epc_pages: epc_bytes / PAGE,

            resident: 0,
            oldest_first: VecDeque::new(),
            listed: HashSet::new(),
        }
    }

    /// The EPC pages that the SECS and the version arrays leave.
    fn capacity(&self, enclave: &Enclave) -> usize {
        let reserved = 1 + enclave.machine.counters.version_pages();
        self.epc_pages.saturating_sub(reserved).max(LEAST_RESIDENT)
    }

    /// Finds room for a page. One that was accessed since its last turn gets a second chance.
    fn place(&mut self, enclave: &Enclave, address: usize, meter: &mut Meter) {
        // Neighbours lose their protection in one call.
        let mut aged = 0..0;
        let hide = |range: std::ops::Range<usize>| {
            if !range.is_empty() {
                enclave.narrow(&range, 0);
            }
        };
        while self.resident >= self.capacity(enclave)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            let Some(page) = enclave.epcm.page(oldest) else {
                self.listed.remove(&oldest);
                continue;
            };
            if page.change_residency(Residency::Idle, Residency::Evicted) {
                self.listed.remove(&oldest);
                self.resident -= 1;
                meter.spend(Event::Ewb);
                continue;
            }
            page.change_residency(Residency::Accessed, Residency::Idle);
            self.oldest_first.push_back(oldest);
            if oldest == aged.end {
                aged.end += PAGE;
            } else {
                hide(mem::replace(&mut aged, page_range(oldest)));
            }
        }
        hide(aged);
        self.resident += 1;
        if self.listed.insert(address) {
            self.oldest_first.push_back(address);
        }
    }
}

/// Finds room for a page that is about to be added. The caller holds the driver's mutex.
pub fn admit(enclave: &Enclave, address: usize, meter: &mut Meter) {
    if let Some(reclaimer) = &enclave.reclaimer {
        reclaimer.lock().place(enclave, address, meter);
    }
}

/// Frees the room of a resident page that is removed. The caller holds the driver's mutex.
pub fn release(enclave: &Enclave) {
    if let Some(reclaimer) = &enclave.reclaimer {
        reclaimer.lock().resident -= 1;
    }
}

/// Brings a page back if it is evicted. The caller holds the driver's mutex.
pub fn reload(enclave: &Enclave, address: usize, page: &Page, meter: &mut Meter) {
    if let Some(reclaimer) = &enclave.reclaimer
        && page.residency() == Residency::Evicted
    {
        reclaimer.lock().place(enclave, address, meter);
        meter.spend(Event::Eldu);
        page.change_residency(Residency::Evicted, Residency::Accessed);
    }
}

/// Notes an access to a page, with the whole of its fault if it is evicted. Says whether the page
/// had lost its protection to the reclaimer.
pub fn touch(enclave: &Enclave, address: usize, origin: Origin, meter: &mut Meter) -> bool {
    let address = page_of(address);
    let page = (enclave.reclaimer.as_ref()).and_then(|_| enclave.epcm.page(address));
    let Some(page) = page.filter(|page| page.residency() != Residency::Accessed) else {
        return false;
    };
    page.change_residency(Residency::Idle, Residency::Accessed);
    if page.residency() != Residency::Evicted {
        enclave.machine.counters.silent_refaults.add(1);
        return true;
    }
    let purpose = mem::replace(&mut meter.purpose, Purpose::Memory);
    if origin == Origin::Inside {
        meter.count_exit(Cause::Evicted);
        meter.spend(Event::Aex);
    }
    meter.spend(Event::KernelFault);
    {
        let _mappings = enclave.driver.lock(meter);
        // The page may have been removed during the wait.
        if let Some(page) = enclave.epcm.page(address) {
            reload(enclave, address, page, meter);
        }
        meter.pad();
    }
    if origin == Origin::Inside {
        meter.spend(Event::Eresume);
    }
    meter.purpose = purpose;
    true
}
