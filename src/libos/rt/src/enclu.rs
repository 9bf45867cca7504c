//! The ENCLU leaves that run inside the enclave.
//!
//! The image has one ENCLU, in a padded and marked thunk. Silicon ignores the padding; the
//! emulator puts a jump there, which is far quicker than trapping the instruction.

#![allow(unsafe_code)]

use core::arch::{asm, global_asm};

use bellows_abi::page::Perms;
use bellows_vm::Page;

global_asm!(
    ".balign 32",
    ".globl bellows_enclu",
    ".hidden bellows_enclu",
    "bellows_enclu:",
    "enclu",
    "ret",
    ".ascii \"ENCLUTHK\"",
    ".fill 20, 1, 0xcc",
);

unsafe extern "C" {
    safe static bellows_enclu: u8;
}

pub const EEXIT: u32 = 4;
pub const EDECCSSA: u32 = 9;
const EACCEPT: u64 = 5;
const EMODPE: u64 = 6;
const EACCEPTCOPY: u64 = 7;

const PENDING: u64 = 0x08;
const MODIFIED: u64 = 0x10;
const RESTRICTED: u64 = 0x20;
const TCS: u64 = 0x100;
const REGULAR: u64 = 0x200;
const TRIM: u64 = 0x400;

#[repr(C, align(64))]
struct SecInfo([u64; 8]);

/// The change that the enclave expects the host to have made to a page.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Added,
    Restricted(Perms),
    MadeTcs,
    Trimmed,
}

/// The address of the ENCLU instruction.
pub fn address() -> usize {
    (&raw const bellows_enclu).addr()
}

/// # Safety
/// Whatever the leaf does to `page` must break no reference.
unsafe fn leaf(number: u64, flags: u64, page: usize, source: *const Page) -> u64 {
    let info = SecInfo([flags, 0, 0, 0, 0, 0, 0, 0]);
    let code;
    // SAFETY: these leaves read `info` and `source` and change only RAX, the flags and `page`.
    // The compiler reserves RBX, so it is swapped in and back.
    unsafe {
        asm!(
            "xchg rbx, rsi",
            "call bellows_enclu",
            "xchg rbx, rsi",
            in("rsi") &raw const info,
            inout("rax") number => code,
            in("rcx") page,
            in("rdx") source,
        );
    }
    code
}

fn checked(code: u64) -> Result<(), u64> {
    if code == 0 { Ok(()) } else { Err(code) }
}

/// EACCEPT. The error is the leaf's code.
///
/// # Safety
/// Nothing may refer to `page`. For [`Change::Added`], no page may be accepted at that address
/// already, or the host could swap the two.
pub unsafe fn accept(page: usize, change: Change) -> Result<(), u64> {
    let flags = match change {
        Change::Added => REGULAR | PENDING | u64::from(Perms::RW.bits()),
        Change::Restricted(perms) => REGULAR | RESTRICTED | u64::from(perms.bits()),
        Change::MadeTcs => TCS | MODIFIED,
        Change::Trimmed => TRIM | MODIFIED,
    };
    // SAFETY: passed on to the caller.
    checked(unsafe { leaf(EACCEPT, flags, page, core::ptr::null()) })
}

/// EACCEPTCOPY. The error is the leaf's code.
///
/// # Safety
/// As for accepting [`Change::Added`].
pub unsafe fn accept_copy(page: usize, source: &Page, perms: Perms) -> Result<(), u64> {
    // SAFETY: passed on to the caller.
    checked(unsafe { leaf(EACCEPTCOPY, REGULAR | u64::from(perms.bits()), page, source) })
}

/// EMODPE.
pub fn extend(page: usize, perms: Perms) {
    // SAFETY: a wider permission takes nothing from any reference.
    unsafe { leaf(EMODPE, u64::from(perms.bits()), page, core::ptr::null()) };
}
