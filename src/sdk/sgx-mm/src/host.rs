//! The host: its page tables, and the library that it may have preloaded.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::ring::Ring;
use bellows_abi::sdk::{REQUEST, RING_ADDRESS_BITS, Request};

use crate::args::Mode;
use crate::runtime::{self, regular};
use crate::{Errno, Result, require};

static HAS_LIBRARY: AtomicBool = AtomicBool::new(false);
/// The ring's address, or 0 if there is no worker.
static RING: AtomicUsize = AtomicUsize::new(0);
/// Any page of the enclave, for the requests that are about none.
static OWN_PAGE: AtomicUsize = AtomicUsize::new(0);

/// Has `range` mapped RW, so that a touch adds a page.
pub fn map(range: PageRange) -> Result {
    let flags = Mode::COMMIT_ON_DEMAND | Mode::FIXED;
    runtime::alloc_ocall(range, flags.bits().into())
}

/// Has committed pages restricted to `new`, and mapped with it unless it is none: the leaves that
/// follow need a mapping.
pub fn protect(range: PageRange, old: Perms, new: Perms) -> Result {
    runtime::modify_ocall(range, regular(old), regular(new))
}

/// Follows [`protect`] and the leaves.
pub fn finish_protecting(range: PageRange, new: Perms) -> Result {
    if new.is_empty() {
        protect(range, new, new)?;
    }
    Ok(())
}

/// Has pages mapped that were committed with `perms` from the start.
pub fn expose(range: PageRange, perms: Perms) -> Result {
    if perms != Perms::RW {
        protect(range, Perms::RW, perms)?;
    }
    finish_protecting(range, perms)
}

fn ask(request: Request, range: PageRange) -> bool {
    runtime::modify_ocall(range, REQUEST, request.encode()).is_ok()
}

/// Looks for the library and its worker. Fails only if the host names a ring in the enclave.
pub fn attach(enclave: PageRange, own_page: PageRange) -> Result {
    OWN_PAGE.store(own_page.start(), Relaxed);
    if !ask(Request::Attach, enclave) {
        return Ok(());
    }
    HAS_LIBRARY.store(true, Relaxed);
    if !ask(Request::StartWorker, own_page) {
        return Ok(());
    }
    let bits = RING_ADDRESS_BITS.filter(|&bit| ask(Request::RingAddressBit(bit), own_page));
    let address = bits.map(|bit| 1 << bit).sum();
    let ring = PageRange::sized(address, size_of::<Ring>().next_multiple_of(PAGE_SIZE));
    require(!ring.overlaps(enclave), Errno::Fault)?;
    RING.store(address, Relaxed);
    Ok(())
}

/// The ring, if a worker serves it.
pub fn ring() -> Option<&'static Ring> {
    // SAFETY: the address is aligned and outside the enclave, where a false one can only fault. A
    // ring is atomic words, of which any values are valid.
    unsafe { (RING.load(Relaxed) as *const Ring).as_ref() }
}

pub fn has_library() -> bool {
    HAS_LIBRARY.load(Relaxed)
}

/// Tells the library, if it is there. Nothing rests on what it then does.
pub fn hint(request: Request, range: Option<PageRange>) {
    if has_library() {
        let own_page = || PageRange::page_of(OWN_PAGE.load(Relaxed));
        ask(request, range.unwrap_or_else(own_page));
    }
}
