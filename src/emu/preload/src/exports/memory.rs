//! The calls that change mappings. One range may hold several devices and ordinary memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bellows_emu::Device;

use super::files::device_of;
use super::{status, to_c};
use crate::devices;

const PAGE: usize = 4096;
const USER_ADDRESSES: usize = 1 << 47;
const MAP_FAILED: usize = usize::MAX;

/// The pages that a call is about, unless the kernel would refuse it or have nothing to do.
fn pages(address: usize, len: usize) -> Option<Range<usize>> {
    let end = address.checked_add(len.checked_next_multiple_of(PAGE)?)?;
    (address.is_multiple_of(PAGE) && len != 0 && end <= USER_ADDRESSES).then_some(address..end)
}

fn device_parts(address: usize, len: usize) -> Vec<(Range<usize>, Arc<Device>)> {
    pages(address, len).map_or_else(Vec::new, |range| devices::mappings_in(&range))
}

/// Takes a range from every device but `spared`, before something else is put there.
fn vacate(address: usize, len: usize, spared: Option<&Arc<Device>>) -> io::Result<()> {
    for (part, device) in device_parts(address, len) {
        if !spared.is_some_and(|spared| Arc::ptr_eq(spared, &device)) {
            device.disown(part.start, part.len())?;
            devices::set_mapping(part, None);
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: usize,
    len: usize,
    prot: i32,
    flags: i32,
    fd: i32,
    offset: i64,
) -> usize {
    let source = (flags & libc::MAP_ANONYMOUS == 0)
        .then(|| device_of(fd))
        .flatten();
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED
        && let Err(error) = vacate(at, len, source.as_ref().map(|(_, device)| device))
    {
        return to_c(Err(error), MAP_FAILED);
    }
    let Some((file, device)) = source else {
        // SAFETY: the caller keeps the function's contract.
        return unsafe {
            next!(mmap(at: usize, len: usize, prot: i32, flags: i32, fd: i32, offset: i64) -> usize)
        };
    };
    // SAFETY: as above. Later changes to the range come through this module.
    let mapped = unsafe { device.mmap(at, len, prot, flags) };
    if let Some(range) = mapped.as_ref().ok().and_then(|&start| pages(start, len)) {
        devices::set_mapping(range, Some(file));
    }
    to_c(mapped, MAP_FAILED)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    at: usize,
    len: usize,
    prot: i32,
    flags: i32,
    fd: i32,
    offset: i64,
) -> usize {
    // SAFETY: the two functions are one on x86-64.
    unsafe { mmap(at, len, prot, flags, fd, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(at: usize, len: usize) -> i32 {
    match vacate(at, len, None) {
        // SAFETY: the caller gives the range up.
        Ok(()) => unsafe { next!(munmap(at: usize, len: usize) -> i32) },
        failure => status(failure),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(at: usize, len: usize, prot: i32) -> i32 {
    // SAFETY: the caller keeps the function's contract, for each part of the range.
    let ordinary = |at, len| unsafe { next!(mprotect(at: usize, len: usize, prot: i32) -> i32) };
    // SAFETY: as above.
    let emulated = |device: &Device, at, len| unsafe { device.mprotect(at, len, prot) };
    protect_parts(at, len, ordinary, emulated)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pkey_mprotect(at: usize, len: usize, prot: i32, key: i32) -> i32 {
    // SAFETY: the caller keeps the function's contract, for each part of the range.
    let ordinary = |at, len| unsafe {
        next!(pkey_mprotect(at: usize, len: usize, prot: i32, key: i32) -> i32)
    };
    // SAFETY: as above.
    let emulated = |device: &Device, at, len| unsafe { device.pkey_mprotect(at, len, prot, key) };
    protect_parts(at, len, ordinary, emulated)
}

/// Like the kernel, it goes up through the range and stops at the first failure.
fn protect_parts(
    at: usize,
    len: usize,
    ordinary: impl Fn(usize, usize) -> i32,
    emulated: impl Fn(&Device, usize, usize) -> io::Result<()>,
) -> i32 {
    let mut done = 0;
    for (part, device) in device_parts(at, len) {
        if ordinary(at + done, part.start - at - done) != 0
            || status(emulated(&device, part.start, part.len())) != 0
        {
            return -1;
        }
        done = part.end - at;
    }
    ordinary(at + done, len.saturating_sub(done))
}
