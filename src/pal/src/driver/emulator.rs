//! The emulated device.
//!
//! A [`Request`] holds only valid pointers, and the [`Reservation`] confines every mapping.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;

use bellows_abi::page::{PageRange, Perms};
use bellows_emu::{Device, Options, Role, Stats};

use super::{Driver, MAP_FLAGS, ProtectionKey, Request, Reservation};
use crate::error::Error;

pub(super) struct Emulator {
    device: Device,
    reservation: Reservation,
    has_aex_notify: bool,
    has_protection_keys: bool,
}

impl Emulator {
    pub(super) fn open(size: usize, options: Options) -> Result<Self, Error> {
        Ok(Self {
            reservation: Reservation::new(size)?,
            has_aex_notify: !options.lacks_aex_notify,
            has_protection_keys: !options.lacks_protection_keys,
            device: Device::open(options).map_err(Error::during("start the emulator"))?,
        })
    }
}

impl Driver for Emulator {
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()> {
        let (number, argument) = request.raw();
        // SAFETY: the argument is the one that the number calls for, and its sources are live.
        unsafe { self.device.ioctl(number, argument) }
    }

    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        let start = self.reservation.start_of(range);
        // SAFETY: the range is reserved, so the mapping replaces no Rust value.
        unsafe {
            self.device
                .mmap(start, range.len(), perms.bits().into(), MAP_FLAGS)
        }
        .map(drop)
    }

    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        let start = self.reservation.start_of(range);
        // SAFETY: the range is reserved, so no Rust value loses its access.
        unsafe {
            self.device
                .mprotect(start, range.len(), perms.bits().into())
        }
    }

    fn protection_key(&self) -> Option<ProtectionKey> {
        self.has_protection_keys.then(ProtectionKey::of_process)?
    }

    fn pkey_mprotect(&self, range: PageRange, perms: Perms, key: ProtectionKey) -> io::Result<()> {
        let (start, prot) = (self.reservation.start_of(range), perms.bits().into());
        // SAFETY: the range is reserved, so no Rust value loses its access.
        unsafe {
            self.device
                .pkey_mprotect(start, range.len(), prot, key.number())
        }
    }

    fn host_read(&self, address: usize) {
        self.device.host_read(address);
    }

    fn enter_function(&self) -> *const c_void {
        bellows_emu::enter_enclave as *const c_void
    }

    fn has_aex_notify(&self) -> bool {
        self.has_aex_notify
    }

    fn set_thread_role(&self, role: Role) {
        self.device.set_thread_role(role);
    }

    fn stats(&self) -> Option<Stats> {
        Some(self.device.stats())
    }

    fn emulator(&self) -> Option<&Device> {
        Some(&self.device)
    }
}
