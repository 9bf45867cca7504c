//! The per-thread data page, which GS addresses.
//!
//! Only its own thread touches a page, but also from the first-stage exception handler, which can
//! cut in anywhere; so the fields are cells and no reference to their contents is ever formed.

#![allow(unsafe_code)]

use bellows_abi::layout::HELPER_THREAD;
use core::arch::asm;
use core::cell::{Cell, UnsafeCell};

use bellows_abi::entry::ThreadHeader;
use bellows_abi::layout::InitialThread;
use bellows_abi::page::PAGE_SIZE;

use super::control::Control;
use crate::cpu::VectorState;
use crate::heap::{Account, reserve};
use crate::user::{Context, Exception};

/// Which entry a thread expects next. The page starts as zeros.
pub mod state {
    /// The first.
    pub const NEW: u64 = 0;
    /// None.
    pub const RUNNING: u64 = 1;
    /// The one that ends its host call.
    pub const IN_HOST_CALL: u64 = 2;
}

/// What the host had in its registers at the last EENTER. None of it is ever dereferenced.
#[repr(C)]
pub struct HostRegisters {
    pub rsp: Cell<u64>,
    pub rbp: Cell<u64>,
    pub rip: Cell<u64>,
}

#[repr(C)]
pub(crate) struct Thread {
    /// The loader's part. Only `syscall_entry` changes, before any Rust runs.
    pub header: ThreadHeader,
    pub state: Cell<u64>,
    /// The TCS that the thread was started on.
    pub tcs: Cell<usize>,
    /// Whether that TCS has AEX-Notify.
    pub notifies: Cell<bool>,
    pub host: HostRegisters,
    /// The LibOS's stack pointer during a host call.
    pub call_rsp: Cell<u64>,
    /// The LibOS's stack pointer while the program runs.
    pub kernel_rsp: Cell<u64>,
    /// Where the program's registers go when it traps; null while the LibOS runs.
    pub context: Cell<*mut Context>,
    /// Where the program is about to resume.
    pub resume_rip: Cell<u64>,
    /// What other threads see of this one; null until it has a heap.
    pub control: Cell<*const Control>,
    /// The top of the stack that the carrier uses while it has no thread, or 0.
    pub idle_stack_top: Cell<usize>,
    /// The thread's call block, checked to lie outside the enclave.
    pub call_block: Cell<usize>,
    /// The last exception that the first stage passed on, and the instruction that raised it.
    pub exception: Cell<Exception>,
    pub exception_rip: Cell<u64>,
    /// What [`crate::edmm::extensions`] gave at the last fault that was put down to the TLB.
    pub extensions_at_flush: Cell<usize>,
    /// Whether a stall is being timed, and the ticks of it spent in EDMM leaves and host calls.
    pub stalling: Cell<bool>,
    pub machine_ticks: Cell<u64>,
    /// Who pays for its allocations: null, or a count of an `Arc`.
    pub payer: Cell<*const Account>,
    pub reserve: reserve::ThreadState,
    /// The vector state during a host call.
    pub vectors: UnsafeCell<VectorState>,
}

const _: () = assert!(size_of::<Thread>() <= PAGE_SIZE);

impl Thread {
    /// The calling thread's data. It is not `Sync`, so the reference stays on this thread.
    pub fn current() -> &'static Self {
        let this: *const Self;
        // SAFETY: the entry code has checked that GS addresses this thread's page and that `this`
        // is that address. The page is never removed, and zeros are valid for every field.
        unsafe {
            asm!(
                "mov {}, gs:[{this}]",
                out(reg) this,
                this = const core::mem::offset_of!(ThreadHeader, this),
                options(nostack, preserves_flags, pure, readonly),
            );
            &*this
        }
    }

    /// Whether this thread runs a program, rather than background work.
    pub fn runs_program(&self) -> bool {
        ![InitialThread::Background as usize, HELPER_THREAD].contains(&self.header.index)
    }

    /// The encoded manifest.
    pub fn manifest(&self) -> &'static [u8] {
        let start = self.header.manifest as *const u8;
        // SAFETY: the header and these read-only pages are both measured.
        unsafe { core::slice::from_raw_parts(start, self.header.manifest_len) }
    }
}
