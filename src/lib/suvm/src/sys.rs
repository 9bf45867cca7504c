//! System calls, mappings and host memory.
//!
//! The host can change its memory at any moment. So it is reached only through
//! [`bellows_untrusted`], and no reference to it exists.
#![allow(unsafe_code)]

use std::{io, ptr};

use bellows_guest::{HOST_MEMORY_CALL, Mapping};

use crate::{Error, Store};

const OP_MAP: usize = 0;
const OP_UNMAP: usize = 1;
const OP_HEADROOM: usize = 2;

pub fn map(len: usize) -> Result<Mapping, Error> {
    Mapping::new(len).map_err(|error| Error::System("memory", error))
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
            let mapping = map(len)?;
            return Ok(Self {
                base: mapping.base(),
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

/// Names the process that made a store.
#[derive(Clone, Copy)]
pub struct Origin(bellows_guest::Origin);

impl Origin {
    pub fn here() -> Result<Self, Error> {
        bellows_guest::Origin::here()
            .map(Self)
            .map_err(|error| Error::System("a fork handler", error))
    }

    pub fn check(self) -> Result<(), Error> {
        self.0.is_here().then_some(()).ok_or(Error::Forked)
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
