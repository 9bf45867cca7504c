//! The LibOS as a [`Platform`].
//!
//! The host can change its memory at any moment. So it is reached only through
//! [`bellows_untrusted`], and the only references to it are atomic.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, ptr};

use bellows_guest::{HOST_MEMORY_CALL, Origin};
use bellows_untrusted::AtomicU64;

use crate::Error;
use crate::platform::{Area, Platform, Report, Target};
use crate::types::Result;

const UNMAP: usize = 1;
const MAP_FILE: usize = 3;
const TAKE_SEAT: usize = 4;
const TAKEN_SEATS: usize = 5;
const WAIT: usize = 6;
const WAKE: usize = 7;
/// Two requests of `/dev/sgx`.
const MAKE_REPORT: u32 = 0xc018_7304;
const VERIFY_REPORT: u32 = 0x41b0_7305;

pub struct Bellows;

fn call(operation: usize, args: [usize; 3]) -> io::Result<usize> {
    // SAFETY: no operation touches memory, and only `HostArea`'s drop takes any away.
    let result = unsafe { libc::syscall(HOST_MEMORY_CALL, operation, args[0], args[1], args[2]) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// # Safety
/// `argument` must be what `request` takes.
unsafe fn control<T>(request: u32, argument: &T) -> Result<()> {
    static DEVICE: OnceLock<Option<File>> = OnceLock::new();
    let device = DEVICE.get_or_init(|| File::open("/dev/sgx").ok());
    let fd = device.as_ref().ok_or(Error::NotInBellows)?.as_raw_fd();
    // SAFETY: passed on to the caller.
    match unsafe { libc::syscall(libc::SYS_ioctl, fd, request, ptr::from_ref(argument)) } {
        0 => Ok(()),
        _ => Err(Error::System("use /dev/sgx", io::Error::last_os_error())),
    }
}

impl Platform for Bellows {
    fn map(&self, file: &File, len: usize) -> Result<Arc<dyn Area>> {
        let origin = Origin::here().map_err(|error| Error::System("watch for forks", error))?;
        match call(
            MAP_FILE,
            [len, file.as_raw_fd().cast_unsigned() as usize, 0],
        ) {
            Ok(address) => Ok(Arc::new(HostArea {
                address,
                len,
                origin,
            })),
            Err(error) => Err(match error.raw_os_error() {
                Some(libc::ENOSYS) => Error::NotInBellows,
                Some(libc::ENODEV) => Error::Invalid("a region's path must lie on a hostfs mount"),
                _ => Error::System("map the region's file", error),
            }),
        }
    }

    fn report(&self, target: &Target, data: &[u8; 64]) -> Result<Report> {
        let mut report = [0; _];
        let pointers = [
            target.as_ptr(),
            data.as_ptr(),
            report.as_mut_ptr().cast_const(),
        ];
        // SAFETY: the request reads the first two and fills the third, each at its length.
        unsafe { control(MAKE_REPORT, &pointers) }.map(|()| report)
    }

    fn verify(&self, report: &Report) -> bool {
        // SAFETY: the request only reads a report.
        unsafe { control(VERIFY_REPORT, report) }.is_ok()
    }
}

/// Whole pages, which the LibOS has checked to lie outside the enclave.
struct HostArea {
    address: usize,
    len: usize,
    origin: Origin,
}

impl HostArea {
    fn at(&self, offset: usize, len: usize) -> usize {
        assert!(offset <= self.len && len <= self.len - offset);
        self.address + offset
    }
}

impl Area for HostArea {
    fn len(&self) -> usize {
        self.len
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checks the range.
        unsafe { bellows_untrusted::read(self.at(offset, into.len()), into) }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checks the range.
        unsafe { bellows_untrusted::write(self.at(offset, bytes.len()), bytes) }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the word is aligned and stays mapped while `self` lives, and any bits are valid.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.at(offset, 8))) }
    }

    fn take_seat(&self, seat: usize) -> bool {
        call(TAKE_SEAT, [self.address, seat, 0]).is_ok()
    }

    fn taken(&self, seats: u32) -> u32 {
        let taken = call(TAKEN_SEATS, [self.address, seats as usize, 0]);
        taken.ok().and_then(|it| it.try_into().ok()).unwrap_or(0)
    }

    fn wait(&self, offset: usize, seen: u64, timeout: Duration) {
        let [seen, nanos] =
            [seen.into(), timeout.as_nanos()].map(|it| it.try_into().unwrap_or(usize::MAX));
        _ = call(WAIT, [self.at(offset, 8), seen, nanos]);
    }

    fn wake(&self, offset: usize) {
        _ = call(WAKE, [self.at(offset, 8), 0, 0]);
    }
}

impl Drop for HostArea {
    fn drop(&mut self) {
        if self.origin.is_here() {
            _ = call(UNMAP, [self.address, self.len, 0]);
        }
    }
}
