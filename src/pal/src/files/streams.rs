//! Calls that only the standard streams need.
//!
//! An `ioctl` is sound here because only requests of a known size pass, with a buffer that large.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use bellows_abi::file_call::{ControlData, Watch};
use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};
use zerocopy::FromBytes;

use super::{Files, part};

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

pub fn poll(files: &Files, count: usize, timeout_ns: Option<u64>, data: &mut [u8]) -> Result<()> {
    let (watches, _) =
        <[Watch]>::mut_from_prefix_with_elems(data, count).map_err(|_| Errno::INVAL)?;
    let fds = watches
        .iter()
        .map(|watch| files.get(watch.handle))
        .collect::<Result<Vec<_>>>()?;
    let mut polled: Vec<_> = fds
        .iter()
        .zip(&*watches)
        .map(|(fd, watch)| PollFd::new(fd, PollFlags::from_bits_truncate(watch.events)))
        .collect();
    let timeout = timeout_ns.and_then(|nanos| Timespec::try_from(Duration::from_nanos(nanos)).ok());
    match event::poll(&mut polled, timeout.as_ref()) {
        // The enclave knows how much of the time is left, and asks again.
        Ok(_) | Err(Errno::INTR) => {}
        Err(errno) => return Err(errno),
    }
    for (watch, polled) in watches.iter_mut().zip(polled) {
        watch.events = polled.revents().bits();
    }
    Ok(())
}
