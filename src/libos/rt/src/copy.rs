//! Copies to and from programs' memory that survive a fault.
//!
//! No reference to that memory is ever formed, so a racing thread can spoil bytes but not the
//! LibOS. These know nothing of mappings: the kernel checks first, and resolves the faults.

#![allow(unsafe_code)]

use core::arch::global_asm;

use crate::memory;
use crate::thread::page::Thread;
use crate::user::{Exception, Vector};

global_asm!(
    ".globl bellows_copy, bellows_copy_access, bellows_copy_end",
    ".hidden bellows_copy, bellows_copy_access, bellows_copy_end",
    "bellows_copy:",
    "mov rcx, rdx",
    "bellows_copy_access:",
    "rep movsb",
    "bellows_copy_end:",
    "mov rax, rcx",
    "ret",
    //
    ".globl bellows_load, bellows_exchange, bellows_word_fault",
    ".hidden bellows_load, bellows_exchange, bellows_word_fault",
    "bellows_load:",
    "mov eax, [rdi]",
    "ret",
    "bellows_exchange:",
    "mov eax, esi",
    "lock cmpxchg [rdi], edx",
    "ret",
    "bellows_word_fault:",
    "mov rax, -1",
    "ret",
);

unsafe extern "C" {
    /// Returns the number of bytes left.
    fn bellows_copy(to: usize, from: usize, len: usize) -> usize;
    /// These return the word that they found, or all ones after a fault.
    fn bellows_load(address: usize) -> u64;
    fn bellows_exchange(address: usize, old: u32, new: u32) -> u64;
    safe static bellows_word_fault: u8;
    safe static bellows_copy_access: u8;
    safe static bellows_copy_end: u8;
}

/// A copy that a page fault cut short.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    /// The bytes copied before it.
    pub done: usize,
    /// The fault.
    pub fault: Exception,
}

/// Where an exception at `rip` resumes, if it is a copy's fault on a program's memory.
pub(crate) fn recovery(rip: u64, exception: Exception) -> Option<u64> {
    if exception.vector != Vector::PAGE_FAULT || !memory::user_span().contains(exception.address) {
        return None;
    }
    let words =
        (bellows_load as *const ()).addr() as u64..(&raw const bellows_word_fault).addr() as u64;
    if words.contains(&rip) {
        return Some(words.end);
    }
    (rip == (&raw const bellows_copy_access).addr() as u64)
        .then(|| (&raw const bellows_copy_end).addr() as u64)
}

/// # Panics
/// Unless the bytes are programs' memory.
fn check(address: usize, len: usize) {
    let span = memory::user_span();
    assert!(
        span.contains(address) && len <= span.end() - address,
        "not user memory"
    );
}

/// # Safety
/// Each side must be valid for `len` bytes, or be programs' memory.
unsafe fn copy(to: usize, from: usize, len: usize) -> Result<(), Interrupted> {
    // SAFETY: passed on to the caller; the first stage ends the copy at a fault on user memory.
    match unsafe { bellows_copy(to, from, len) } {
        0 => Ok(()),
        left => Err(Interrupted {
            done: len - left,
            fault: Thread::current().exception.get(),
        }),
    }
}

/// Fills `into` from a program's memory.
pub fn from_user(address: usize, into: &mut [u8]) -> Result<(), Interrupted> {
    check(address, into.len());
    // SAFETY: one side is a slice and the other has just been checked.
    unsafe { copy(into.as_mut_ptr().expose_provenance(), address, into.len()) }
}

/// Writes `bytes` to a program's memory.
pub fn to_user(address: usize, bytes: &[u8]) -> Result<(), Interrupted> {
    check(address, bytes.len());
    // SAFETY: one side is a slice and the other has just been checked.
    unsafe { copy(address, bytes.as_ptr().expose_provenance(), bytes.len()) }
}

/// Copies between two ranges of programs' memory that do not overlap.
pub fn within_user(to: usize, from: usize, len: usize) -> Result<(), Interrupted> {
    check(to, len);
    check(from, len);
    // SAFETY: both sides have just been checked.
    unsafe { copy(to, from, len) }
}

fn word(found: u64) -> Result<u32, Interrupted> {
    u32::try_from(found).map_err(|_| Interrupted {
        done: 0,
        fault: Thread::current().exception.get(),
    })
}

/// Reads a word of a program's memory in one piece.
pub fn load(address: usize) -> Result<u32, Interrupted> {
    check(address, size_of::<u32>());
    // SAFETY: it has just been checked, and the first stage ends the access at a fault.
    word(unsafe { bellows_load(address) })
}

/// Atomically replaces a word of a program's memory if it is `old`, and returns what it was.
pub fn compare_exchange(address: usize, old: u32, new: u32) -> Result<u32, Interrupted> {
    check(address, size_of::<u32>());
    // SAFETY: as for `load`.
    word(unsafe { bellows_exchange(address, old, new) })
}
