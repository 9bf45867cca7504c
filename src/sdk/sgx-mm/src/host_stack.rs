//! Keeps a host call from freeing what the interrupted code has put on the host's stack.
//!
//! The SDK's hooks end with `sgx_ocfree`, which frees all that the thread has from `sgx_ocalloc`.
//! A fault can come while an OCALL's stub is copying to or from such a buffer, and unlike Intel's
//! manager, this one may then call the host. So for the length of a hook, the place to which
//! `sgx_ocfree` resets the stack is the place where it stands.

#![allow(unsafe_code)]

use core::arch::asm;
use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::runtime::{gs_base, is_within_enclave};
use crate::{Errno, Result, require};

/// Offsets in the SDK's thread data, at GS: the ECALL's frame, and the first SSA frame's registers.
const ECALL_FRAME: usize = 0x08;
const SAVED_REGISTERS: usize = 0x20;
/// How far below that frame the host's stack pointer at the ECALL is kept.
const RESET_DEPTH: usize = 0x18;
/// The offset of URSP in those registers.
const HOST_STACK_POINTER: usize = 0x90;

static IS_SDK: AtomicBool = AtomicBool::new(false);

/// A thread's two words that `sgx_ocfree` copies from and to.
struct Words {
    reset: *mut usize,
    pointer: *const usize,
}

impl Words {
    /// # Safety
    /// The runtime must have `sgx_ocfree`, and so the SDK's thread data at GS.
    unsafe fn find() -> Option<Self> {
        let inside = |address| is_within_enclave(address, size_of::<usize>()).then_some(address);
        // SAFETY: the caller vouches for the thread data.
        let field = |offset| unsafe { ((gs_base() + offset) as *const usize).read() };
        Some(Self {
            reset: inside(field(ECALL_FRAME).checked_sub(RESET_DEPTH)?)? as *mut usize,
            pointer: inside(field(SAVED_REGISTERS).checked_add(HOST_STACK_POINTER)?)?
                as *const usize,
        })
    }
}

/// Fails if the runtime has `sgx_ocalloc` and `sgx_ocfree`, and they work in another way.
pub fn check() -> Result {
    let (alloc, free): (usize, usize);
    // SAFETY: it only reads two addresses, which are null if nothing has those names.
    unsafe {
        asm!(
            ".weak sgx_ocalloc, sgx_ocfree",
            "mov {}, [rip + sgx_ocalloc@GOTPCREL]",
            "mov {}, [rip + sgx_ocfree@GOTPCREL]",
            out(reg) alloc,
            out(reg) free,
            options(nostack, readonly, preserves_flags),
        );
    }
    if alloc == 0 || free == 0 {
        return Ok(());
    }
    // SAFETY: these are the functions' types. The words are only read, and at start nothing else is
    // on the host's stack.
    let is_as_known = unsafe {
        let alloc = mem::transmute::<usize, extern "C" fn(usize) -> usize>(alloc);
        let free = mem::transmute::<usize, extern "C" fn()>(free);
        let Words { reset, pointer } = Words::find().ok_or(Errno::Fault)?;
        let is_moved = alloc(size_of::<u128>()) == pointer.read_volatile();
        free();
        is_moved && reset.read_volatile() == pointer.read_volatile()
    };
    IS_SDK.store(is_as_known, Relaxed);
    require(is_as_known, Errno::Fault)
}

/// Whether the runtime is the SDK's.
pub fn is_sdk() -> bool {
    IS_SDK.load(Relaxed)
}

/// Runs a hook that calls the host.
pub fn keep<T>(hook: impl FnOnce() -> T) -> T {
    // SAFETY: `check` has seen that the words are where they are looked for.
    let words = IS_SDK
        .load(Relaxed)
        .then(|| unsafe { Words::find() })
        .flatten();
    let Some(Words { reset, pointer }) = words else {
        return hook();
    };
    // SAFETY: they are this thread's, and the ECALL gets its word back before it can end.
    unsafe {
        let at_ecall = reset.read_volatile();
        reset.write_volatile(pointer.read_volatile());
        let outcome = hook();
        reset.write_volatile(at_ecall);
        outcome
    }
}
