//! Stopping the enclave for good.

use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::call::{AbortCause, HostCall};

use crate::{host, logging};

/// Stops the enclave because the host did what no honest host can.
pub fn violation(what: Arguments<'_>) -> ! {
    abort(AbortCause::Violation, what)
}

/// Stops the enclave because of a fault in the LibOS.
pub fn bug(what: Arguments<'_>) -> ! {
    abort(AbortCause::Bug, what)
}

fn abort(cause: AbortCause, what: Arguments<'_>) -> ! {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if !REPORTED.swap(true, Ordering::Relaxed) {
        let line = logging::line(what);
        let len = line.len();
        _ = host::call(HostCall::Abort { cause, len }, line.as_bytes());
    }
    halt()
}

/// Keeps this thread, and whatever locks it holds, from ever running again, even if the host
/// returns from a call that was to end the enclave.
pub fn halt() -> ! {
    loop {
        core::hint::spin_loop();
    }
}
