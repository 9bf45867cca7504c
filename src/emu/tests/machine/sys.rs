//! Safe forms of the calls that the tests make, on address ranges that each test owns.
#![allow(unsafe_code)]

use std::arch::asm;
use std::io;
use std::process::{Command, Output};
use std::ptr;

use bellows_emu::{Device, enter_enclave};

pub type Errno<T = ()> = Result<T, i32>;

fn errno<T>(result: io::Result<T>) -> Errno<T> {
    result.map_err(|error| error.raw_os_error().unwrap())
}

pub fn address_of<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

pub fn ioctl(device: &Device, request: u64, fields: &mut [usize]) -> Errno {
    // SAFETY: each test passes the request's struct, or an empty slice, which is at address 8.
    errno(unsafe { device.ioctl(request, fields.as_mut_ptr().cast()) })
}

pub fn mmap(device: &Device, address: usize, len: usize, prot: usize, flags: i32) -> Errno<usize> {
    // SAFETY: the test owns the range.
    errno(unsafe { device.mmap(address, len, prot.try_into().unwrap(), flags) })
}

pub fn mprotect(device: &Device, address: usize, len: usize, prot: usize) -> Errno {
    // SAFETY: the test owns the range.
    errno(unsafe { device.mprotect(address, len, prot.try_into().unwrap()) })
}

pub fn pkey_mprotect(device: &Device, address: usize, len: usize, key: i32) -> Errno {
    let prot = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the test owns the range.
    errno(unsafe { device.pkey_mprotect(address, len, prot, key) })
}

/// A new protection key, if the host has them. Only the calling thread may get its rights.
pub fn new_key(has_rights: bool) -> Option<i32> {
    // SAFETY: the call touches no memory.
    let key = unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, i32::from(!has_rights)) };
    i32::try_from(key).ok().filter(|&key| key > 0)
}

pub fn munmap(device: &Device, address: usize, len: usize) -> Errno {
    // SAFETY: the test owns the range.
    errno(unsafe { device.munmap(address, len) })
}

/// Fresh, zeroed host memory that is never freed.
pub fn zero_pages(len: usize) -> usize {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is not fixed.
    unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ, flags, -1, 0) }.expose_provenance()
}

/// A page of zeros that can only be read, before one that cannot.
pub fn last_readable_page() -> usize {
    let start = zero_pages(8192);
    let guard = ptr::with_exposed_provenance_mut(start + 4096);
    // SAFETY: nothing else knows of the mapping.
    assert_eq!(unsafe { libc::mprotect(guard, 4096, libc::PROT_NONE) }, 0);
    start
}

/// An ioctl whose struct lies at an offset of a [`last_readable_page`].
pub fn ioctl_read_only(device: &Device, request: u64, offset: usize) -> Errno {
    let fields = ptr::with_exposed_provenance_mut(last_readable_page() + offset);
    // SAFETY: nothing can be written there.
    errno(unsafe { device.ioctl(request, fields) })
}

/// Whether host code could read `address` without a fault.
pub fn host_can_read(address: usize) -> bool {
    let (_reader, writer) = io::pipe().unwrap();
    let fd = std::os::fd::AsRawFd::as_raw_fd(&writer);
    // SAFETY: the kernel checks the address, and only reads it.
    unsafe { libc::write(fd, ptr::with_exposed_provenance(address), 1) == 1 }
}

#[repr(C)]
#[derive(Default)]
pub struct Run {
    pub tcs: usize,
    pub function: u32,
    pub vector: u16,
    pub error_code: u16,
    pub address: usize,
    pub user_handler: usize,
    pub user_data: usize,
    pub reserved: [usize; 27],
}

/// Calls the vDSO on `stack`. An ERESUME must be made at the same stack address as its EENTER.
pub fn enter(stack: &mut [u128], leaf: usize, rdi: usize, run: &mut Run) -> i32 {
    let result;
    // SAFETY: the stack pointer is restored, and everything that the vDSO loses is a clobber.
    unsafe {
        asm!(
            "xchg rsp, r12", "push r12", "push r13", "call {enter}", "mov rsp, [rsp + 8]",
            enter = sym enter_enclave,
            inout("r12") stack.as_mut_ptr_range().end => _, inout("r13") run => _,
            out("r14") _, out("r15") _, in("rdi") rdi, in("rcx") leaf, lateout("eax") result,
            clobber_abi("C"),
        );
    }
    result
}

/// Enters with an ENCLU of the caller's own, which is also the AEP.
pub fn enter_directly(tcs: usize, rdi: usize) {
    // SAFETY: RBX is saved, and the test enclave restores RSP and keeps RBP.
    unsafe {
        asm!(
            "push rbx", "mov rbx, r12", "lea rcx, [rip + 2f]", "2: enclu", "pop rbx",
            inout("r12") tcs => _, out("r13") _, out("r14") _, out("r15") _,
            in("rdi") rdi, in("eax") 2, clobber_abi("C"),
        );
    }
}

pub type Handler = extern "C" fn(i32, &libc::siginfo_t, &mut libc::ucontext_t);

pub fn handle_signal(signal: i32, handler: Handler) {
    // SAFETY: zero bytes are a valid action, and the handler has the form that SA_SIGINFO calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO;
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: the call has no effect.
    unsafe { libc::pthread_self() }
}

pub fn signal_thread(thread: libc::pthread_t, signal: i32) {
    // SAFETY: the tests signal only a thread that outlives the sender.
    assert_eq!(unsafe { libc::pthread_kill(thread, signal) }, 0);
}

/// Runs the calling test again in a process of its own, and returns `None` in that process.
pub fn rerun_alone() -> Option<Output> {
    const MARK: &str = "BELLOWS_EMU_TEST_CHILD";
    std::env::var_os(MARK).is_none().then(|| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
        ]);
        test.env(MARK, "1").output().unwrap()
    })
}

pub fn in_own_process(test: impl FnOnce()) {
    match rerun_alone() {
        Some(output) => assert!(
            output.status.success(),
            "{}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        ),
        None => test(),
    }
}
