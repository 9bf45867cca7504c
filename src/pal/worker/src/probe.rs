//! A read of one byte that survives SIGSEGV and SIGBUS.
//!
//! Reading an enclave page from outside returns junk on some processors and faults on others.
//! The read is the first instruction of a function of its own. The handler resumes only a fault
//! at that instruction, and passes every other signal to the handler that came before it.

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [OnceLock::new(), OnceLock::new()];

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Proof that the handler is installed.
pub struct Probe(());

impl Probe {
    /// Installs it, in front of the handlers that the process has now.
    pub fn install() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
                // SAFETY: zeros are a valid `sigaction`, and `on_fault` suits SA_SIGINFO.
                unsafe {
                    let mut action: libc::sigaction = mem::zeroed();
                    libc::sigaction(signal, ptr::null(), &raw mut action);
                    previous.get_or_init(|| action);
                    action.sa_sigaction = on_fault as Handler as usize;
                    // The earlier handler may enter an enclave, and count on meeting its faults.
                    action.sa_flags &= libc::SA_NODEFER;
                    action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
                    libc::sigaction(signal, &raw const action, ptr::null_mut());
                }
            }
        });
        Self(())
    }

    /// Reads the byte at `address` and drops it. Returns whether the read completed.
    pub fn read(&self, address: usize) -> bool {
        // SAFETY: the byte is never used, and the handler turns a fault into a return.
        unsafe { read_byte(address) }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn read_byte(address: usize) -> bool {
    naked_asm!("mov al, [rdi]", "mov eax, 1", "ret")
}

/// Takes the place of `read_byte`, on the same stack, when its read faults.
extern "C" fn read_faulted() -> bool {
    false
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a context that only this handler uses.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let rip = &mut registers[libc::REG_RIP as usize];
    if *rip == read_byte as *const () as i64 {
        *rip = read_faulted as *const () as i64;
        return;
    }
    let Some(previous) = PREVIOUS[usize::from(signal == SIGNALS[1])].get() else {
        return;
    };
    // SAFETY: SA_SIGINFO gives the earlier handler's type. Without it, the earlier action comes
    // back and meets the fault when the instruction runs again.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO == 0 {
            libc::sigaction(signal, previous, ptr::null_mut());
        } else {
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        }
    }
}

#[cfg(test)]
mod tests {
    use memmap2::MmapOptions;

    use super::*;

    #[test]
    fn a_read_survives_both_signals() {
        let probe = Probe::install();
        let empty_file = tempfile::tempfile().unwrap();
        let past_the_end = MmapOptions::new().len(4096).map_raw(&empty_file).unwrap();
        for _ in 0..2 {
            assert!(probe.read(SIGNALS.as_ptr().addr()));
            assert!(!probe.read(8));
            assert!(!probe.read(past_the_end.as_ptr().addr()));
        }
    }
}
