//! The enclave that is measured: each entry runs one ENCLU leaf on a row of pages.
//!
//! The call block's request holds four words: the leaf, the SECINFO flags, the first page and the
//! number of pages. Its result is the OR of what the leaves left in RAX. The enclave holds no
//! secret, so it checks and clears nothing. Its code is data here, and is never run in place.

#![allow(unsafe_code)]

use std::arch::global_asm;
use std::mem::offset_of;

use bellows_abi::entry::{CallBlock, EXIT_OK, EXIT_REFUSED, ThreadHeader};
use bellows_abi::page::{PAGE_SIZE, Perms};
use sgx_isa::Enclu;

use crate::elf::{Libos, Page};

const CODE_SIZE: usize = 256;

global_asm!(
    ".pushsection .rodata",
    ".balign 32",
    ".globl bellows_measured_code",
    ".hidden bellows_measured_code",
    "bellows_measured_code:",
    "mov r8, rcx",
    "mov r9, rsp",
    // No exception is expected, so its entry is refused.
    "mov edi, {EXIT_REFUSED}",
    "test eax, eax",
    "jnz 4f",
    "mov rsp, gs:[{stack_top}]",
    // The thread's data page is the source of a copy, and its zeros hold the SECINFO.
    "mov rdx, gs:[{this}]",
    "lea rbx, [rdx + {PAGE_SIZE} / 2]",
    "mov rax, [rsi + 8]",
    "mov [rbx], rax",
    "mov rcx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "xor r12d, r12d",
    "2: sub r10, 1",
    "jb 3f",
    "mov rax, [rsi]",
    "call 5f",
    "or r12, rax",
    "add rcx, {PAGE_SIZE}",
    "jmp 2b",
    "3: mov [rsi + {result}], r12",
    "mov edi, {EXIT_OK}",
    "4: mov rsp, r9",
    "mov rbx, r8",
    "mov eax, {EEXIT}",
    "jmp 5f",
    // The emulator's thunk, as in the LibOS.
    ".balign 32",
    "5: enclu",
    "ret",
    ".ascii \"ENCLUTHK\"",
    ".org bellows_measured_code + {CODE_SIZE}, 0xcc",
    ".popsection",
    stack_top = const offset_of!(ThreadHeader, stack_top),
    this = const offset_of!(ThreadHeader, this),
    result = const offset_of!(CallBlock, result),
    EEXIT = const Enclu::EExit as u32,
    EXIT_OK = const EXIT_OK,
    EXIT_REFUSED = const EXIT_REFUSED,
    PAGE_SIZE = const PAGE_SIZE,
    CODE_SIZE = const CODE_SIZE,
);

unsafe extern "C" {
    safe static bellows_measured_code: [u8; CODE_SIZE];
}

/// The code, then `padding` measured pages that are there only to be timed.
pub(super) fn image(padding: usize) -> Libos {
    let mut perms = vec![Perms::READ; 1 + padding];
    perms[0] |= Perms::EXEC;
    Libos {
        pages: Page::padded(&bellows_measured_code, perms.len()),
        perms,
        entry: 0,
    }
}
