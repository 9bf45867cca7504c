//! What the enclave's runtime supplies: hooks, SGX leaves and `abort`.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use bellows_abi::page::{PageRange, Perms};
use bellows_vm::Page;

use crate::args::{TYPE_REG, TYPE_TCS, TYPE_TRIM};
use crate::{Errno, Result, host_stack, require};

const PENDING: u32 = 0x08;
const MODIFIED: u32 = 0x10;
const RESTRICTED: u32 = 0x20;

/// `sgx_pfinfo`.
#[repr(C)]
pub struct FaultInfo {
    pub address: usize,
    pub error_code: u32,
    reserved: u32,
}

#[repr(C, align(64))]
struct SecInfo([u64; 8]);

unsafe extern "C" {
    pub safe fn abort() -> !;
    safe fn sgx_mm_is_within_enclave(address: usize, len: usize) -> bool;
    safe fn sgx_mm_register_pfhandler(handler: extern "C" fn(&FaultInfo) -> i32) -> bool;
    safe fn sgx_mm_alloc_ocall(address: usize, len: usize, page_type: u32, flags: u32) -> i32;
    safe fn sgx_mm_modify_ocall(address: usize, len: usize, from: u32, to: u32) -> i32;
    safe fn sgx_mm_mutex_create() -> Option<NonNull<c_void>>;
    fn sgx_mm_mutex_lock(mutex: NonNull<c_void>) -> i32;
    fn sgx_mm_mutex_unlock(mutex: NonNull<c_void>) -> i32;
    fn sgx_mm_mutex_destroy(mutex: NonNull<c_void>) -> i32;
    fn do_eaccept(info: &SecInfo, page: usize) -> i32;
    fn do_eacceptcopy(info: &SecInfo, page: usize, source: *const Page) -> i32;
    fn do_emodpe(info: &SecInfo, page: usize) -> i32;
}

impl SecInfo {
    const fn new(flags: u32) -> Self {
        Self([flags as u64, 0, 0, 0, 0, 0, 0, 0])
    }
}

/// The type and permissions of an ordinary page, as leaves and host calls take them.
pub const fn regular(perms: Perms) -> u32 {
    TYPE_REG | perms.bits() as u32
}

pub fn is_within_enclave(address: usize, len: usize) -> bool {
    address.checked_add(len).is_some() && sgx_mm_is_within_enclave(address, len)
}

pub fn register_fault_handler(handler: extern "C" fn(&FaultInfo) -> i32) -> Result {
    require(sgx_mm_register_pfhandler(handler), Errno::Fault)
}

pub fn alloc_ocall(range: PageRange, flags: u32) -> Result {
    let status =
        host_stack::keep(|| sgx_mm_alloc_ocall(range.start(), range.len(), TYPE_REG, flags));
    require(status == 0, Errno::Fault)
}

pub fn modify_ocall(range: PageRange, from: u32, to: u32) -> Result {
    let status = host_stack::keep(|| sgx_mm_modify_ocall(range.start(), range.len(), from, to));
    require(status == 0, Errno::Fault)
}

/// The address of this thread's own data.
pub fn gs_base() -> usize {
    let base: usize;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// What the host was to have done to a page.
#[derive(Clone, Copy)]
pub enum Change {
    Added,
    Restricted(Perms),
    MadeTcs,
    Trimmed,
}

/// Stops the enclave unless the host has made `change` to every page.
///
/// # Safety
/// The record must say that the pages await this change.
#[inline(always)]
pub unsafe fn accept(range: PageRange, change: Change) {
    let restricted;
    let info = match change {
        // In a constant, this takes none of a first-stage handler's stack.
        Change::Added => const { &SecInfo::new(regular(Perms::RW) | PENDING) },
        Change::MadeTcs => const { &SecInfo::new(TYPE_TCS | MODIFIED) },
        Change::Trimmed => const { &SecInfo::new(TYPE_TRIM | MODIFIED) },
        Change::Restricted(perms) => {
            restricted = SecInfo::new(regular(perms) | RESTRICTED);
            &restricted
        }
    };
    for page in range.pages() {
        // SAFETY: the caller vouches for the page.
        if unsafe { do_eaccept(info, page) } != 0 {
            abort();
        }
    }
}

/// Stops the enclave unless the page is a new one.
///
/// # Safety
/// The record must say that no page is accepted at this address.
pub unsafe fn accept_copy(page: usize, content: &Page, perms: Perms) {
    // SAFETY: the caller vouches for the page.
    if unsafe { do_eacceptcopy(&SecInfo::new(regular(perms)), page, ptr::from_ref(content)) } != 0 {
        abort();
    }
}

pub fn extend(range: PageRange, perms: Perms) {
    let info = SecInfo::new(regular(perms));
    for page in range.pages() {
        // SAFETY: more permissions change no memory. The leaf has no result.
        unsafe { do_emodpe(&info, page) };
    }
}

/// The runtime's mutex.
pub struct Mutex(NonNull<c_void>);

// SAFETY: the runtime makes it for all threads to use.
unsafe impl Send for Mutex {}
// SAFETY: as above.
unsafe impl Sync for Mutex {}

pub struct MutexGuard<'a>(&'a Mutex);

impl Mutex {
    pub fn new() -> Result<Self> {
        sgx_mm_mutex_create().map(Self).ok_or(Errno::Fault)
    }

    pub fn lock(&self) -> Result<MutexGuard<'_>> {
        // SAFETY: the runtime made it, and only `drop` destroys it.
        require(unsafe { sgx_mm_mutex_lock(self.0) } == 0, Errno::Fault)?;
        Ok(MutexGuard(self))
    }
}

impl Drop for MutexGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread holds it.
        unsafe { sgx_mm_mutex_unlock(self.0.0) };
    }
}

impl Drop for Mutex {
    fn drop(&mut self) {
        // SAFETY: no guard outlives it.
        unsafe { sgx_mm_mutex_destroy(self.0) };
    }
}
