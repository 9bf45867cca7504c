//! System calls on the program's behalf, and on its memory.
//!
//! The program can do anything to this process. So doing what it asks, or changing memory that is its own,
//! adds no hazard, and these functions are safe.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::{io, ptr};

use bellows_abi::page::{PageRange, Perms};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::restart::{EINTR, Restart};

/// The result of a call that a signal has kept from starting, and of one that the kernel wanted to restart.
pub const NOT_STARTED: isize = -513;
pub const RESTARTED: isize = -512;

global_asm!(
    ".globl bellows_lend_call, bellows_lend_called, bellows_lend_abort",
    ".hidden bellows_lend_call, bellows_lend_called, bellows_lend_abort",
    "bellows_lend_call:",
    "cmp qword ptr [r12], 0",
    "jne bellows_lend_abort",
    "syscall",
    "bellows_lend_called:",
    "ret",
    // Only `syscall` changes RCX.
    "bellows_lend_abort:",
    "mov rax, {not_started}",
    "jrcxz 2f",
    "mov rax, {restarted}",
        "2: ret",
    ".globl bellows_lend_copy, bellows_lend_copied",
    ".hidden bellows_lend_copy, bellows_lend_copied",
    "bellows_lend_copy:",
    "rep movsb",
    "bellows_lend_copied:",
    "ret",
    not_started = const NOT_STARTED,
    restarted = const RESTARTED,
);

unsafe extern "C" {
    safe static bellows_lend_call: u8;
    safe static bellows_lend_called: u8;
    safe static bellows_lend_abort: u8;
    safe static bellows_lend_copy: u8;
    safe static bellows_lend_copied: u8;
}

/// A handler that interrupts these instructions must send the thread to the address beside them.
pub fn window() -> (Range<usize>, usize) {
    (
        (&raw const bellows_lend_call).addr()..(&raw const bellows_lend_called).addr(),
        (&raw const bellows_lend_abort).addr(),
    )
}

/// Makes a call, unless `attention` is set before it begins.
pub fn interruptible(attention: &AtomicUsize, number: i64, given: &[usize]) -> isize {
    let [rdi, rsi, rdx, r10, r8, r9] =
        std::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: see the module's note.
    unsafe {
        asm!(
            "call bellows_lend_call",
            inout("rax") number => result, in("rdi") rdi, in("rsi") rsi, in("rdx") rdx, in("r10") r10, in("r8") r8,
            in("r9") r9, in("r12") attention, inout("rcx") 0_usize => _, out("r11") _,
        );
    }
    result
}

/// A result below zero is an errno.
pub fn call(number: i64, given: &[usize]) -> isize {
    loop {
        let result = interruptible(&AtomicUsize::new(0), number, given);
        if result == EINTR || Restart::of(0, result).is_none() {
            return result;
        }
    }
}

pub fn checked(number: i64, given: &[usize]) -> io::Result<usize> {
    let result = call(number, given);
    usize::try_from(result)
        .map_err(|_| io::Error::from_raw_os_error(i32::try_from(-result).unwrap_or(libc::EIO)))
}

pub const fn flag(constant: i32) -> usize {
    constant.cast_unsigned() as usize
}

/// An argument that the kernel takes as an `int`.
pub fn int(argument: usize) -> i32 {
    i32::from_le_bytes(argument.to_le_bytes().as_chunks().0[0])
}

pub const fn errno(constant: i32) -> isize {
    -(constant as isize)
}

pub fn address<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).cast::<u8>().expose_provenance()
}

/// For the kernel or the enclave to write to.
pub fn address_mut<T: ?Sized>(value: &mut T) -> usize {
    ptr::from_mut(value).cast::<u8>().expose_provenance()
}

pub fn thread_id() -> usize {
    call(libc::SYS_gettid, &[]).cast_unsigned()
}

pub fn process_id() -> usize {
    call(libc::SYS_getpid, &[]).cast_unsigned()
}

/// Where a thread goes on after a fault at `rip`, if that is in a copy.
pub fn after_fault(rip: usize) -> Option<usize> {
    (rip == (&raw const bellows_lend_copy).addr())
        .then_some((&raw const bellows_lend_copied).addr())
}

