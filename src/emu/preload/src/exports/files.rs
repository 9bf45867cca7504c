//! The calls that take the device's path or its descriptor.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs::{self, File};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use bellows_emu::Device;
use libc::AT_FDCWD;

use super::{status, to_c};
use crate::devices::{self, FileId};

const PATHS: [&str; 2] = ["/dev/sgx_enclave", "/dev/sgx/enclave"];
/// What answers questions about the path: a character device that anyone may read and write.
const LOOKALIKE: &CStr = c"/dev/null";

/// # Safety
/// `path` is null or a C string.
unsafe fn names_device(folder: i32, path: *const c_char) -> bool {
    if path.is_null() {
        return false;
    }
    // SAFETY: the caller vouches for the string.
    let bytes = unsafe { CStr::from_ptr(path) }.to_bytes();
    let is_device = |path: &Path| PATHS.iter().any(|device| path == Path::new(device));
    let path = Path::new(OsStr::from_bytes(bytes));
    if !bytes.ends_with(b"enclave") {
        false
    } else if path.is_absolute() {
        is_device(path)
    } else {
        let link = match folder {
            AT_FDCWD => "/proc/self/cwd".into(),
            _ => format!("/proc/self/fd/{folder}"),
        };
        fs::read_link(link).is_ok_and(|folder| is_device(&folder.join(path)))
    }
}

fn open_device(flags: i32) -> io::Result<i32> {
    let has = |wanted| flags & wanted == wanted;
    if has(libc::O_CREAT | libc::O_EXCL) {
        return Err(io::Error::from_raw_os_error(libc::EEXIST));
    }
    if has(libc::O_DIRECTORY) {
        return Err(io::Error::from_raw_os_error(libc::ENOTDIR));
    }
    let on_exec = if has(libc::O_CLOEXEC) {
        libc::MFD_CLOEXEC
    } else {
        0
    };
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"sgxemu".as_ptr(), on_exec) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new and has no other owner.
    let file = unsafe { File::from_raw_fd(fd) };
    devices::open(&file)?;
    Ok(file.into_raw_fd())
}

/// The device that `fd` is a descriptor of.
pub(super) fn device_of(fd: i32) -> Option<(FileId, Arc<Device>)> {
    // SAFETY: zero bytes are a valid `stat`.
    let mut stat: libc::stat = unsafe { mem::zeroed() };
    // SAFETY: the call only writes to `stat`.
    let is_open = devices::in_use() && unsafe { libc::fstat(fd, &mut stat) } == 0;
    // Files with a name take no lock, which another thread may have held when this process forked.
    if !is_open || stat.st_nlink != 0 {
        return None;
    }
    let file = (stat.st_dev, stat.st_ino);
    Some((file, devices::find(file)?))
}

/// Defines functions that open `path`, relative to `folder`, with `flags`.
macro_rules! opens {
    ($([$($name:ident)*] $arguments:tt => $operands:tt;)*) => {
        $($(opens!($name $arguments $operands);)*)*
    };
    ($name:ident ($($argument:ident: $type:ty),*) ($folder:expr, $path:ident, $flags:ident)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            // SAFETY: the caller keeps the function's contract.
            unsafe {
                if names_device($folder, $path) {
                    return to_c(open_device($flags), -1);
                }
                next!($name($($argument: $type),*) -> i32)
            }
        }
    };
}

opens! {
    [open open64] (path: *const c_char, flags: i32, mode: u32) => (AT_FDCWD, path, flags);
    [__open_2 __open64_2] (path: *const c_char, flags: i32) => (AT_FDCWD, path, flags);
    [openat openat64] (at: i32, path: *const c_char, flags: i32, mode: u32) => (at, path, flags);
    [__openat_2 __openat64_2] (at: i32, path: *const c_char, flags: i32) => (at, path, flags);
}

/// Defines functions that ask about `path`, relative to `folder`.
macro_rules! queries {
    ($([$($name:ident)*] $arguments:tt => $operands:tt;)*) => {
        $($(queries!($name $arguments $operands);)*)*
    };
    ($name:ident ($($argument:ident: $type:ty),*) ($folder:expr, $path:ident)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            // SAFETY: the caller keeps the function's contract.
            unsafe {
                let $path = if names_device($folder, $path) { LOOKALIKE.as_ptr() } else { $path };
                next!($name($($argument: $type),*) -> i32)
            }
        }
    };
}

queries! {
    [access eaccess euidaccess] (path: *const c_char, mode: i32) => (AT_FDCWD, path);
    [faccessat] (at: i32, path: *const c_char, mode: i32, flags: i32) => (at, path);
    [stat stat64 lstat lstat64] (path: *const c_char, out: *mut c_void) => (AT_FDCWD, path);
    [fstatat fstatat64] (at: i32, path: *const c_char, out: *mut c_void, flags: i32) => (at, path);
    [statx] (at: i32, path: *const c_char, flags: i32, mask: u32, out: *mut c_void) => (at, path);
    [__xstat __xstat64 __lxstat __lxstat64]
        (version: i32, path: *const c_char, out: *mut c_void) => (AT_FDCWD, path);
    [__fxstatat __fxstatat64]
        (version: i32, at: i32, path: *const c_char, out: *mut c_void, flags: i32) => (at, path);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: i32, request: u64, argument: *mut c_void) -> i32 {
    // The kernel reads 32 bits of a request, and answers these two itself.
    let number = request & 0xffff_ffff;
    let device = device_of(fd).filter(|_| !matches!(number, libc::FIOCLEX | libc::FIONCLEX));
    // SAFETY: the caller passes the request's struct.
    unsafe {
        match device {
            Some((_, device)) => status(device.ioctl(number, argument)),
            None => next!(ioctl(fd: i32, request: u64, argument: *mut c_void) -> i32),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: i32) -> i32 {
    let file = device_of(fd).map(|(file, _)| file);
    // SAFETY: the caller gives the descriptor up.
    let result = unsafe { next!(close(fd: i32) -> i32) };
    if let Some(file) = file {
        devices::closed(file);
    }
    result
}
