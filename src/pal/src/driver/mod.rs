//! The line between the runtime and the machine. Everything above it is the same on both.

mod emulator;
mod hardware;
mod protection_key;
mod request;
mod reservation;
mod splits;
mod vdso;

use std::ffi::c_void;
use std::io;

use bellows_abi::page::{PageRange, Perms};
use bellows_emu::Role;

pub(crate) use self::protection_key::ProtectionKey;
pub(crate) use self::request::{BuildStep, Measure, Request};
use self::reservation::Reservation;
use crate::doctor::Diagnosis;
use crate::error::Error;

/// What an enclave runs on.
#[expect(clippy::large_enum_variant, reason = "there is one for each enclave")]
pub enum Machine {
    /// The processor, through Linux's driver.
    Hardware,
    /// The emulator, which protects no secrets.
    Emulator(bellows_emu::Options),
}

/// One enclave's device. A range or address outside the enclave is a bug, and panics.
pub trait Driver: Send + Sync {
    /// One ioctl, which may do part of its work or none.
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()>;
    /// Maps the device over a range.
    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()>;
    /// Changes what the host's mapping allows.
    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()>;
    /// The key that is kept for this enclave, if the machine has protection keys.
    fn protection_key(&self) -> Option<ProtectionKey> {
        None
    }
    /// Changes the mapping's key too. Only such a machine can.
    fn pkey_mprotect(&self, _: PageRange, _: Perms, _: ProtectionKey) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Reads a byte from outside, which adds an absent page whether or not the read faults.
    fn host_read(&self, address: usize);
    /// A function with the contract of `__vdso_sgx_enter_enclave`.
    fn enter_function(&self) -> *const c_void;
    /// Whether both the processor and the driver allow AEX-Notify.
    fn has_aex_notify(&self) -> bool {
        false
    }
    /// Says what the calling thread is for, to a machine that counts.
    fn set_thread_role(&self, _role: Role) {}
    /// What the machine has counted, if it counts.
    fn stats(&self) -> Option<bellows_emu::Stats> {
        None
    }
    /// The emulated device, which a test can make misbehave.
    fn emulator(&self) -> Option<&bellows_emu::Device> {
        None
    }
}

impl Machine {
    /// Takes the addresses of an enclave of `size` bytes, and opens the device.
    pub fn open(self, size: usize) -> Result<Box<dyn Driver>, Error> {
        Ok(match self {
            Self::Hardware => match hardware::open(size) {
                (_, Some(hardware)) => Box::new(hardware),
                (diagnosis, None) => return Err(Error::NoSgx(diagnosis.failures())),
            },
            Self::Emulator(options) => Box::new(emulator::Emulator::open(size, options)?),
        })
    }
}

/// Checks whether this machine can run an enclave of `size` bytes in hardware mode. It takes the
/// enclave's addresses, so the process can load none afterwards.
#[must_use]
pub fn diagnose(size: usize) -> Diagnosis {
    hardware::open(size).0.with_quotes()
}

/// The flags of every mapping of the device.
const MAP_FLAGS: i32 = libc::MAP_SHARED | libc::MAP_FIXED;
