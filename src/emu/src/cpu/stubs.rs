//! The assembly between native code and the emulator, and the vDSO's entry function.
//!
//! The enclave owns FS, GS and its stack, so a stub finds the thread's block by thread id, and
//! switches stack and FS before any Rust runs. The stubs are the only code that may make a system
//! call in enclave mode.
#![allow(unsafe_code)]

use std::arch::{global_asm, naked_asm};
use std::ffi::c_void;
use std::mem::offset_of;
use std::ops::Range;

use super::state::Cpu;
use super::thread::{self, Block};
use super::{signals, thunk};

global_asm!(
    r"
    .pushsection .text
    .macro bellows_label name
        .globl bellows_emu_\name
        .hidden bellows_emu_\name
        bellows_emu_\name:
    .endm
    // Puts this thread's block, or null, in RAX. Changes RCX and R11, and no flag.
    .macro bellows_find_block
        mov eax, {gettid}
        syscall
        lea rcx, [rip + {blocks}]
        mov rax, [rcx + 8 * rax]
    .endm
    .p2align 4

// Called by a thunk, with three free words above the return address.
bellows_label thunk_target
    mov [rsp + 8], rax
    mov [rsp + 16], rcx
    mov [rsp + 24], r11
    bellows_find_block
    mov [rax + {regs} + 16], rdx
    mov [rax + {regs} + 24], rbx
    mov [rax + {regs} + 40], rbp
    mov [rax + {regs} + 48], rsi
    mov [rax + {regs} + 56], rdi
    .irp n, 8, 9, 10, 12, 13, 14, 15
        mov [rax + {regs} + 8 * \n], r\n
    .endr
    mov rbx, rax
    mov rax, [rsp + 8]
    mov [rbx + {regs}], rax
    mov rax, [rsp + 16]
    mov [rbx + {regs} + 8], rax
    mov rax, [rsp + 24]
    mov [rbx + {regs} + 88], rax
    lea rax, [rsp + 8 + {scratch}]
    mov [rbx + {regs} + 32], rax
    mov rax, [rsp]
    lea rax, [rax - {after_call}]
    mov [rbx + {regs} + 136], rax
    mov rsp, [rbx + {stack_top}]
    pushfq
    pop qword ptr [rbx + {regs} + 128]
    push 2
    popfq
    rdfsbase rax
    mov [rbx + {regs} + 144], rax
    rdgsbase rax
    mov [rbx + {regs} + 152], rax
    mov eax, [rbx + {features}]
    xor edx, edx
    mov rcx, [rbx + {xsave}]
    xsave64 [rcx]
    mov esi, 1
    jmp .Lbellows_dispatch

// The handler of every signal. RDI, RSI and RDX pass through to Rust.
bellows_label signal_entry
    push 2
    popfq
    bellows_find_block
    push rbx
    push rax
    mov rbx, rax
    xor eax, eax
    test rbx, rbx
    jz 1f
    movzx eax, byte ptr [rbx + {selector}]
1:  push rax
    rdgsbase rcx
    push rcx
    rdfsbase rcx
    push rcx
    test eax, eax
    jz 2f
    mov rax, [rbx + {host_fs}]
    wrfsbase rax
    mov byte ptr [rbx + {selector}], 0
2:  mov rcx, rbx
    mov r8, rsp
    call {handle}
    test rax, rax
    jnz 4f
    cmp qword ptr [rsp + 16], 0
    jne 3f
    add rsp, 32
    pop rbx
    ret
    // Back to enclave mode, where libc's own sigreturn would be blocked.
3:  mov byte ptr [rbx + {selector}], 1
    mov rax, [rsp]
    wrfsbase rax
    add rsp, 48
    mov eax, {sigreturn}
    syscall
4:  mov rbx, rax
.Lbellows_again:
    xor esi, esi

// RBX is the block, which holds the thread's state.
.Lbellows_dispatch:
    mov rsp, [rbx + {stack_top}]
    mov rax, [rbx + {host_fs}]
    wrfsbase rax
    mov byte ptr [rbx + {selector}], 0
    mov rdi, rbx
    call {dispatch}

// Loads the state. It only reads the block, so an interrupt that lands here just starts over.
bellows_label restore
    mov ecx, eax
    and ecx, 1
    mov [rbx + {selector}], cl
    mov rdx, [rbx + {regs} + 152]
    wrgsbase rdx
    cmp al, {SIGNALS}
    je 5f
    mov rdx, [rbx + {deferred_count}]
    cmp qword ptr [rdx], 0
    jne .Lbellows_again
    mov [rbx + {defers_signals}], cl
    jrcxz 5f
    mov rax, [rbx + {mailbox_word}]
    cmp dword ptr [rax], 0
    jne .Lbellows_again
5:  mov eax, [rbx + {features}]
    xor edx, edx
    mov rcx, [rbx + {xsave}]
    xrstor64 [rcx]
    mov rax, [rbx + {regs} + 144]
    wrfsbase rax
    mov eax, ss
    push rax
    push qword ptr [rbx + {regs} + 32]
    push qword ptr [rbx + {regs} + 128]
    mov eax, cs
    push rax
    push qword ptr [rbx + {regs} + 136]
    mov rax, [rbx + {regs}]
    mov rcx, [rbx + {regs} + 8]
    mov rdx, [rbx + {regs} + 16]
    mov rbp, [rbx + {regs} + 40]
    mov rsi, [rbx + {regs} + 48]
    mov rdi, [rbx + {regs} + 56]
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        mov r\n, [rbx + {regs} + 8 * \n]
    .endr
    mov rbx, [rbx + {regs} + 24]
    iretq
bellows_label restore_end

// Gets a signal frame for the host's handler, with every register as it is.
bellows_label raise_signal
    hlt

// Takes a page fault, for the measurement of a signal's latency.
bellows_label probe
    mov [rip + bellows_emu_probe], al
bellows_label probe_end
    ret

// The vDSO's function. Its seventh argument, the run struct, is at RBP + 16.
bellows_label vdso
    push rbp
    mov rbp, rsp
    push rbx
    .irp r, rdi, rsi, rdx, rcx, r8, r9, r9
        push \r
    .endr
    call {current}
    .irp r, r9, r9, r8, rax, rdx, rsi, rdi
        pop \r
    .endr
.Lbellows_enter:
    lea ecx, [rax - 2]
    cmp ecx, 1
    ja .Lbellows_invalid
    mov rbx, [rbp + 16]
    mov ecx, 40
6:  cmp qword ptr [rbx + rcx], 0
    jne .Lbellows_invalid
    add ecx, 8
    cmp ecx, 256
    jb 6b
    mov rbx, [rbx]
    lea rcx, [rip + bellows_emu_vdso_enclu]
// Stands for the ENCLU that is both the entry and the AEP. Its call ends where a thunk's does.
bellows_label vdso_enclu
    .nops {after_call} - 13
    lea rsp, [rsp - {scratch}]
    call bellows_emu_thunk_target
bellows_label vdso_exception
    mov rbx, [rbp + 16]
    mov [rbx + 8], eax
    mov [rbx + 12], di
    mov [rbx + 14], si
    mov [rbx + 16], rdx
    jmp 7f
bellows_label vdso_exit
    mov rbx, [rbp + 16]
    mov dword ptr [rbx + 8], 4
7:  cmp qword ptr [rbx + 24], 0
    jne 8f
    xor eax, eax
    pop rbx
    leave
    ret
    // The user handler runs below whatever the enclave has left on the stack.
8:  mov rax, rbx
    mov rcx, rsp
    mov rbx, rsp
    and rsp, -16
    push rax
    push rax
    cld
    call [rax + 24]
    mov rsp, rbx
    test eax, eax
    jg .Lbellows_enter
    jmp 9f
.Lbellows_invalid:
    mov eax, -{einval}
9:  mov rbx, [rbp - 8]
    leave
    ret
    .purgem bellows_label
    .purgem bellows_find_block
    .popsection
    ",
    blocks = sym thread::BLOCKS,
    current = sym thread::current,
    dispatch = sym thread::dispatch,
    handle = sym signals::handle,
    regs = const offset_of!(Block, cpu) + offset_of!(Cpu, registers),
    xsave = const offset_of!(Block, cpu) + offset_of!(Cpu, xsave),
    selector = const offset_of!(Block, selector),
    defers_signals = const offset_of!(Block, defers_signals),
    deferred_count = const offset_of!(Block, deferred_count),
    SIGNALS = const thread::Destination::Signals as u8,
    host_fs = const offset_of!(Block, host_fs),
    stack_top = const offset_of!(Block, stack_top),
    features = const offset_of!(Block, xsave_features),
    mailbox_word = const offset_of!(Block, mailbox_word),
    scratch = const thunk::SCRATCH,
    after_call = const thunk::AFTER_CALL,
    gettid = const libc::SYS_gettid,
    sigreturn = const libc::SYS_rt_sigreturn,
    einval = const libc::EINVAL,
);

