//! Calls that only the standard streams need.
//!
//! An `ioctl` is sound here because only requests of a known size pass, with a buffer that large.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use bellows_abi::file_call::ControlData;
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};

use super::part;

pub fn set_flags(fd: &OwnedFd, flags: u32) -> Result<()> {
    let settable = OFlags::APPEND | OFlags::NONBLOCK;
    let kept = fs::fcntl_getfl(fd)? - settable;
    fs::fcntl_setfl(fd, kept | (OFlags::from_bits_retain(flags) & settable))
}

pub fn control(fd: &OwnedFd, request: u32, data: &mut [u8]) -> Result<()> {
    let (ControlData::Takes(len) | ControlData::Gives(len)) =
        ControlData::of(request).ok_or(Errno::NOTTY)?;
    let argument = part(data, len)?;
    // SAFETY: the request reads or writes `len` bytes of plain data, and keeps no pointer.
    match unsafe { libc::ioctl(fd.as_raw_fd(), request.into(), argument.as_mut_ptr()) } {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}