fn transfer(from: usize, to: usize, len: usize) -> bool {
    let left: usize;
    // SAFETY: one side is a slice of the caller's, and the other is the program's.
    unsafe {
        asm!("call bellows_lend_copy", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => left)
    };
    left == 0
}

/// Reads ordinary memory, and says whether it could. Outside a stay a fault ends the process.
pub fn peek(at: usize, into: &mut [u8]) -> bool {
    transfer(at, address_mut(into), into.len())
}

pub fn poke(at: usize, bytes: &[u8]) -> bool {
    transfer(address(bytes), at, bytes.len())
}

pub fn load<T: FromBytes + IntoBytes>(at: usize) -> io::Result<T> {
    let mut value = T::new_zeroed();
    peek(at, value.as_mut_bytes())
        .then_some(value)
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EFAULT))
}

pub fn load_all(range: PageRange) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.len()];
    peek(range.start(), &mut bytes)
        .then_some(bytes)
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EFAULT))
}

pub fn store<T: IntoBytes + Immutable + ?Sized>(at: usize, value: &T) -> io::Result<()> {
    poke(at, value.as_bytes())
        .then_some(())
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EFAULT))
}

/// Changes code that other threads may be running, with one store. It must not cross a cache line.
pub fn patch_code(at: usize, bytes: [u8; 8]) -> io::Result<()> {
    let pages = PageRange::covering(at, bytes.len()).ok_or(io::ErrorKind::InvalidInput)?;
    protect(pages, Perms::all())?;
    // SAFETY: see the module's note; the pages are writable.
    unsafe {
        asm!("mov [{}], {}", in(reg) at, in(reg) u64::from_ne_bytes(bytes), options(nostack))
    };
    protect(pages, Perms::READ | Perms::EXEC)
}

/// `placement` is `MAP_FIXED` or `MAP_FIXED_NOREPLACE`.
pub fn map(range: PageRange, perms: Perms, placement: i32) -> io::Result<()> {
    let flags = flag(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement);
    checked(
        libc::SYS_mmap,
        &[
            range.start(),
            range.len(),
            perms.bits().into(),
            flags,
            usize::MAX,
        ],
    )
    .map(drop)
}

/// Maps code at free addresses.
pub fn map_code(start: usize, code: &[u8]) -> io::Result<PageRange> {
    let range = PageRange::covering(start, code.len()).ok_or(io::ErrorKind::InvalidInput)?;
    map(range, Perms::RW, libc::MAP_FIXED_NOREPLACE)?;
    store(start, code)?;
    protect(range, Perms::READ | Perms::EXEC).map(|()| range)
}

pub fn unmap(range: PageRange) {
    call(libc::SYS_munmap, &[range.start(), range.len()]);
}

pub fn protect(range: PageRange, perms: Perms) -> io::Result<()> {
    checked(
        libc::SYS_mprotect,
        &[range.start(), range.len(), perms.bits().into()],
    )
    .map(drop)
}

pub fn discard(range: PageRange) {
    call(
        libc::SYS_madvise,
        &[range.start(), range.len(), flag(libc::MADV_DONTNEED)],
    );
}

/// Moves mappings with their pages, and copies none. On an error nothing has moved, unless they were several.
pub fn relocate(range: PageRange, to: usize) -> io::Result<()> {
    let flags = flag(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
    match checked(
        libc::SYS_mremap,
        &[range.start(), range.len(), range.len(), flags, to],
    ) {
        // Before 6.17, Linux takes one mapping at a time.
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) && range.page_count() > 1 => {
            let first = range.first_pages(range.page_count() / 2);
            relocate(first, to)
                .and_then(|()| relocate(PageRange::new(first.end(), range.end()), to + first.len()))
        }
        result => result.map(drop),
    }
}

/// Sets the calling thread's signal mask, and gives the one before.
pub fn set_blocked(mask: u64) -> u64 {
    let mut before = 0_u64;
    call(
        libc::SYS_rt_sigprocmask,
        &[
            flag(libc::SIG_SETMASK),
            address(&mask),
            address_mut(&mut before),
            8,
        ],
    );
    before
}

/// The signals that wait, and that the calling thread blocks.
pub fn pending() -> u64 {
    let mut set = 0_u64;
    call(libc::SYS_rt_sigpending, &[address_mut(&mut set), 8]);
    set
}

pub fn ticks() -> u64 {
    // SAFETY: neither instruction has an effect.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
}
