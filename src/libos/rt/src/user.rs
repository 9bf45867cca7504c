//! Running program code.
//!
//! A program and the LibOS share one privilege level and are trusted alike, so what is sound here
//! is sound for programs that keep to their own memory and leave GS alone.
//!
//! The LibOS is compiled for SSE only and does no floating-point arithmetic. A trap therefore
//! saves just XMM0-15 and MXCSR, and the rest of the program's vector state stays in the processor.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering;

use bellows_abi::page::Perms;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::cpu::{LIBOS_MXCSR, PROGRAM_MXCSR};
use crate::exception::{self, NOTIFY_FROM_GS};
use crate::thread::Control;
use crate::thread::page::Thread;

/// The flags that a program can set and keep: arithmetic, DF, AC and ID.
const USER_FLAGS: u64 = 0x24_0cd5;
const DIRECTION_AND_ALIGNMENT: u64 = 0x4_0400;
const CANONICAL_END: u64 = 1 << 47;

/// The general registers, in the order of an SSA frame.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[allow(missing_docs, reason = "the fields are the architecture's")]
pub struct Registers {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rflags: u64,
    pub rip: u64,
}

/// A program thread that is not running. See also [`crate::cpu::VectorState`].
#[derive(Clone)]
#[repr(C, align(16))]
pub struct Context {
    /// Its general registers.
    pub registers: Registers,
    pub(crate) xmm: [u128; 16],
    pub(crate) mxcsr: u32,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            registers: Registers::default(),
            xmm: [0; 16],
            mxcsr: PROGRAM_MXCSR,
        }
    }
}

/// An exception's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector(pub u8);

impl Vector {
    /// #DE.
    pub const DIVIDE_ERROR: Self = Self(0);
    /// #DB.
    pub const DEBUG: Self = Self(1);
    /// #BP.
    pub const BREAKPOINT: Self = Self(3);
    /// #UD, which `syscall` and `cpuid` raise in an enclave.
    pub const INVALID_OPCODE: Self = Self(6);
    /// #SS. The processor does not record it, so this is only the host's word.
    pub const STACK_FAULT: Self = Self(12);
    /// #GP.
    pub const GENERAL_PROTECTION: Self = Self(13);
    /// #PF.
    pub const PAGE_FAULT: Self = Self(14);
    /// #MF.
    pub const X87_ERROR: Self = Self(16);
    /// #AC.
    pub const ALIGNMENT_CHECK: Self = Self(17);
    /// #XM.
    pub const SIMD_ERROR: Self = Self(19);
}

/// An exception, as the processor recorded it.
#[derive(Clone, Copy, Debug)]
pub struct Exception {
    /// Which.
    pub vector: Vector,
    /// The error code of #PF or #GP, else 0.
    pub error_code: u32,
    /// The address of #PF, else 0.
    pub address: usize,
}

impl Exception {
    /// The access that a page fault refused.
    #[must_use]
    pub fn access(self) -> Perms {
        if self.error_code & 0x10 != 0 {
            Perms::EXEC
        } else if self.error_code & 0x2 != 0 {
            Perms::WRITE
        } else {
            Perms::READ
        }
    }

    /// Whether it was the EPCM that refused a page fault's access.
    pub(crate) fn is_from_epcm(self) -> bool {
        self.error_code & 0x8000 != 0
    }

    pub(crate) fn page_was_present(self) -> bool {
        self.error_code & 1 != 0
    }
}

/// Why a program stopped running.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// A patched site made a system call. RIP, RCX and R11 are as `syscall` leaves them.
    Syscall,
    /// An exception. The host can repeat a page fault, so one proves nothing by itself.
    Exception(Exception),
    /// Another thread asked for this one's attention, now or some time ago.
    Interrupt,
}

