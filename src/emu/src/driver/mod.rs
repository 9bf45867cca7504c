//! The Linux driver, as of 6.12: one open of `/dev/sgx_enclave`.
//!
//! The `unsafe` here passes on the promises that callers make of the real system calls.
#![allow(unsafe_code)]

#[deny(unsafe_code)]
mod build;
#[deny(unsafe_code)]
mod edmm;
#[deny(unsafe_code)]
pub mod fault;
#[deny(unsafe_code)]
mod lock;
mod mapping;
#[deny(unsafe_code)]
pub mod paging;
#[deny(unsafe_code)]
mod tamper;

use std::collections::HashMap;
use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU16;
use std::sync::{Arc, OnceLock};

use libc::{EBUSY, EINVAL, ENOTTY};
use parking_lot::Mutex;

use crate::arch::{Access, PAGE, put, quad};
use crate::costs::Event;
use crate::enclave::Enclave;
use crate::meter::{self, Machine, Meter};
use crate::sys::{self, errno};
use crate::{HostRead, Options, Role, Stats, cpu};
use build::Build;
use fault::Outcome;
pub use lock::DriverLock;

const CREATE: u64 = 0x4008_a400;
const ADD_PAGES: u64 = 0xc030_a401;
const INIT: u64 = 0x4008_a402;
const PROVISION: u64 = 0x4008_a403;
const RESTRICT_PERMISSIONS: u64 = 0xc028_a405;
const MODIFY_TYPES: u64 = 0xc028_a406;
const REMOVE_PAGES: u64 = 0xc018_a407;

/// One open of `/dev/sgx_enclave`, which is one enclave.
///
/// As on Linux, dropping it unmaps nothing, and threads that are inside run on. Its memory is
/// freed when the last mapping has gone too.
pub struct Device {
    machine: Arc<Machine>,
    driver: Arc<DriverLock>,
    enclave: OnceLock<Arc<Enclave>>,
    /// Held for the whole of an ioctl. Filled by CREATE.
    ioctl_state: Mutex<Option<Build>>,
    /// The second page of each address that [`Device::swap_page`] has given one.
    unmapped: Mutex<HashMap<usize, tamper::Unmapped>>,
    /// A bit for each protection key that is known to be allocated.
    known_keys: AtomicU16,
}

impl Device {
    /// Opens a device and installs the emulator's signal handlers, which pass on to the present
    /// ones whatever is not theirs.
    pub fn open(options: Options) -> io::Result<Self> {
        let machine = Machine::new(options)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        cpu::prepare_process()?;
        Ok(Self {
            machine: Arc::new(machine),
            driver: Arc::default(),
            enclave: OnceLock::new(),
            ioctl_state: Mutex::default(),
            unmapped: Mutex::default(),
            known_keys: AtomicU16::new(1),
        })
    }

    /// Runs an ioctl, with the kernel's numbers, structs and errors.
    ///
    /// # Safety
    /// `arg` must point at the request's struct, or at memory that cannot be written.
    pub unsafe fn ioctl(&self, request: u64, arg: *mut c_void) -> io::Result<()> {
        let mut meter = Meter::for_driver(&self.machine);
        meter.is_loading = matches!(request, CREATE | ADD_PAGES | INIT);
        let mut state = self.ioctl_state.try_lock().ok_or_else(|| errno(EBUSY))?;
        let arg = arg.expose_provenance();
        let pointed_at = || sys::copy_from_user(arg).map(usize::from_le_bytes);
        let enclave = self.enclave.get();
        let initialised = || {
            enclave
                .filter(|e| e.is_initialised())
                .ok_or_else(|| errno(EINVAL))
        };
        let meter = &mut meter;
        match request {
            CREATE if enclave.is_some() => Err(errno(EINVAL)),
            CREATE => {
                let build = Build::create(&self.machine, &self.driver, pointed_at()?, meter)?;
                self.adopt(&build.enclave, meter)?;
                *state = Some(build);
                Ok(())
            }
            ADD_PAGES | INIT => {
                let build = state
                    .as_mut()
                    .filter(|build| !build.enclave.is_initialised());
                let build = build.ok_or_else(|| errno(EINVAL))?;
                if request == INIT {
                    return build.init(pointed_at()?, meter);
                }
                // SAFETY: `arg` is this request's struct.
                unsafe { with_struct::<48>(arg, |fields| build.add_pages(fields, meter)) }
            }
            // No descriptor can be of /dev/sgx_provision, which this machine lacks.
            PROVISION => pointed_at().and(Err(errno(EINVAL))),
            RESTRICT_PERMISSIONS | MODIFY_TYPES => {
                let enclave = initialised()?;
                let run = match request {
                    MODIFY_TYPES => edmm::modify_types,
                    _ => edmm::restrict_permissions,
                };
                // SAFETY: `arg` is this request's struct.
                unsafe { with_struct::<40>(arg, |fields| run(enclave, fields, meter)) }
            }
            REMOVE_PAGES => {
                let enclave = initialised()?;
                // SAFETY: `arg` is this request's struct.
                unsafe { with_struct::<24>(arg, |fields| edmm::remove(enclave, fields, meter)) }
            }
            _ => Err(errno(ENOTTY)),
        }
    }

