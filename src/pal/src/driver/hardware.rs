//! Linux's SGX driver. Calls go through the C library, where a preloaded library can answer them.
//!
//! A [`Request`] holds only valid pointers, and the [`Reservation`] confines every mapping.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use bellows_abi::layout::TCS_AEX_NOTIFY;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_worker::Probe;
use parking_lot::Mutex;
use sgx_isa::{Attributes, AttributesFlags, Secs, Sigstruct};
use zerocopy::IntoBytes;

use super::Measure;
use super::splits::{Protection, Splits};
use super::{Driver, MAP_FLAGS, ProtectionKey, Request, Reservation, vdso};
use crate::blueprint::Kind;
use crate::cpu::AEX_NOTIFY;
use crate::doctor::{DEVICES, DeviceFacts, Diagnosis, Facts, HostFacts};
use crate::elf::Page;
use crate::error::Error;

const ENTER: &str = "__vdso_sgx_enter_enclave";

unsafe extern "C" {
    fn pkey_mprotect(start: *mut c_void, len: usize, prot: c_int, key: c_int) -> c_int;
}

pub(super) struct Hardware {
    device: File,
    enter: usize,
    has_aex_notify: bool,
    probe: Probe,
    reservation: Reservation,
    splits: Mutex<Splits>,
}

/// Checks the machine for an enclave of `size` bytes, and opens it if every check passes.
pub(super) fn open(size: usize) -> (Diagnosis, Option<Hardware>) {
    let host = HostFacts::gather();
    let mut refusals = Vec::new();
    let opened = DEVICES.into_iter().find_map(|path| {
        let device = File::options().read(true).write(true).open(path);
        let device = device.map_err(|error| refusals.push((path, error)));
        Some((path, device.ok()?))
    });
    let device = opened.as_ref().ok_or(refusals);
    let device = device.map(|(path, device)| DeviceFacts {
        path,
        empty_restriction: ioctl(
            device,
            &mut Request::restrict(PageRange::default(), Perms::empty()),
        ),
        executable_mapping: map_executable(device),
        allows_aex_notify: host.sgx.is_some_and(|sgx| sgx.aex_notify) && allows_aex_notify(path),
    });
    let has_aex_notify = device.as_ref().is_ok_and(|device| device.allows_aex_notify);
    let (enter, reservation) = (vdso::find(ENTER), Reservation::new(size));
    let diagnosis = Diagnosis::of(&Facts {
        host,
        device,
        has_vdso_entry: enter.is_some(),
        enclave_size: size,
        reservation_failure: reservation.as_ref().err().map(Error::to_string),
    });
    let parts = opened.zip(enter).zip(reservation.ok());
    let hardware = parts.filter(|_| diagnosis.is_ready());
    let hardware = hardware.map(|(((_, device), enter), reservation)| Hardware {
        device,
        enter,
        has_aex_notify,
        probe: Probe::install(),
        reservation,
        splits: Mutex::default(),
    });
    (diagnosis, hardware)
}

fn ioctl(device: &File, request: &mut Request<'_>) -> io::Result<()> {
    let (number, argument) = request.raw();
    // SAFETY: the kernel writes only to the argument, which has the size in the number.
    succeeded(unsafe { libc::ioctl(device.as_raw_fd(), number, argument) } == 0)
}

/// Tries the attribute on an enclave of one TCS with the flag, and a blank signature. A driver that
/// forbids it says EACCES; one that allows it goes on to EINIT, whose refusal is EPERM.
fn allows_aex_notify(path: &str) -> bool {
    let secs = Secs {
        size: 2 * PAGE_SIZE as u64,
        ssaframesize: 1,
        attributes: Attributes {
            flags: AttributesFlags::MODE64BIT | AEX_NOTIFY,
            xfrm: 3,
        },
        ..Secs::default()
    };
    let tcs = Page::padded([0, TCS_AEX_NOTIFY].as_bytes(), 1);
    File::options()
        .read(true)
        .write(true)
        .open(path)
        .is_ok_and(|device| {
            ioctl(&device, &mut Request::create(&secs)).is_ok()
                && ioctl(
                    &device,
                    &mut Request::add(&tcs, 0, &Kind::Tcs.secinfo(), Measure::No),
                )
                .is_ok()
                && ioctl(&device, &mut Request::init(&Sigstruct::default()))
                    .is_err_and(|error| error.raw_os_error() == Some(libc::EPERM))
        })
}

/// Tries the widest mapping that an enclave gets. Before ECREATE the driver allows it anywhere.
fn map_executable(device: &File) -> io::Result<()> {
    let (perms, fd) = (Perms::all().bits().into(), device.as_raw_fd());
    // SAFETY: the kernel picks a free address, and nothing touches the page before it goes.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), PAGE_SIZE, perms, libc::MAP_SHARED, fd, 0);
        succeeded(page != libc::MAP_FAILED && libc::munmap(page, PAGE_SIZE) == 0)
    }
}

impl Hardware {
    fn map(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        let (start, fd) = (self.pointer_to(range), self.device.as_raw_fd());
        // SAFETY: the range is reserved, so the mapping replaces no Rust value.
        succeeded(
            unsafe { libc::mmap(start, range.len(), perms.bits().into(), MAP_FLAGS, fd, 0) }
                == start,
        )
    }

    fn protect(&self, range: PageRange, (perms, key): Protection) -> io::Result<()> {
        let (start, prot) = (self.pointer_to(range), perms.bits().into());
        // SAFETY: the range is reserved, so no Rust value loses its access.
        let result = unsafe {
            match key {
                None => libc::mprotect(start, range.len(), prot),
                Some(key) => pkey_mprotect(start, range.len(), prot, key.number()),
            }
        };
        succeeded(result == 0)
    }

    fn protect_and_join(&self, range: PageRange, protection: Protection) -> io::Result<()> {
        let mut splits = self.splits.lock();
        self.protect(range, protection)?;
        let mut joins = splits.note_protection(range, protection).into_iter();
        joins.try_for_each(|(range, protection)| match protection {
            // A new mapping has the default key, so it allows nothing until it has its own.
            (_, Some(_)) => {
                self.map(range, Perms::empty())?;
                self.protect(range, protection)
            }
            (perms, _) => self.map(range, perms),
        })
    }

    fn pointer_to(&self, range: PageRange) -> *mut c_void {
        ptr::without_provenance_mut(self.reservation.start_of(range))
    }
}

fn succeeded(success: bool) -> io::Result<()> {
    success.then_some(()).ok_or_else(io::Error::last_os_error)
}

impl Driver for Hardware {
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()> {
        ioctl(&self.device, request)
    }

    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        let mut splits = self.splits.lock();
        self.map(range, perms)?;
        splits.note_mapping(range, (perms, None));
        Ok(())
    }

    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.protect_and_join(range, (perms, None))
    }

    fn protection_key(&self) -> Option<ProtectionKey> {
        ProtectionKey::of_process()
    }

    fn pkey_mprotect(&self, range: PageRange, perms: Perms, key: ProtectionKey) -> io::Result<()> {
        self.protect_and_join(range, (perms, Some(key)))
    }

    fn host_read(&self, address: usize) {
        self.probe
            .read(self.reservation.start_of(PageRange::page_of(address)));
    }

    fn enter_function(&self) -> *const c_void {
        ptr::with_exposed_provenance(self.enter)
    }

    fn has_aex_notify(&self) -> bool {
        self.has_aex_notify
    }
}
