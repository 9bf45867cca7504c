//! The driver's page-fault handler, and EAUG.

use super::paging;
use crate::Role;
use crate::arch::{Access, PAGE, PENDING, R, REG, RWX, W, page_of};
use crate::costs::Event;
use crate::enclave::Enclave;
use crate::meter::{self, Meter};
use crate::protection_keys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The hole now holds a pending page, and the access is retried.
    Added,
    /// The fault is passed on to the program.
    Refused,
}

/// Handles a fault on a page that had no page table entry.
pub fn handle(enclave: &Enclave, address: usize, access: Access, meter: &mut Meter) -> Outcome {
    let address = page_of(address);
    let mappings = enclave.driver.lock(meter);
    let mapping = mappings.get(&address).copied().unwrap_or(0);
    let permitted = mapping & RWX != 0
        && (mapping | R) & access.permission() != 0
        && !protection_keys::denies(mapping, access);
    // Of two threads that fault on one hole, the loser finds a page here. Linux refuses it too.
    let is_hole = enclave.contains(address) && enclave.epcm.page(address).is_none();
    if !(permitted && is_hole && enclave.is_initialised())
        || enclave.memory.fill(address, &[0; PAGE]).is_err()
    {
        return Outcome::Refused;
    }
    paging::admit(enclave, address, meter);
    meter.spend(Event::Eaug);
    meter.pad();
    enclave.machine.counters.page_added();
    enclave
        .epcm
        .insert(address, REG | R | W | PENDING, RWX, mapping);
    Outcome::Added
}

/// The same, for an access by host code.
pub fn handle_for_host(
    enclave: &Enclave,
    address: usize,
    access: Access,
    meter: &mut Meter,
) -> Outcome {
    meter.spend(Event::KernelFault);
    let outcome = handle(enclave, address, access, meter);
    if outcome == Outcome::Added && meter::role() == Role::Worker {
        enclave.machine.counters.worker_pages.add(1);
    }
    outcome
}
