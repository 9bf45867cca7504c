//! The vDSO: a shared object by which programs read the clock without a system call.
//!
//! It lies in the LibOS's image, so it costs a process no page, but it runs as a program's code:
//! its faults and interrupts are the program's. It does what [`crate::clock`] does, and makes the
//! system call when that would need the host.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::mem::offset_of;
use core::ops::Range;

use bellows_abi::entry::ThreadHeader;

use crate::clock::{CLOCK, Clock};

/// The ELF hash of "LINUX_2.6".
const VERSION_HASH: u32 = 0x03ae_75f6;
/// A bit for each of CLOCK_REALTIME, CLOCK_REALTIME_COARSE and CLOCK_TAI.
const REALTIME_IDS: u32 = 1 | 1 << 5 | 1 << 11;
/// The same for CLOCK_MONOTONIC, its raw and coarse forms, and CLOCK_BOOTTIME.
const MONOTONIC_IDS: u32 = 1 << 1 | 1 << 4 | 1 << 6 | 1 << 7;

global_asm!(
    ".pushsection .text.bellows_vdso, \"ax\"",
    ".balign 4096",
    ".globl bellows_vdso, bellows_vdso_end",
    ".hidden bellows_vdso, bellows_vdso_end",
    // The ELF header: a shared object for x86-64, with two segments and no sections.
    "bellows_vdso:",
    ".byte 0x7f, 0x45, 0x4c, 0x46, 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0",
    ".short 3, 62",
    ".long 1",
    ".quad 0, 64, 0",
    ".long 0",
    ".short 64, 56, 2, 64, 0, 0",
    ".macro vdso_segment kind, flags, start, end, alignment",
    ".long \\kind, \\flags",
    ".quad \\start - bellows_vdso, \\start - bellows_vdso, \\start - bellows_vdso",
    ".quad \\end - \\start, \\end - \\start, \\alignment",
    ".endm",
    "vdso_segment 1, 5, bellows_vdso, bellows_vdso_end, 4096",
    "vdso_segment 2, 4, .Lvdso_dynamic, .Lvdso_symbols, 8",
    // SONAME, HASH, STRTAB, SYMTAB, STRSZ, SYMENT, VERSYM, VERDEF and VERDEFNUM.
    ".Lvdso_dynamic:",
    ".quad 14, 1, 4, .Lvdso_hash - bellows_vdso, 5, .Lvdso_names - bellows_vdso",
    ".quad 6, .Lvdso_symbols - bellows_vdso, 10, .Lvdso_names_end - .Lvdso_names, 11, 24",
    ".quad 0x6ffffff0, .Lvdso_symbol_versions - bellows_vdso",
    ".quad 0x6ffffffc, .Lvdso_versions - bellows_vdso, 0x6ffffffd, 2, 0, 0",
    ".Lvdso_symbols:",
    ".fill 24",
    ".irp name, clock_gettime, gettimeofday, time",
    ".long .Lvdso_name_\\name - .Lvdso_names",
    ".short 0x12, 1",
    ".quad .Lvdso_\\name - bellows_vdso, 0",
    ".endr",
    // One bucket, whose chain has all three.
    ".Lvdso_hash:",
    ".long 1, 4, 1, 0, 2, 3, 0",
    // The object's own entry, and then LINUX_2.6.
    ".Lvdso_versions:",
    ".short 1, 1, 1, 1",
    ".long 0, 20, 28, 1, 0",
    ".short 1, 0, 2, 1",
    ".long {VERSION_HASH}, 20, 0, .Lvdso_version - .Lvdso_names, 0",
    ".Lvdso_symbol_versions:",
    ".short 0, 2, 2, 2",
    ".Lvdso_names:",
    ".byte 0",
    ".asciz \"linux-vdso.so.1\"",
    ".Lvdso_version:",
    ".asciz \"LINUX_2.6\"",
    ".irp name, clock_gettime, gettimeofday, time",
    ".Lvdso_name_\\name:",
    ".asciz \"__vdso_\\name\"",
    ".endr",
    ".Lvdso_names_end:",
    //
    // Puts a time in RAX, or else jumps.
    ".macro vdso_read time, otherwise",
    "mov r8, [rip + {clock} + {version}]",
    "rdtsc",
    "shl rdx, 32",
    "or rax, rdx",
    "sub rax, [rip + {clock} + {ticks}]",
    "cmp rax, [rip + {clock} + {lifetime}]",
    "jae \\otherwise",
    "mul qword ptr [rip + {clock} + {scale}]",
    "shrd rax, rdx, 32",
    "add rax, [rip + {clock} + \\time]",
    "jc \\otherwise",
    // An odd version never matches.
    "and r8, -2",
    "cmp r8, [rip + {clock} + {version}]",
    "jne \\otherwise",
    ".endm",
    ".macro vdso_divide divisor",
    "xor edx, edx",
    "mov ecx, \\divisor",
    "div rcx",
    ".endm",
    ".macro vdso_system_call number",
    "mov eax, \\number",
    "lea rcx, [rip + .Lvdso_return]",
    "jmp qword ptr gs:[{syscall_entry}]",
    ".endm",
    //
    ".balign 16",
    ".Lvdso_clock_gettime:",
    "cmp edi, 32",
    "jae .Lvdso_other_clock",
    "mov eax, {MONOTONIC_IDS}",
    "bt eax, edi",
    "jc .Lvdso_monotonic",
    "mov eax, {REALTIME_IDS}",
    "bt eax, edi",
    "jnc .Lvdso_other_clock",
    "vdso_read {realtime}, .Lvdso_other_clock",
    "jmp .Lvdso_give",
    ".Lvdso_monotonic:",
    "vdso_read {monotonic}, .Lvdso_other_clock",
    "mov rdx, rax",
    "mov rax, [rip + {clock} + {floor}]",
    ".Lvdso_raise_floor:",
    "cmp rax, rdx",
    "jae .Lvdso_give",
    "lock cmpxchg [rip + {clock} + {floor}], rdx",
    "jne .Lvdso_raise_floor",
    "mov rax, rdx",
    ".Lvdso_give:",
    "vdso_divide 1000000000",
    "mov [rsi], rax",
    "mov [rsi + 8], rdx",
    "xor eax, eax",
    ".Lvdso_return:",
    "ret",
    ".Lvdso_other_clock:",
    "vdso_system_call 228",
    //
    ".Lvdso_gettimeofday:",
    "test rsi, rsi",
    "jnz .Lvdso_unusual_day",
    "test rdi, rdi",
    "jz .Lvdso_unusual_day",
    "vdso_read {realtime}, .Lvdso_unusual_day",
    "vdso_divide 1000",
    "vdso_divide 1000000",
    "mov [rdi], rax",
    "mov [rdi + 8], rdx",
    "xor eax, eax",
    "ret",
    ".Lvdso_unusual_day:",
    "vdso_system_call 96",
    //
    ".Lvdso_time:",
    "vdso_read {realtime}, .Lvdso_old_time",
    "vdso_divide 1000000000",
    "test rdi, rdi",
    "jz .Lvdso_return",
    "mov [rdi], rax",
    "ret",
    ".Lvdso_old_time:",
    "vdso_system_call 201",
    "bellows_vdso_end:",
    ".popsection",
    clock = sym CLOCK,
    version = const offset_of!(Clock, version),
    ticks = const offset_of!(Clock, ticks),
    lifetime = const offset_of!(Clock, lifetime),
    scale = const offset_of!(Clock, scale),
    monotonic = const offset_of!(Clock, monotonic_ns),
    realtime = const offset_of!(Clock, realtime_ns),
    floor = const offset_of!(Clock, floor),
    syscall_entry = const offset_of!(ThreadHeader, syscall_entry),
    VERSION_HASH = const VERSION_HASH,
    REALTIME_IDS = const REALTIME_IDS,
    MONOTONIC_IDS = const MONOTONIC_IDS,
);

unsafe extern "C" {
    safe static bellows_vdso: u8;
    safe static bellows_vdso_end: u8;
}

/// Where its ELF header is.
#[must_use]
pub fn address() -> usize {
    (&raw const bellows_vdso).addr()
}

/// All of it.
#[must_use]
pub fn bytes() -> &'static [u8] {
    let len = (&raw const bellows_vdso_end).addr() - address();
    // SAFETY: the two symbols bound a part of the LibOS's code, which is readable and never changes.
    unsafe { core::slice::from_raw_parts(&raw const bellows_vdso, len) }
}

pub(crate) fn image() -> Range<u64> {
    address() as u64..(&raw const bellows_vdso_end).addr() as u64
}