    /// Does what a one-byte read of `address` by host code does, EAUG of a hole included, and says
    /// how the read ends. No real signal is raised.
    pub fn host_read(&self, address: usize) -> HostRead {
        let mut meter = Meter::for_driver(&self.machine);
        let reaches_epc = self.enclave.get().is_some_and(|enclave| {
            if enclave.translate(address, Access::Read).is_ok() {
                paging::touch(enclave, address, paging::Origin::Outside, &mut meter);
                return true;
            }
            fault::handle_for_host(enclave, address, Access::Read, &mut meter) == Outcome::Added
        });
        let outcome = if reaches_epc {
            self.machine.options.host_read
        } else {
            HostRead::Faults
        };
        if outcome == HostRead::Faults {
            meter.spend(Event::HostSignal);
        }
        outcome
    }

    /// Suspends the machine and wakes it, after which no thread can enter or resume.
    pub fn suspend(&self) {
        if let Some(enclave) = self.enclave.get() {
            enclave
                .is_lost
                .store(true, std::sync::atomic::Ordering::SeqCst);
            cpu::interrupt_threads(enclave, crate::stats::Cause::Shootdown);
        }
    }

    /// Says whose account the calling thread's events go to, from its next entry on.
    pub fn set_thread_role(&self, role: Role) {
        meter::set_role(role);
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.machine.counters.snapshot()
    }

    /// MRENCLAVE, over the pages added so far. Waits for a running ioctl.
    pub fn measurement(&self) -> Option<[u8; 32]> {
        self.ioctl_state
            .lock()
            .as_ref()
            .map(|build| build.measurement.value())
    }

    /// The code of the last EINIT if it failed, which the ioctl reduces to EPERM. Waits for a
    /// running ioctl.
    pub fn einit_error(&self) -> Option<u64> {
        self.ioctl_state
            .lock()
            .as_ref()?
            .einit_error
            .map(|code| code as u64)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(enclave) = self.enclave.get() {
            enclave.unregister();
        }
    }
}

/// Runs `request` on a copy of the struct at `arg`, as 64-bit fields, and writes back its changes
/// whether or not it fails.
///
/// # Safety
/// If the `BYTES` at `arg` are writable, they must be the caller's to write.
unsafe fn with_struct<const BYTES: usize>(
    arg: usize,
    request: impl FnOnce(&mut [usize]) -> io::Result<()>,
) -> io::Result<()> {
    let mut bytes = sys::copy_from_user::<BYTES>(arg)?;
    let mut fields: Vec<_> = (0..BYTES)
        .step_by(8)
        .map(|offset| quad(&bytes, offset))
        .collect();
    let result = request(&mut fields);
    for (index, field) in fields.iter().enumerate() {
        put(&mut bytes, index * 8, &field.to_le_bytes());
    }
    // SAFETY: the caller vouches for the destination.
    unsafe { sys::copy_to_user(arg, &bytes) }.and(result)
}

/// Fails with EINVAL unless `condition` holds.
fn valid(condition: bool) -> io::Result<()> {
    if condition {
        Ok(())
    } else {
        Err(errno(EINVAL))
    }
}

/// The addresses that an ioctl's offset and length stand for.
fn page_span(enclave: &Enclave, offset: usize, length: usize) -> io::Result<Range<usize>> {
    let whole = &enclave.secs.range;
    valid(length != 0 && (offset | length).is_multiple_of(PAGE))?;
    valid(
        offset
            .checked_add(length)
            .is_some_and(|end| end <= whole.len()),
    )?;
    Ok(whole.start + offset..whole.start + offset + length)
}
