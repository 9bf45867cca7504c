//! One enclave: its pages, and the checks that every access to them passes.

mod backing;
pub mod epcm;
pub mod identity;
pub mod measurement;
pub mod protections;
pub mod secs;
mod xsave_masks;

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use crate::arch::{Access, Exception, PAGE, page_of, page_range, pf};
use crate::cpu::thunk::Thunks;
use crate::driver::DriverLock;
use crate::driver::paging::{self, Origin, Reclaimer};
use crate::meter::{Machine, Meter};
use crate::protection_keys;
use backing::Backing;
use epcm::{Epcm, Page};
use protections::{Fill, Protections};
use secs::Secs;

/// How far to each side of a silent refault like pages are granted too.
const REFAULT_AROUND_PAGES: usize = 256;

/// The enclaves whose device is open, oldest first.
static OPEN: RwLock<Vec<Arc<Enclave>>> = RwLock::new(Vec::new());

pub struct Enclave {
    pub machine: Arc<Machine>,
    pub driver: Arc<DriverLock>,
    pub secs: Secs,
    pub epcm: Epcm,
    pub memory: Backing,
    pub protections: Mutex<Protections>,
    /// Absent if the EPC is unlimited.
    pub reclaimer: Option<Mutex<Reclaimer>>,
    /// Whether the driver leaves out ETRACK, as only a hostile one does.
    pub skips_tracking: AtomicBool,
    /// Whether the machine has been suspended, which loses the EPC's content.
    pub is_lost: AtomicBool,
    /// Set by EINIT.
    pub thunks: OnceLock<Thunks>,
}

impl Enclave {
    pub fn new(machine: Arc<Machine>, driver: Arc<DriverLock>, secs: Secs) -> io::Result<Self> {
        let checks_code =
            machine.options.narrows_xsave_masks && crate::cpu::xsave::exceeds(secs.xfrm);
        Ok(Self {
            epcm: Epcm::new(&secs.range, checks_code),
            memory: Backing::new(&secs.range)?,
            protections: Mutex::new(Protections::new(&machine.options)),
            reclaimer: (machine.options.epc_size).map(|size| Mutex::new(Reclaimer::new(size))),
            skips_tracking: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
            thunks: OnceLock::new(),
            machine,
            driver,
            secs,
        })
    }

    pub fn register(self: &Arc<Self>) {
        OPEN.write().push(self.clone());
    }

    pub fn unregister(self: &Arc<Self>) {
        OPEN.write().retain(|other| !Arc::ptr_eq(self, other));
    }

    /// The newest open enclave whose range holds `address`.
    pub fn at(address: usize) -> Option<Arc<Self>> {
        OPEN.read()
            .iter()
            .rfind(|enclave| enclave.contains(address))
            .cloned()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.secs.range.contains(&address)
    }

    pub fn is_initialised(&self) -> bool {
        self.thunks.get().is_some()
    }

    /// Walks the page tables.
    pub fn translate(&self, address: usize, access: Access) -> Result<&Page, Exception> {
        match self.epcm.page(address).map(|page| (page, page.pte())) {
            None | Some((_, 0)) => Err(access.fault(address, 0)),
            Some((page, _)) if protection_keys::denies(page.key(), access) => {
                Err(access.fault(address, pf::PRESENT | pf::KEY))
            }
            Some((page, pte)) if pte & access.permission() != 0 => Ok(page),
            Some(_) => Err(access.fault(address, pf::PRESENT)),
        }
    }

    /// Checks an access by enclave code: the page tables first, then the EPCM.
    pub fn check(&self, address: usize, access: Access) -> Result<(), Exception> {
        if self.translate(address, access)?.permissions() & access.permission() == 0 {
            return Err(access.epcm_fault(address));
        }
        Ok(())
    }

    /// Explains a real fault in the enclave's range. If the model allows the access, the host's
    /// protection is restored and the access can be retried.
    pub fn refault(
        &self,
        address: usize,
        access: Access,
        meter: &mut Meter,
    ) -> Result<(), Exception> {
        self.check(address, access)?;
        if let Some(page) = self
            .epcm
            .page(address)
            .filter(|page| access == Access::Fetch && page.is_unchecked())
        {
            xsave_masks::narrow(self, page_of(address));
            page.mark_checked();
        }
        if paging::touch(self, address, Origin::Inside, meter) {
            self.grant(page_range(page_of(address)), Fill::OnTouch);
            return Ok(());
        }
        self.machine.counters.silent_refaults.add(1);
        let allowed = |at| self.epcm.page(at).map(Page::grantable);
        let (page, here) = (page_of(address), allowed(address));
        let reach = |step: fn(usize, usize) -> usize| {
            let distances = (1..=REFAULT_AROUND_PAGES).map(|pages| pages * PAGE);
            distances
                .take_while(|&distance| allowed(step(page, distance)) == here)
                .count()
                * PAGE
        };
        let around = page - reach(usize::wrapping_sub)..page + PAGE + reach(usize::wrapping_add);
        self.grant(around, Fill::OnTouch);
        Ok(())
    }

    pub fn grant(&self, range: Range<usize>, fill: Fill) {
        self.protections.lock().grant(range, &self.epcm, fill);
    }

    /// Grants a range that may hold pages from EADD, which only timed mode keeps resident.
    pub fn grant_mapped(&self, range: Range<usize>) {
        if self.is_initialised() {
            self.grant(
                range,
                if self.machine.options.timed {
                    Fill::Now
                } else {
                    Fill::OnTouch
                },
            );
        }
    }

    pub fn narrow(&self, range: &Range<usize>, kept: u16) {
        self.protections.lock().narrow(range, kept);
    }
}
