//! Linux's SGX driver. Calls go through the C library, where a preloaded library can answer them.
//!
//! A [`Request`] holds only valid pointers, and the [`Reservation`] confines every mapping.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use bellows_abi::page::{PageRange, Perms};

use super::probe::Probe;
use super::{Driver, MAP_FLAGS, Request, Reservation, vdso};
use crate::error::Error;

const DEVICES: [&str; 2] = ["/dev/sgx_enclave", "/dev/sgx/enclave"];
const ENTER: &str = "__vdso_sgx_enter_enclave";

pub(super) struct Hardware {
    device: File,
    enter: usize,
    probe: Probe,
    reservation: Reservation,
}

impl Hardware {
    pub(super) fn open(size: usize) -> Result<Self, Error> {
        let no_vdso = || {
            Error::NoSgx(vec![format!(
                "{ENTER}: not in the vDSO; Linux 6.0 or later has it"
            )])
        };
        Ok(Self {
            device: open_first(&DEVICES)?,
            enter: vdso::find(ENTER).ok_or_else(no_vdso)?,
            probe: Probe::install(),
            reservation: Reservation::new(size)?,
        })
    }

    fn pointer_to(&self, range: PageRange) -> *mut c_void {
        ptr::without_provenance_mut(self.reservation.start_of(range))
    }
}

fn open_first(paths: &[&str]) -> Result<File, Error> {
    let mut tried = Vec::new();
    for path in paths {
        match File::options().read(true).write(true).open(path) {
            Ok(device) => return Ok(device),
            Err(error) => tried.push(format!("{path}: {error}")),
        }
    }
    Err(Error::NoSgx(tried))
}

fn succeeded(success: bool) -> io::Result<()> {
    success.then_some(()).ok_or_else(io::Error::last_os_error)
}

impl Driver for Hardware {
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()> {
        let (number, argument) = request.raw();
        // SAFETY: the kernel writes only to the argument, which has the size in the number.
        succeeded(unsafe { libc::ioctl(self.device.as_raw_fd(), number, argument) } == 0)
    }

    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        let (start, fd) = (self.pointer_to(range), self.device.as_raw_fd());
        // SAFETY: the range is reserved, so the mapping replaces no Rust value.
        succeeded(
            unsafe { libc::mmap(start, range.len(), perms.bits().into(), MAP_FLAGS, fd, 0) }
                == start,
        )
    }

    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        // SAFETY: the range is reserved, so no Rust value loses its access.
        succeeded(
            unsafe { libc::mprotect(self.pointer_to(range), range.len(), perms.bits().into()) }
                == 0,
        )
    }

    fn host_read(&self, address: usize) {
        self.probe
            .read(self.reservation.start_of(PageRange::page_of(address)));
    }

    fn enter_function(&self) -> *const c_void {
        ptr::with_exposed_provenance(self.enter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_device_each_failure_and_the_remedies_are_listed() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().to_str().unwrap();
        let missing = format!("{folder}/missing");
        let message = open_first(&[&missing, folder]).unwrap_err().to_string();
        assert!(message.contains(&format!("{missing}: No such file")));
        assert!(message.contains(&format!("{folder}: Is a directory")));
        assert!(message.contains("`SGX_MODE=SIM occlum build`") && message.contains("--device"));
    }
}
