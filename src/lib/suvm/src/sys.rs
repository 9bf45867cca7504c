//! System calls, mappings and host memory.
//!
//! The host can change its memory at any moment. So it is reached only through
//! [`bellows_untrusted`], and no reference to it exists.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use crate::{Error, Store};

const HOST_MEMORY_CALL: libc::c_long = 400;
const OP_MAP: usize = 0;
const OP_UNMAP: usize = 1;
const OP_HEADROOM: usize = 2;

/// Private, zeroed memory of this process.
pub struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn new(len: usize) -> Result<Self, Error> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without MAP_FIXED, no existing memory is affected.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(Error::System("memory", io::Error::last_os_error()));
        }
        Ok(Self {
            base: base.cast(),
            len,
        })
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and its users borrow its owner.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}

/// The untrusted bytes of a store.
pub struct Area {
    base: *mut u8,
    len: usize,
    origin: Origin,
    /// What backs a process store.
    mapping: Option<Mapping>,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for Area {}

impl Area {
    pub fn new(store: Store, len: usize, origin: Origin) -> Result<Self, Error> {
        if store == Store::Process {
            let mapping = Mapping::new(len)?;
            return Ok(Self {
                base: mapping.base,
                len,
                origin,
                mapping: Some(mapping),
            });
        }
        // SAFETY: this only adds memory, which the LibOS has checked to lie outside the enclave.
        let result = unsafe { libc::syscall(HOST_MEMORY_CALL, OP_MAP, len, 0usize) };
        let address = usize::try_from(result).map_err(|_| match io::Error::last_os_error() {
            error if error.raw_os_error() == Some(libc::ENOSYS) => Error::NotInBellows,
            error => Error::System("host memory", error),
        })?;
        Ok(Self {
            base: ptr::with_exposed_provenance_mut(address),
            len,
            origin,
            mapping: None,
        })
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checks the range, of an area that is whole pages and that no slice overlaps.
        unsafe { bellows_untrusted::read(self.at(offset, into.len()), into) }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checks the range, of an area that is whole pages and that no slice overlaps.
        unsafe { bellows_untrusted::write(self.at(offset, bytes.len()), bytes) }
    }

    fn at(&self, offset: usize, len: usize) -> usize {
        assert!(offset <= self.len && len <= self.len - offset);
        self.base.expose_provenance() + offset
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        if self.mapping.is_none() && self.origin.check().is_ok() {
            // SAFETY: this process got the area in `new`, and nothing else points into it.
            unsafe { libc::syscall(HOST_MEMORY_CALL, OP_UNMAP, self.base, self.len) };
        }
    }
}

/// The bytes that can still be committed, if Bellows has a `commit_limit`.
pub fn headroom() -> Option<usize> {
    // SAFETY: this operation touches no memory.
    let result = unsafe { libc::syscall(HOST_MEMORY_CALL, OP_HEADROOM, 0usize, 0usize) };
    usize::try_from(result).ok().filter(|_| result != i64::MAX)
}

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Names the process that made a store. A child would repeat its parent's nonces.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    pub fn here() -> Result<Self, Error> {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static STATUS: OnceLock<i32> = OnceLock::new();
        // SAFETY: the handler only adds to an atomic, which is allowed in the child of a fork.
        match *STATUS.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) }) {
            0 => Ok(Self(FORKS.load(Ordering::Relaxed))),
            code => Err(Error::System(
                "a fork handler",
                io::Error::from_raw_os_error(code),
            )),
        }
    }

    pub fn check(self) -> Result<(), Error> {
        if self.0 == FORKS.load(Ordering::Relaxed) {
            Ok(())
        } else {
            Err(Error::Forked)
        }
    }
}

/// A table with every entry written, so that using it later faults no page in.
pub fn table<T: Clone>(len: usize, value: T) -> Result<Vec<T>, Error> {
    let mut table = Vec::new();
    table
        .try_reserve_exact(len)
        .map_err(|_| Error::System("memory for page tables", io::ErrorKind::OutOfMemory.into()))?;
    table.resize(len, value);
    Ok(table)
}
