//! The one way in which code in an enclave reads and writes host memory.
//!
//! The host can put device memory behind any of its addresses. On many Xeons a read of that which
//! is not of 8 aligned bytes returns stale data (INTEL-SA-00657), and such a write gives stale data
//! away (INTEL-SA-00615). So every access here is to whole, aligned words. Each is an instruction
//! that the compiler can neither repeat nor narrow, since the host can change a word at any moment.
#![no_std]
#![allow(unsafe_code)]

use core::arch::asm;
use core::sync::atomic::AtomicU32;
/// The only atomics that may lie in host memory.
pub use core::sync::atomic::{AtomicU64, AtomicUsize};

const WORD: usize = size_of::<u64>();

/// Lets nothing run ahead of the checks before it. It follows each bounds check on a host's value.
#[inline]
pub fn fence() {
    // SAFETY: it only waits.
    unsafe { asm!("lfence", options(nostack, preserves_flags)) };
}

/// The half of a word on which the host's kernel can sleep. Only the host may use it.
pub fn futex_half(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: it is aligned and lives as long. On x86, aligned atomics of different sizes may overlap.
    unsafe { AtomicU32::from_ptr(word.as_ptr().cast()) }
}

/// The lengths of the bytes at `address` that come before the first whole word, and of the words.
fn split(address: usize, len: usize) -> (usize, usize) {
    let head = len.min(address.wrapping_neg() % WORD);
    (head, (len - head) / WORD * WORD)
}

/// Fills `into` from host memory.
///
/// # Safety
/// The words that hold the bytes at `from` must lie outside the enclave.
#[inline]
pub unsafe fn read(from: usize, into: &mut [u8]) {
    fence();
    let (head, body) = split(from, into.len());
    let (first, rest) = into.split_at_mut(head);
    let (words, last) = rest.split_at_mut(body);
    // SAFETY: one side is a slice, and the caller vouches for the other.
    unsafe {
        move_words(words.as_mut_ptr().expose_provenance(), from + head, body);
        for (at, part) in [(from, first), (from + head + body, last)] {
            if !part.is_empty() {
                part.copy_from_slice(&load(at)[at % WORD..][..part.len()]);
            }
        }
    }
}

/// Writes `bytes` to host memory. The rest of a word that they fill in part is written back as it was.
///
/// # Safety
/// The words that hold the bytes at `to` must lie outside the enclave.
#[inline]
pub unsafe fn write(to: usize, bytes: &[u8]) {
    fence();
    let (head, body) = split(to, bytes.len());
    let (first, rest) = bytes.split_at(head);
    let (words, last) = rest.split_at(body);
    // SAFETY: one side is a slice, and the caller vouches for the other.
    unsafe {
        move_words(to + head, words.as_ptr().expose_provenance(), body);
        for (at, part) in [(to, first), (to + head + body, last)] {
            if !part.is_empty() {
                let mut word = load(at);
                word[at % WORD..][..part.len()].copy_from_slice(part);
                let word = u64::from_le_bytes(word);
                asm!("mov [{}], {}", in(reg) at - at % WORD, in(reg) word, options(nostack, preserves_flags));
            }
        }
    }
}

/// The word that holds `address`.
#[inline]
unsafe fn load(address: usize) -> [u8; WORD] {
    let word: u64;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!("mov {}, [{}]", out(reg) word, in(reg) address - address % WORD, options(nostack, preserves_flags))
    };
    word.to_le_bytes()
}

#[inline]
unsafe fn move_words(to: usize, from: usize, len: usize) {
    // SAFETY: passed on to the caller. The ABI keeps the direction flag clear.
    unsafe {
        asm!(
            "rep movsq",
            inout("rdi") to => _,
            inout("rsi") from => _,
            inout("rcx") len / WORD => _,
            options(nostack, preserves_flags),
        );
    }
}