/// Defines a function that gives the address of each label.
macro_rules! labels {
    ($($name:ident)*) => {$(
        pub fn $name() -> usize {
            unsafe extern "C" {
                #[link_name = concat!("bellows_emu_", stringify!($name))]
                fn label();
            }
            (label as *const ()).addr()
        }
    )*};
}

labels!(thunk_target signal_entry restore restore_end raise_signal);
labels!(probe probe_end vdso_enclu vdso_exception vdso_exit);

/// The stubs that run in enclave mode.
pub fn system_call_range() -> Range<usize> {
    thunk_target()..restore_end()
}

pub fn restore_range() -> Range<usize> {
    restore()..restore_end()
}

/// `__vdso_sgx_enter_enclave`, for emulated enclaves. It sets up the calling thread on first use.
///
/// # Safety
/// `run` must point at a `struct sgx_enclave_run`, and a [`Device`](crate::Device) must have been
/// opened. The enclave can do anything to the process. Only RBX and RBP are saved, so the caller
/// must treat R12 to R15 as clobbered, which a plain call from Rust does not.
#[unsafe(naked)]
pub unsafe extern "C" fn enter_enclave(
    rdi: u64,
    rsi: u64,
    rdx: u64,
    leaf: u32,
    r8: u64,
    r9: u64,
    run: *mut c_void,
) -> i32 {
    naked_asm!("jmp bellows_emu_vdso")
}