global_asm!(
    ".macro each_register action, base",
    ".set .Lslot, 0",
    ".irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
    ".ifnc \\register, \\base",
    "\\action \\register, \\base",
    ".endif",
    ".set .Lslot, .Lslot + 8",
    ".endr",
    ".endm",
    ".macro load register, base",
    "mov \\register, [\\base + .Lslot]",
    ".endm",
    ".macro store register, base",
    "mov [\\base + .Lslot], \\register",
    ".endm",
    //
    ".globl bellows_run_user, bellows_syscall_entry, bellows_landing, bellows_launch, bellows_launch_end",
    ".hidden bellows_run_user, bellows_syscall_entry, bellows_landing, bellows_launch, bellows_launch_end",
    "bellows_run_user:",
    ".irp register, rbx, rbp, r12, r13, r14, r15",
    "push \\register",
    ".endr",
    "mov gs:[{kernel_rsp}], rsp",
    "mov gs:[{context}], rdi",
    // From here to the jump, the first stage handles an interrupt by starting over.
    "bellows_launch:",
    "mov rax, gs:[{control}]",
    "cmp byte ptr [rax + {is_interrupted}], 0",
    "jne bellows_launch_end",
    // Every AEX notifies from here to the first instruction of the system-call entry.
    "movzx eax, byte ptr gs:[{notifies}]",
    "mov gs:[{notify}], al",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "movaps xmm\\n, [rdi + {xmm} + 16 * \\n]",
    ".endr",
    "lfence",
"ldmxcsr [rdi + {mxcsr}]",
"mov rax, [rdi + {rip}]",
    "mov gs:[{resume_rip}], rax",
    "push qword ptr [rdi + {rflags}]",
    "popfq",
    "each_register load, rdi",
    "mov rdi, [rdi + {rdi}]",
    // Through GS, because the program's red zone lies below its stack pointer.
    "jmp qword ptr gs:[{resume_rip}]",
    //
    "bellows_launch_end:",
    "mov eax, {INTERRUPT}",
    "jmp .Lleave_run",
    //
    // The first stage has saved the general registers, and put the reason in EAX.
    "bellows_landing:",
    "cmp eax, {RELAUNCH}",
    "je .Lleave_run",
    "mov r11, gs:[{context}]",
    "jmp .Lreturn_from_run",
    //
    // RCX is the resume address and R11 is free, as after `syscall`.
    "bellows_syscall_entry:",
    "mov byte ptr gs:[{notify}], 0",
    "mov r11, gs:[{context}]",
    "each_register store, r11",
    "mov [r11 + {rip}], rcx",
    "mov rsp, gs:[{kernel_rsp}]",
    "pushfq",
    "pop rcx",
    "mov [r11 + {rflags}], rcx",
    "mov [r11 + {r11}], rcx",
    "mov eax, {SYSCALL}",
    "test ecx, {unclean}",
    "jz .Lreturn_from_run",
    "push 2",
    "popfq",
    ".Lreturn_from_run:",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "movaps [r11 + {xmm} + 16 * \\n], xmm\\n",
    ".endr",
    "stmxcsr [r11 + {mxcsr}]",
".Lleave_run:",
"ldmxcsr [rip + {libos_mxcsr}]",
"lfence",
    "mov qword ptr gs:[{context}], 0",
    ".irp register, r15, r14, r13, r12, rbp, rbx",
    "pop \\register",
    ".endr",
    "ret",
    kernel_rsp = const offset_of!(Thread, kernel_rsp),
    context = const offset_of!(Thread, context),
    resume_rip = const offset_of!(Thread, resume_rip),
    xmm = const offset_of!(Context, xmm),
    mxcsr = const offset_of!(Context, mxcsr),
libos_mxcsr = sym LIBOS_MXCSR,
rip = const offset_of!(Context, registers.rip),
    rflags = const offset_of!(Context, registers.rflags),
    rdi = const offset_of!(Context, registers.rdi),
    r11 = const offset_of!(Context, registers.r11),
    control = const offset_of!(Thread, control),
    is_interrupted = const offset_of!(Control, is_interrupted),
    notifies = const offset_of!(Thread, notifies),
    notify = const NOTIFY_FROM_GS,
    RELAUNCH = const Stop::Relaunch as u32,
    SYSCALL = const Stop::Syscall as u32,
    INTERRUPT = const Stop::Interrupt as u32,
    unclean = const DIRECTION_AND_ALIGNMENT,
);

/// What the assembly returns.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Stop {
    Syscall,
    Exception,
    Interrupt,
    /// A notification that calls for nothing.
    Resume,
    /// The same, before the program had started.
    Relaunch,
    /// A notification of an exception on the way into or out of the program.
    Broken,
}

unsafe extern "C" {
    fn bellows_run_user(context: *mut Context) -> Stop;
    safe static bellows_landing: u8;
    safe static bellows_syscall_entry: u8;
    safe static bellows_launch: u8;
    safe static bellows_launch_end: u8;
}

/// Where the first stage sends a program that it has stopped.
pub(crate) fn landing() -> usize {
    (&raw const bellows_landing).addr()
}

/// Where a patched system call jumps to.
pub(crate) fn syscall_entry() -> u64 {
    (&raw const bellows_syscall_entry).addr() as u64
}

/// The instructions that enter a program. Their end is the way back with [`Stop::Interrupt`].
pub(crate) fn launch_code() -> Range<u64> {
    (&raw const bellows_launch).addr() as u64..(&raw const bellows_launch_end).addr() as u64
}

impl Context {
    /// Runs the program until its next system call, exception or interrupt.
    pub fn run(&mut self) -> Trap {
        // Such a jump would fault in the LibOS, where Linux faults in the program.
        if self.registers.rip >= CANONICAL_END {
            return Trap::Exception(Exception {
                vector: Vector::GENERAL_PROTECTION,
                error_code: 0,
                address: 0,
            });
        }
        self.registers.rflags = self.registers.rflags & USER_FLAGS | 0x202;
        let thread = Thread::current();
        let control = thread
            .control()
            .expect("a program's thread has a control block");
        control.is_in_program.store(true, Ordering::SeqCst);
        let trap = loop {
            // SAFETY: every way back restores the stack, the callee-saved registers and DF.
            match unsafe { bellows_run_user(self) } {
                Stop::Syscall => break Trap::Syscall,
                Stop::Exception => break Trap::Exception(thread.exception.get()),
                Stop::Interrupt => {
                    control.is_interrupted.swap(false, Ordering::SeqCst);
                    break Trap::Interrupt;
                }
                // The launch looks for an interrupt.
                Stop::Resume | Stop::Relaunch => {}
                Stop::Broken => exception::report(),
            }
        };
        control.is_in_program.store(false, Ordering::Relaxed);
        trap
    }
}
