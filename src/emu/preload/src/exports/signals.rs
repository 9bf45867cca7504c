//! The calls that would displace or block the emulator's signal handler.

use std::{mem, ptr};

use bellows_emu::interpose;
use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_ERR, sighandler_t, sigset_t};

use super::{set_errno, status, to_c};

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    number: i32,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> i32 {
    // SAFETY: the caller passes a sound action, and each pointer is null or valid.
    unsafe {
        status(
            interpose::sigaction(number, new.as_ref().copied()).map(|action| {
                if !old.is_null() {
                    old.write(action);
                }
            }),
        )
    }
}

/// Defines the forms of `signal`, which differ in their flags.
macro_rules! signal_with_flags {
    ($($name:ident: $flags:expr,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: i32, handler: sighandler_t) -> sighandler_t {
            if handler == SIG_ERR {
                set_errno(libc::EINVAL);
                return SIG_ERR;
            }
            // SAFETY: zero bytes are an action with an empty mask. The caller vouches for the handler.
            let old = unsafe {
                let action = libc::sigaction { sa_sigaction: handler, sa_flags: $flags, ..mem::zeroed() };
                interpose::sigaction(number, Some(action))
            };
            to_c(old.map(|old| old.sa_sigaction), SIG_ERR)
        }
    )*};
}

signal_with_flags! {
    signal: SA_RESTART,
    bsd_signal: SA_RESTART,
    sysv_signal: SA_RESETHAND | SA_NODEFER,
    __sysv_signal: SA_RESETHAND | SA_NODEFER,
}

/// Defines the functions that change a thread's mask.
macro_rules! masks {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(how: i32, set: *const sigset_t, old: *mut sigset_t) -> i32 {
            // SAFETY: the caller keeps the function's contract.
            unsafe {
                let blocked = set.as_ref().filter(|_| how != libc::SIG_UNBLOCK);
                let allowed = blocked.copied().map(interpose::blockable);
                let set = allowed.as_ref().map_or(set, ptr::from_ref);
                next!($name(how: i32, set: *const sigset_t, old: *mut sigset_t) -> i32)
            }
        }
    )*};
}

masks!(sigprocmask pthread_sigmask);
