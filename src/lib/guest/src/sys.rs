//! Mappings and forks.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr, slice};

/// The LibOS's system call for memory outside the enclave.
pub const HOST_MEMORY_CALL: libc::c_long = 400;

/// Private, zeroed memory of this process.
pub struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Its pages are committed as they are touched.
    pub fn new(len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without MAP_FIXED, no existing memory is affected.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            base: base.cast(),
            len,
        })
    }

    /// Where it starts.
    #[must_use]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// All of it.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped and initialised, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.base, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and its users borrow its owner.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Names the process that made something. A child would repeat its parent's nonces and keys.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    /// This process.
    pub fn here() -> io::Result<Self> {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static STATUS: OnceLock<i32> = OnceLock::new();
        // SAFETY: the handler only adds to an atomic, which is allowed in the child of a fork.
        match *STATUS.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) }) {
            0 => Ok(Self(FORKS.load(Ordering::Relaxed))),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// Whether this is still that process.
    #[must_use]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}
