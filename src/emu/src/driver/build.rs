//! The ioctls that build an enclave, with ECREATE, EADD, EEXTEND and EINIT.

use std::io;
use std::sync::Arc;

use libc::{EACCES, EBUSY, EFAULT, EINVAL, EIO, ENOMEM, EPERM};

use super::{DriverLock, page_span, paging, valid};
use crate::arch::{
    Code, PAGE, R, REG, RWX, TCS, TYPE, W, X, is_zero, quad, secinfo_flags, tcs,
    writes_without_read,
};
use crate::costs::Event;
use crate::cpu::thunk::Thunks;
use crate::cpu::{signals_handled, xsave};
use crate::enclave::measurement::{EEXTEND_BYTES, Measurement, Sigstruct};
use crate::enclave::secs::{AEXNOTIFY, DEBUG, EXINFO, KSS, MODE64BIT, Secs, supported_attributes};
use crate::enclave::{Enclave, identity};
use crate::meter::{Machine, Meter};
use crate::sys::{self, errno};

const MEASURE: usize = 1;
/// The attributes that need no grant.
const UNPRIVILEGED: usize = DEBUG | MODE64BIT | KSS | AEXNOTIFY;
/// How much of the source is copied in with one system call.
const BATCH_BYTES: usize = 64 * PAGE;

pub struct Build {
    pub enclave: Arc<Enclave>,
    pub measurement: Measurement,
    pub einit_error: Option<Code>,
    thunks: Thunks,
}

impl Build {
    pub fn create(
        machine: &Arc<Machine>,
        driver: &Arc<DriverLock>,
        source: usize,
        meter: &mut Meter,
    ) -> io::Result<Self> {
        let page = sys::copy_from_user(source)?;
        valid(quad(&page, 0).is_power_of_two())?;
        let secs = Secs::parse(&page, &machine.options).map_err(|_| errno(EIO))?;
        let measurement = Measurement::ecreate(&secs);
        let enclave = Arc::new(Enclave::new(machine.clone(), driver.clone(), secs)?);
        meter.spend(Event::Ecreate);
        machine.counters.page_added();
        Ok(Self {
            enclave,
            measurement,
            einit_error: None,
            thunks: Thunks::default(),
        })
    }

    pub fn add_pages(&mut self, fields: &mut [usize], meter: &mut Meter) -> io::Result<()> {
        let &mut [source, offset, length, secinfo, options, ref mut count] = fields else {
            return Err(errno(EINVAL));
        };
        valid(source.is_multiple_of(PAGE))?;
        let start = page_span(&self.enclave, offset, length)?.start;
        let flags = secinfo_flags(&sys::copy_from_user(secinfo)?).ok_or_else(|| errno(EINVAL))?;
        valid(flags == TCS || (flags & !RWX == REG && !writes_without_read(flags)))?;

        *count = 0;
        let signals = signals_handled();
        let mut batch = vec![0; length.min(BATCH_BYTES)];
        while *count < length {
            let wanted = batch.len().min(length - *count);
            let copied = sys::read_some(source.wrapping_add(*count), &mut batch[..wanted]);
            for content in batch[..copied].chunks_exact_mut(PAGE) {
                self.eadd(start + *count, flags, content, meter)?;
                if options & MEASURE != 0 {
                    self.eextend(start + *count, flags, content, meter);
                }
                *count += PAGE;
                if signals_handled() != signals {
                    return Ok(());
                }
            }
            if copied < wanted {
                return Err(errno(EFAULT));
            }
        }
        Ok(())
    }

    fn eadd(
        &mut self,
        address: usize,
        flags: u16,
        content: &mut [u8],
        meter: &mut Meter,
    ) -> io::Result<()> {
        let enclave = &self.enclave;
        let mappings = enclave.driver.lock(meter);
        if enclave.epcm.page(address).is_some() {
            return Err(errno(EBUSY));
        }
        let mut ceiling = flags & RWX;
        if flags & TYPE == TCS {
            let is_refused = enclave.machine.options.refuses_notifying_tcs
                && content[tcs::FLAGS] & tcs::AEXNOTIFY != 0;
            if is_refused || !is_zero(&content[tcs::RESERVED..]) {
                return Err(errno(EIO));
            }
            content[tcs::FLAGS] &= !tcs::DBGOPTIN;
            for (offset, len) in [(tcs::STATE, 8), (tcs::CSSA, 4), (tcs::AEP, 8)] {
                content[offset..offset + len].fill(0);
            }
            ceiling = R | W;
        }
        // Nothing has been removed yet, so a page that is not written reads as zero.
        if enclave.machine.options.timed || !is_zero(content) {
            enclave
                .memory
                .fill(address, content)
                .map_err(|_| errno(ENOMEM))?;
        }
        paging::admit(enclave, address, meter);
        enclave.epcm.insert(
            address,
            flags,
            ceiling,
            mappings.get(&address).copied().unwrap_or(0),
        );
        enclave.machine.counters.page_added();
        self.measurement
            .eadd(address - enclave.secs.range.start, flags);
        meter.spend(Event::Eadd);
        Ok(())
    }

    fn eextend(&mut self, address: usize, flags: u16, content: &[u8], meter: &mut Meter) {
        let offset = address - self.enclave.secs.range.start;
        for (index, chunk) in content.chunks_exact(EEXTEND_BYTES).enumerate() {
            self.measurement
                .eextend(offset + index * EEXTEND_BYTES, chunk);
            meter.spend(Event::Eextend);
        }
        if flags & X != 0 {
            self.thunks.find_in(address, content);
        }
    }

    pub fn init(&mut self, sigstruct: usize, meter: &mut Meter) -> io::Result<()> {
        let enclave = &self.enclave;
        let sigstruct = Sigstruct(sys::copy_from_user(sigstruct)?);
        valid(sigstruct.has_known_vendor())?;
        if enclave.secs.attributes & !UNPRIVILEGED != 0 {
            return Err(errno(EACCES));
        }
        let attributes = supported_attributes(&enclave.machine.options);
        let supported = [EXINFO, attributes, xsave::supported()];
        for ((value, mask), supported) in sigstruct.demands().into_iter().zip(supported) {
            valid(value & mask & !supported == 0)?;
        }

        let _mappings = enclave.driver.lock(meter);
        meter.spend(Event::Einit);
        self.einit_error = sigstruct.verify(&enclave.secs, &self.measurement).err();
        if self.einit_error.is_some() {
            return Err(errno(EPERM));
        }
        let secs = &enclave.secs;
        secs.identity
            .get_or_init(|| identity::new(secs, &sigstruct));
        self.thunks.redirect(enclave);
        enclave
            .thunks
            .get_or_init(|| std::mem::take(&mut self.thunks));
        enclave.grant_mapped(enclave.secs.range.clone());
        crate::cpu::start_timer(enclave)
    }
}
