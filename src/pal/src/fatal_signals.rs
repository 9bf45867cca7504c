//! Signals that would end this process, held back until its enclave has committed the stores.
//!
//! They are caught and not blocked, since the emulator and the worker need some of them.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{mem, process, ptr};

use bellows_worker::futex;
use libc::{
    SIG_DFL, SIG_IGN, SIGBUS, SIGCHLD, SIGCONT, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTSTP,
    SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, siginfo_t,
};

const NOT_FATAL: [c_int; 7] = [
    SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
];
const RAISED_BY_INSTRUCTIONS: [c_int; 6] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS];

/// Whether a thread waits for a signal. Until one does, there is nothing to commit.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);
/// The first signal that was held back, or 0.
static CAUGHT: AtomicU32 = AtomicU32::new(0);

/// Proof that the handlers are installed.
#[derive(Clone, Copy)]
pub struct FatalSignals(());

impl FatalSignals {
    /// Installs them, which must come before an enclave is loaded. A signal that is ignored or has
    /// a handler stays so.
    #[must_use]
    pub fn catch() -> Self {
        type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
        // The first process of a container is sent no signal that it does not handle.
        let is_fatal = |signal: &c_int| process::id() != 1 && !NOT_FATAL.contains(signal);
        for signal in (1..=libc::SIGRTMAX()).filter(is_fatal) {
            // SAFETY: zeros are a valid action, and `on_signal` suits SA_SIGINFO. The calls fail
            // for a signal that cannot be caught.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                // Rust's own handlers of these two only name a stack overflow.
                let is_rusts =
                    [SIGSEGV, SIGBUS].contains(&signal) && action.sa_sigaction != SIG_IGN;
                if action.sa_sigaction == SIG_DFL || is_rusts {
                    action.sa_sigaction = on_signal as Handler as usize;
                    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                    libc::sigaction(signal, &action, ptr::null_mut());
                }
            }
        }
        Self(())
    }

    /// Holds signals back from now on. Some thread must then [`Self::wait`].
    pub fn hold_back(self) {
        IS_AWAITED.store(true, Ordering::SeqCst);
    }

    /// Waits for one.
    pub fn wait(self) {
        while CAUGHT.load(Ordering::SeqCst) == 0 {
            futex::wait(&CAUGHT, 0, None);
        }
    }

    /// Ends the process by the signal that was held back, if one was.
    pub fn deliver() {
        let signal = CAUGHT.load(Ordering::SeqCst).cast_signed();
        if signal != 0 {
            raise_by_default(signal);
            // The emulator's library keeps some signals to itself.
            process::exit(128 + signal);
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t`.
    let is_fault = RAISED_BY_INSTRUCTIONS.contains(&signal) && unsafe { (*info).si_code } > 0;
    if is_fault || !IS_AWAITED.load(Ordering::SeqCst) {
        return raise_by_default(signal);
    }
    let number = signal.cast_unsigned();
    _ = CAUGHT.compare_exchange(0, number, Ordering::SeqCst, Ordering::SeqCst);
    futex::wake(&CAUGHT);
}

/// In the signal's own handler, it may take effect only when that returns.
fn raise_by_default(signal: c_int) {
    // SAFETY: the default action runs no code, and both calls may be made in a handler.
    unsafe {
        libc::signal(signal, SIG_DFL);
        libc::raise(signal);
    }
}
