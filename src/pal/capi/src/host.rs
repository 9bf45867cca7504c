//! Living in someone else's process.

#![allow(unsafe_code)]

use std::{mem, ptr};

use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ, c_int};

/// A blocked signal that an instruction raises would end the process.
const RAISED_BY_INSTRUCTIONS: [c_int; 6] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS];

/// Whether the program was linked at a fixed address, which lies where the enclave must.
pub(crate) fn has_fixed_address() -> bool {
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PHDR) < 1 << 32 }
}

/// Runs `work` with signals blocked. The runtime's threads inherit that, so the program's signals
/// go only to threads of its own.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are an empty set, and each call touches only the two sets.
    let before = unsafe {
        let (mut blocked, mut before) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in RAISED_BY_INSTRUCTIONS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let result = work();
    // SAFETY: the call only reads the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    result
}

/// Runs `boot`, which ignores two signals, and gives the program its own actions back: threads that
/// block them need no more. SIGPIPE stays ignored unless it had a handler, as under Occlum.
pub(crate) fn keeping_actions<T>(boot: impl FnOnce() -> T) -> T {
    let actions = [SIGPIPE, SIGXFSZ].map(|signal| {
        // SAFETY: zeros are a valid action, and the call only writes to it.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        }
    });
    let result = boot();
    for (signal, action) in actions {
        if signal != SIGPIPE || action.sa_sigaction != libc::SIG_DFL {
            // SAFETY: the program had installed this action.
            unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        }
    }
    result
}
