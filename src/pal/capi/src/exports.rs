//! The C functions. Each copies its arguments out of the caller's memory and reports a failure.
//!
//! Their safety rests on the header: a pointer is null or leads to what the header says.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use bellows_abi::call::Program;

use crate::enclave;
use crate::failure::{Failure, Result};

const VERSION: c_int = 2;

#[repr(C)]
struct Attributes {
    instance_dir: *const c_char,
    log_level: *const c_char,
}

#[repr(C)]
struct CreateArgs {
    path: *const c_char,
    argv: *const *const c_char,
    env: *const *const c_char,
    stdio: *const [c_int; 3],
    pid: *mut c_int,
}

#[repr(C)]
struct ExecArgs {
    pid: c_int,
    exit_value: *mut c_int,
}

/// Exports a function under both its names.
macro_rules! export {
    ($long:ident, $short:ident, ($($name:ident: $type:ty),*) => $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $long($($name: $type),*) -> c_int {
            report(stringify!($long), || $body)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $short($($name: $type),*) -> c_int {
            report(stringify!($short), || $body)
        }
    };
}

#[unsafe(no_mangle)]
extern "C" fn occlum_pal_get_version() -> c_int {
    VERSION
}

#[unsafe(no_mangle)]
extern "C" fn pal_get_version() -> c_int {
    VERSION
}

export!(occlum_pal_init, pal_init, (attr: Option<&Attributes>) => init(attr));
export!(occlum_pal_create_process, pal_create_process, (args: Option<&CreateArgs>) => create(args));
export!(occlum_pal_exec, pal_exec, (args: Option<&ExecArgs>) => exec(args));
export!(occlum_pal_kill, pal_kill, (pid: c_int, signal: c_int) => enclave::kill(pid, signal));
export!(occlum_pal_destroy, pal_destroy, () => enclave::destroy());

fn report(function: &str, call: impl FnOnce() -> Result<()>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Failure::new(libc::EIO, "the runtime panicked")));
    let Err(Failure { errno, message }) = outcome else {
        return 0;
    };
    _ = writeln!(io::stderr(), "{function}: {message}");
    drop(message);
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = errno };
    -1
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Failure::new(libc::EINVAL, format_args!("{name} must not be NULL")))
}

fn init(attr: Option<&Attributes>) -> Result<()> {
    let attr = required(attr, "attr")?;
    // SAFETY: the header makes each a string or null.
    let (folder, level) = unsafe { (string(attr.instance_dir), string(attr.log_level)) };
    enclave::init(
        Path::new(OsStr::from_bytes(&required(folder, "instance_dir")?)),
        &String::from_utf8_lossy(&level.unwrap_or_default()),
    )
}

fn create(args: Option<&CreateArgs>) -> Result<()> {
    let args = required(args, "args")?;
    // SAFETY: each is null, or what the header says.
    let (path, argv, env, stdio) = unsafe {
        (
            string(args.path),
            strings(args.argv),
            strings(args.env),
            args.stdio.as_ref().copied(),
        )
    };
    let result = required(std::ptr::NonNull::new(args.pid), "pid")?;
    let program = Program {
        path: required(path, "path")?,
        // The enclave chooses `argv[0]`, by which one entry point could act as another program.
        args: required(argv, "argv")?.into_iter().skip(1).collect(),
        env: env.unwrap_or_default(),
        signature: None,
    };
    let streams = match stdio {
        Some(fds) => {
            let [input, output, errors] = fds.map(duplicate);
            [input?, output?, errors?].map(Some)
        }
        // One that the caller has closed is closed for the program too.
        None => [0, 1, 2].map(|fd| duplicate(fd).ok()),
    };
    let pid = enclave::create(program, streams)?;
    // SAFETY: the header makes it a place for an int.
    unsafe { result.write(pid.cast_signed()) };
    Ok(())
}

fn exec(args: Option<&ExecArgs>) -> Result<()> {
    let &ExecArgs { pid, exit_value } = required(args, "args")?;
    let result = required(std::ptr::NonNull::new(exit_value), "exit_value")?;
    let status = enclave::exec(pid)?;
    // SAFETY: the header makes it a place for an int.
    unsafe { result.write(status) };
    Ok(())
}

fn duplicate(fd: c_int) -> Result<OwnedFd> {
    // SAFETY: the call takes any number, and touches no memory.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        let error = anyhow::Error::new(io::Error::last_os_error());
        return Err(Failure::or(libc::EBADF)(
            error.context(format!("cannot use descriptor {fd}")),
        ));
    }
    // SAFETY: it is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> Option<Vec<u8>> {
    // SAFETY: it is not null, so it is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes().to_vec())
}

/// # Safety
/// `list` is null, or an array of C strings that ends with a null.
unsafe fn strings(list: *const *const c_char) -> Option<Vec<Vec<u8>>> {
    // SAFETY: reading stops at the null that ends the array.
    let entry = |index| unsafe { string(list.add(index).read()) };
    (!list.is_null()).then(|| (0..).map_while(entry).collect())
}
