//! The host's system calls.
//!
//! The kernel checks every address given here, so a bad one is an error. The functions that can
//! damage memory at a good address are `unsafe`. Mappings are changed without the C library's
//! wrappers, whose names `libsgxemu.so` takes.
#![allow(unsafe_code)]

use std::arch::asm;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr;

use crate::arch::PAGE;

pub fn errno(number: i32) -> io::Error {
    io::Error::from_raw_os_error(number)
}

pub fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

pub fn pointer(address: usize) -> *mut libc::c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// # Safety
/// With `MAP_FIXED`, nothing may rely on what the range holds.
pub unsafe fn mmap(
    address: usize,
    len: usize,
    prot: i32,
    flags: i32,
    file: Option<(RawFd, usize)>,
) -> io::Result<usize> {
    let (fd, offset) = file.unwrap_or((-1, 0));
    let [prot, flags, fd] = [prot, flags, fd].map(i64::from);
    // SAFETY: only a fixed mapping replaces memory, and the caller has given that up.
    let mapped = unsafe { libc::syscall(libc::SYS_mmap, address, len, prot, flags, fd, offset) };
    usize::try_from(mapped).map_err(|_| io::Error::last_os_error())
}

/// # Safety
/// No Rust reference may point into the range.
pub unsafe fn mprotect(range: &Range<usize>, protection: u16, key: Option<u16>) -> io::Result<()> {
    let (prot, len) = (usize::from(protection), range.len());
    // SAFETY: the caller vouches that nothing relies on access to the range.
    check(unsafe {
        match key.map(usize::from) {
            None => libc::syscall(libc::SYS_mprotect, range.start, len, prot),
            Some(key) => libc::syscall(libc::SYS_pkey_mprotect, range.start, len, prot, key),
        }
    })
}

/// Fails with EINVAL unless the process has allocated this protection key.
pub fn check_key(key: u16) -> io::Result<()> {
    let scratch = Region::new(PAGE, None)?;
    // SAFETY: nothing else knows the page.
    unsafe { mprotect(&scratch.0, 0, Some(key)) }
}

/// # Safety
/// Nothing may use the range again.
pub unsafe fn munmap(address: usize, len: usize) -> io::Result<()> {
    // SAFETY: the caller has given the range up.
    check(unsafe { libc::syscall(libc::SYS_munmap, address, len) })
}

/// Readable and writable memory at an address of the kernel's choice, unmapped on drop.
pub struct Region(pub Range<usize>);

impl Region {
    /// Maps the start of `file`, or anonymous memory.
    pub fn new(len: usize, file: Option<RawFd>) -> io::Result<Self> {
        let flags = match file {
            Some(_) => libc::MAP_SHARED,
            None => libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
        };
        let prot = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is not fixed.
        let start = unsafe { mmap(0, len, prot, flags, file.map(|fd| (fd, 0))) }?;
        Ok(Self(start..start + len))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region owns the range. Should this fail, the range is merely leaked.
        let _ = unsafe { munmap(self.0.start, self.0.len()) };
    }
}

/// Gives advice that changes no content. It is only ever a hint, so failure is ignored.
fn advise(range: &Range<usize>, advice: i32) {
    // SAFETY: the two callers below give advice that leaves the memory's content alone.
    unsafe { libc::madvise(pointer(range.start), range.len(), advice) };
}

/// Fills the page tables for `range`, so that its first access takes no fault.
pub fn populate(range: &Range<usize>) {
    advise(range, libc::MADV_POPULATE_READ);
}

/// Keeps `range` out of core dumps, which would otherwise walk a terabyte of holes.
pub fn exclude_from_dumps(range: &Range<usize>) {
    advise(range, libc::MADV_DONTDUMP);
}

/// Whether the kernel can read, or write, the aligned word at `address`. Neither futex operation
/// waits or changes the word. Docker's default seccomp profile allows them, but may forbid
/// `process_vm_readv`.
fn can_access(address: usize, access: Access) -> bool {
    // One compares the word with 0, and the other adds 0 to it.
    let (operation, last) = match access {
        Access::Read => (libc::FUTEX_CMP_REQUEUE, 0),
        Access::Write => (libc::FUTEX_WAKE_OP, libc::FUTEX_OP_ADD << 28),
    };
    let result: i64;
    // SAFETY: the kernel checks the address and leaves its content as it is. At worst a waiter wakes
    // early, which every futex user allows for. Unlike the C library, this leaves errno alone.
    unsafe {
        asm!(
            "syscall",
            inout("rax") libc::SYS_futex => result,
            in("rdi") address, in("rsi") operation | libc::FUTEX_PRIVATE_FLAG, in("rdx") 0_usize,
            in("r10") 0_usize, in("r8") address, in("r9") last,
            out("rcx") _, out("r11") _, options(nostack),
        );
    }
    result >= 0 || result == -i64::from(libc::EAGAIN)
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

/// How many of the `len` bytes at `address` come before the first that allows no such access.
fn accessible_len(address: usize, len: usize, access: Access) -> usize {
    let mut done = 0;
    // No page at the end of the address space is accessible, so the sum cannot wrap.
    while done < len && can_access((address + done) & !3, access) {
        done += PAGE - (address + done) % PAGE;
    }
    done.min(len)
}

/// Copies from the process's memory, as far as it is readable, and returns how far that is.
pub fn read_some(address: usize, buffer: &mut [u8]) -> usize {
    let len = accessible_len(address, buffer.len(), Access::Read);
    if len == 0 {
        return 0;
    }
    // SAFETY: the bytes were readable just now. They are code that a thread is stopped in, or a
    // call's argument, which its caller does not unmap during the call.
    unsafe { ptr::copy(pointer(address).cast(), buffer.as_mut_ptr(), len) };
    len
}

/// The kernel's `copy_from_user`.
pub fn copy_from_user<const N: usize>(address: usize) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    if read_some(address, &mut bytes) == N {
        Ok(bytes)
    } else {
        Err(errno(libc::EFAULT))
    }
}

/// The kernel's `copy_to_user`.
///
/// # Safety
/// If the destination is writable, it must be the caller's to write.
pub unsafe fn copy_to_user(address: usize, bytes: &[u8]) -> io::Result<()> {
    if accessible_len(address, bytes.len(), Access::Write) < bytes.len() {
        return Err(errno(libc::EFAULT));
    }
    // SAFETY: the destination is writable, and the caller vouches for it.
    unsafe { ptr::copy(bytes.as_ptr(), pointer(address).cast(), bytes.len()) };
    Ok(())
}

pub fn read_implies_exec() -> bool {
    // SAFETY: this argument only queries.
    unsafe { libc::personality(0xffff_ffff) & libc::READ_IMPLIES_EXEC != 0 }
}

pub fn thread_id() -> i32 {
    // SAFETY: the call has no effect.
    unsafe { libc::gettid() }
}

pub fn signal_thread(thread: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) })
}

/// Unblocks `signals` on this thread, which takes any that are pending before it returns.
pub fn unblock(signals: &[i32]) {
    // SAFETY: zero bytes are an empty set, and the calls write to nothing but that set.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

/// Runs `spawn` so that the thread which it starts takes no signal that another could.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zero bytes are a set, and the calls change only these sets and this thread's mask.
    unsafe {
        let [mut all, mut old] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(
            libc::SIG_SETMASK,
            &crate::interpose::blockable(all),
            &mut old,
        );
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
        spawned
    }
}
