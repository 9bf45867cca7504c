//! The C library's functions that this library stands in for.
//!
//! Each has the contract of its namesake, which is all that the `unsafe` here relies on, and hands
//! whatever does not concern the emulator to the next definition. On x86-64 a variadic function
//! takes integers as any other does, so those are declared with their longest list of arguments.
#![allow(unsafe_code)]

use std::io::{self, Write};

/// Calls the next definition of a function, which is the C library's unless another is preloaded.
macro_rules! next {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
        if NEXT.load(Relaxed).is_null() {
            NEXT.store($crate::exports::look_up(concat!(stringify!($name), "\0")), Relaxed);
        }
        type Next = unsafe extern "C" fn($($type),*) -> $result;
        std::mem::transmute::<*mut libc::c_void, Next>(NEXT.load(Relaxed))($($argument),*)
    }};
}

mod files;
mod memory;
mod signals;

pub use self::memory::pkey_mprotect;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_load() {
    crate::start().unwrap_or_else(|error| refuse(&error.to_string()));
    // C promises a program that errno is zero when it starts.
    set_errno(0);
}

pub extern "C" fn on_exit() {
    crate::finish().unwrap_or_else(|error| complain(&error.to_string()));
}

fn complain(message: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "libsgxemu: {message}");
}

/// Ends the process, without the exit handlers of a program that may not have started.
pub fn refuse(message: &str) -> ! {
    complain(message);
    // SAFETY: the call has no precondition.
    unsafe { libc::_exit(2) }
}

/// `name` ends in NUL.
fn look_up(name: &str) -> *mut libc::c_void {
    // SAFETY: the name is a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) };
    if function.is_null() {
        refuse(&format!(
            "the C library has no {}",
            name.trim_end_matches('\0')
        ));
    }
    function
}

fn set_errno(number: i32) {
    // SAFETY: errno is this thread's.
    unsafe { *libc::__errno_location() = number };
}

/// Turns a result into C's: the value, or `failure` with errno set.
fn to_c<T>(result: io::Result<T>, failure: T) -> T {
    result.unwrap_or_else(|error| {
        set_errno(error.raw_os_error().unwrap_or_else(|| {
            complain(&error.to_string());
            libc::ENODEV
        }));
        failure
    })
}

fn status(result: io::Result<()>) -> i32 {
    to_c(result.map(|()| 0), -1)
}

pub fn real_getauxval(kind: u64) -> usize {
    // SAFETY: the call has no precondition.
    unsafe { next!(getauxval(kind: u64) -> usize) }
}

#[unsafe(no_mangle)]
extern "C" fn getauxval(kind: u64) -> usize {
    match kind {
        libc::AT_SYSINFO_EHDR => *crate::vdso::IMAGE,
        _ => real_getauxval(kind),
    }
}
