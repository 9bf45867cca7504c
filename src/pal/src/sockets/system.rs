//! System calls that take addresses and options as bytes.
//!
//! Each pointer goes with the length of its own buffer, and none is kept. No allowed option holds
//! a pointer.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use bellows_abi::socket_call::{ADDRESS_SIZE, Endpoint};
use libc::{c_int, sockaddr, socklen_t};
use rustix::io::{Errno, Result};

type Give = unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int;
type Take = unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int;

fn checked(result: impl TryInto<usize>) -> Result<usize> {
    let failure = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    result.try_into().map_err(failure)
}

fn length(len: usize) -> socklen_t {
    len.try_into().unwrap_or(socklen_t::MAX)
}

fn source(address: &Endpoint) -> (*const sockaddr, socklen_t) {
    match address.len.min(length(ADDRESS_SIZE)) {
        0 => (ptr::null(), 0),
        len => (address.bytes.as_ptr().cast(), len),
    }
}

fn target(address: &mut Endpoint) -> (*mut sockaddr, *mut socklen_t) {
    address.len = length(ADDRESS_SIZE);
    (address.bytes.as_mut_ptr().cast(), &raw mut address.len)
}

fn give(call: Give, fd: &OwnedFd, address: &Endpoint) -> Result<usize> {
    let (address, len) = source(address);
    // SAFETY: `call` is `bind` or `connect`, which read `len` bytes.
    checked(unsafe { call(fd.as_raw_fd(), address, len) })
}

fn take(call: Take, fd: &OwnedFd, address: &mut Endpoint) -> Result<usize> {
    let (address, len) = target(address);
    // SAFETY: `call` is `getsockname` or `getpeername`, which write at most `len` bytes.
    checked(unsafe { call(fd.as_raw_fd(), address, len) })
}

pub fn bind(fd: &OwnedFd, address: &Endpoint) -> Result<usize> {
    give(libc::bind, fd, address)
}

pub fn connect(fd: &OwnedFd, address: &Endpoint) -> Result<usize> {
    give(libc::connect, fd, address)
}

pub fn local_address(fd: &OwnedFd, address: &mut Endpoint) -> Result<usize> {
    take(libc::getsockname, fd, address)
}

pub fn peer_address(fd: &OwnedFd, address: &mut Endpoint) -> Result<usize> {
    take(libc::getpeername, fd, address)
}

pub fn accept(fd: &OwnedFd, peer: &mut Endpoint) -> Result<OwnedFd> {
    let (address, len) = target(peer);
    let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: it writes at most `len` bytes.
    let new = unsafe { libc::accept4(fd.as_raw_fd(), address, len, flags) };
    checked(new)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(new) })
}

pub fn send(fd: &OwnedFd, bytes: &[u8], flags: u32, to: &Endpoint) -> Result<usize> {
    let (address, len) = source(to);
    let (fd, flags) = (fd.as_raw_fd(), flags.cast_signed() | libc::MSG_NOSIGNAL);
    // SAFETY: it reads the slice, and `len` bytes of the address.
    checked(unsafe { libc::sendto(fd, bytes.as_ptr().cast(), bytes.len(), flags, address, len) })
}

pub fn receive(fd: &OwnedFd, into: &mut [u8], flags: u32, from: &mut Endpoint) -> Result<usize> {
    let (address, len) = target(from);
    let (fd, flags, room) = (fd.as_raw_fd(), flags.cast_signed(), into.len());
    // SAFETY: it writes within the slice, and at most `len` bytes of the address.
    checked(unsafe { libc::recvfrom(fd, into.as_mut_ptr().cast(), room, flags, address, len) })
}

pub fn option(fd: &OwnedFd, level: u32, name: u32, into: &mut [u8]) -> Result<usize> {
    let (level, name, mut len) = (level.cast_signed(), name.cast_signed(), length(into.len()));
    let value = into.as_mut_ptr().cast();
    // SAFETY: it writes at most `len` bytes.
    checked(unsafe { libc::getsockopt(fd.as_raw_fd(), level, name, value, &raw mut len) })?;
    Ok(len as usize)
}

pub fn set_option(fd: &OwnedFd, level: u32, name: u32, value: &[u8]) -> Result<usize> {
    let (level, name, len) = (level.cast_signed(), name.cast_signed(), length(value.len()));
    // SAFETY: it reads at most `len` bytes.
    checked(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, value.as_ptr().cast(), len) })
}

pub fn unsent(fd: &OwnedFd) -> Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: the request writes one int.
    checked(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    checked(count)
}

fn header(
    part: &mut libc::iovec,
    (name, name_len): (*mut sockaddr, socklen_t),
    control: *mut [u8],
) -> libc::msghdr {
    // SAFETY: zeros are a header that names nothing.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_name, header.msg_namelen) = (name.cast(), name_len);
    (header.msg_iov, header.msg_iovlen) = (part, 1);
    (header.msg_control, header.msg_controllen) = (control.cast(), control.len());
    header
}

pub fn send_with_control(
    fd: &OwnedFd,
    bytes: &mut [u8],
    control: &mut [u8],
    flags: u32,
    to: &Endpoint,
) -> Result<usize> {
    let mut part = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let (address, len) = source(to);
    let header = header(&mut part, (address.cast_mut(), len), control);
    // SAFETY: it reads the two slices, and `len` bytes of the address.
    checked(unsafe {
        libc::sendmsg(
            fd.as_raw_fd(),
            &header,
            flags.cast_signed() | libc::MSG_NOSIGNAL,
        )
    })
}

pub fn receive_with_control(
    fd: &OwnedFd,
    into: &mut [u8],
    control: &mut [u8],
    flags: u32,
    from: &mut Endpoint,
) -> Result<usize> {
    control.fill(0);
    let mut part = libc::iovec {
        iov_base: into.as_mut_ptr().cast(),
        iov_len: into.len(),
    };
    let mut header = header(&mut part, (target(from).0, length(ADDRESS_SIZE)), control);
    // SAFETY: it writes within the two slices and the address.
    let len = checked(unsafe { libc::recvmsg(fd.as_raw_fd(), &mut header, flags.cast_signed()) })?;
    from.len = header.msg_namelen;
    Ok(len)
}
