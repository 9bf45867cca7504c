//! Every way in and out of the enclave; `bellows_abi::entry` has the protocol.
//!
//! At EENTER only RAX (CSSA), RBX, RCX and the segment bases come from the processor. So each
//! entry moves to an enclave stack and resets the flags and the vector state before any Rust
//! runs, and each exit clears every register that could hold a secret.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::mem::offset_of;

use bellows_abi::entry::{EXCEPTION, EXIT_HANDLED, EXIT_OK, EXIT_REFUSED, RETURN, START};
use bellows_abi::layout::XFRM_ALLOWED;

use crate::cpu::INITIAL_VECTORS;
use crate::cpu::LIBOS_MXCSR;
use crate::exception::{FRAME_FROM_GS, FS_BASE_FROM_GS, NOTIFY_FROM_GS};
use crate::thread::page::{Thread, state};
use crate::{enclu, exception};

global_asm!(
    // Clobbers RAX and RDX.
    ".macro vectors instruction, area",
    "mov eax, {xfrm}",
    "xor edx, edx",
    "\\instruction \\area",
    ".endm",
    ".macro reset_vectors",
"vectors xrstor64, [rip+{initial}]",
"ldmxcsr [rip + {libos_mxcsr}]",
"lfence",
".endm",
".macro save_host",
    "mov gs:[{host_rsp}], rsp",
    "mov gs:[{host_rbp}], rbp",
    "mov gs:[{host_rip}], rcx",
    ".endm",
    ".macro reset_flags",
    "push 2",
    "popfq",
    ".endm",
    //
    ".globl _start",
    "_start:",
    // The base is not measured. GS holds base + offset, and the header holds the offset.
    "rdgsbase r8",
    "cmp r8, gs:[{this}]",
    "jne .Lrefuse",
    "test rax, rax",
    "jnz .Lexception",
    "cmp rdi, {RETURN}",
    "je .Lreturn",
    "cmp rdi, {START}",
    "jne .Lrefuse",
    "cmp qword ptr gs:[{state}], {NEW}",
    "jne .Lrefuse",
    "mov qword ptr gs:[{state}], {RUNNING}",
    "mov gs:[{tcs}], rbx",
    "save_host",
    "mov rsp, gs:[{stack_top}]",
    "reset_flags",
    "mov rdi, rsi",
    "mov rsi, rdx",
    "reset_vectors",
"lea rax, [rip + bellows_syscall_entry]",
    "mov gs:[{syscall_entry}], rax",
    "xor ebp, ebp",
    // It returns only to refuse the host's blocks, before it has read any secret.
    "call bellows_start",
    "mov qword ptr gs:[{state}], {NEW}",
    "mov rsp, gs:[{host_rsp}]",
    "mov rbp, gs:[{host_rbp}]",
    "mov rcx, gs:[{host_rip}]",
    ".Lrefuse:",
    "mov rbx, rcx",
    "mov edi, {EXIT_REFUSED}",
    "jmp .Lleave",
    //
    ".Lexception:",
    "cmp byte ptr gs:[{notify}], 0",
    "jne .Lnotified",
    "cmp rdi, {EXCEPTION}",
    "jne .Lrefuse",
    "mov r12, rsp",
    "mov r13, rbp",
    "mov rbx, rcx",
    "mov rsp, gs:[{handler_stack_top}]",
    "reset_flags",
    "reset_vectors",
"mov rdi, rsi",
"call {first_stage}",
    "mov rsp, r12",
    "mov rbp, r13",
    "mov edi, {EXIT_HANDLED}",
    "jmp .Lexit",
    //
    // An ERESUME that notifies, or an EENTER in its place. Nothing of the host's is kept.
    ".Lnotified:",
    "mov rsp, gs:[{handler_stack_top}]",
    "reset_flags",
    "reset_vectors",
"mov rdi, rsi",
"call {notified}",
    "mov ebx, eax",
    // After EDECCSSA an AEX overwrites the frame, and the host can enter on the handler's stack.
    // So both are finished with first.
    "vectors xrstor64, gs:[{frame}]",
    "mov rax, gs:[{fs_base}]",
    "wrfsbase rax",
    "mov rsp, gs:[{kernel_rsp}]",
    "mov byte ptr gs:[{notify}], 0",
    "mov eax, {EDECCSSA}",
    "call bellows_enclu",
    "mov eax, ebx",
    "jmp bellows_landing",
    //
    ".globl bellows_exit_to_host",
    ".hidden bellows_exit_to_host",
    "bellows_exit_to_host:",
    ".irp register, rbx, rbp, r12, r13, r14, r15",
    "push \\register",
    ".endr",
    // EENTER resets FS, which belongs to the program.
    "rdfsbase rax",
    "push rax",
    "vectors xsave64, gs:[{vectors}]",
    "mov gs:[{call_rsp}], rsp",
    "mov qword ptr gs:[{state}], {IN_HOST_CALL}",
    "mov rsp, gs:[{host_rsp}]",
    "mov rbp, gs:[{host_rbp}]",
    "mov rbx, gs:[{host_rip}]",
    "mov edi, {EXIT_OK}",
    ".Lexit:",
    "vectors xrstor64, [rip+{initial}]",
    ".Lleave:",
    ".irp register, ecx, edx, esi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d",
    "xor \\register, \\register",
    ".endr",
    "mov eax, {EEXIT}",
    "jmp bellows_enclu",
    //
    ".Lreturn:",
    "cmp qword ptr gs:[{state}], {IN_HOST_CALL}",
    "jne .Lrefuse",
    "mov qword ptr gs:[{state}], {RUNNING}",
    "save_host",
    "mov rsp, gs:[{call_rsp}]",
    "reset_flags",
    "vectors xrstor64, gs:[{vectors}]",
"lfence",
    "pop rax",
    "wrfsbase rax",
    ".irp register, r15, r14, r13, r12, rbp, rbx",
    "pop \\register",
    ".endr",
    "ret",
    xfrm = const XFRM_ALLOWED,
    initial = sym INITIAL_VECTORS,
libos_mxcsr = sym LIBOS_MXCSR,
    first_stage = sym exception::first_stage,
    notified = sym exception::notified,
    frame = const FRAME_FROM_GS,
    fs_base = const FS_BASE_FROM_GS,
    notify = const NOTIFY_FROM_GS,
    kernel_rsp = const offset_of!(Thread, kernel_rsp),
    tcs = const offset_of!(Thread, tcs),
    this = const offset_of!(Thread, header.this),
    stack_top = const offset_of!(Thread, header.stack_top),
    handler_stack_top = const offset_of!(Thread, header.handler_stack_top),
    syscall_entry = const offset_of!(Thread, header.syscall_entry),
    state = const offset_of!(Thread, state),
    host_rsp = const offset_of!(Thread, host.rsp),
    host_rbp = const offset_of!(Thread, host.rbp),
    host_rip = const offset_of!(Thread, host.rip),
    call_rsp = const offset_of!(Thread, call_rsp),
    vectors = const offset_of!(Thread, vectors),
    START = const START,
    RETURN = const RETURN,
    EXCEPTION = const EXCEPTION,
    EXIT_HANDLED = const EXIT_HANDLED,
    EDECCSSA = const enclu::EDECCSSA,
    EXIT_OK = const EXIT_OK,
    EXIT_REFUSED = const EXIT_REFUSED,
    NEW = const state::NEW,
    RUNNING = const state::RUNNING,
    IN_HOST_CALL = const state::IN_HOST_CALL,
    EEXIT = const enclu::EEXIT,
);

unsafe extern "C" {
    /// Leaves the enclave, and returns when the host enters again, with the thread's state as it
    /// was. If the host never does, the thread merely stops.
    #[link_name = "bellows_exit_to_host"]
    pub safe fn exit_to_host();
}
