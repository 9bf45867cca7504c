//! The enclave's addresses in the host process.
//!
//! The reservation replaces nothing and is never given back, so no Rust value ever lies in it,
//! and mapping over any part of it is sound.

#![allow(unsafe_code)]

use std::{env, io, ptr};

use bellows_abi::layout::LOWEST_ADDRESS;
use bellows_abi::page::PageRange;

use crate::error::Error;

const LOWER: &str = "lower resource_limits.address_space_size in Occlum.json";

/// Proof that a range of addresses belongs to the enclave.
pub(super) struct Reservation(PageRange);

impl Reservation {
    /// Takes every address below `size` that Linux lets a process map.
    pub(super) fn new(size: usize) -> Result<Self, Error> {
        let span = PageRange::new(LOWEST_ADDRESS, size);
        let start = ptr::without_provenance_mut(span.start());
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: MAP_FIXED_NOREPLACE fails rather than touch an existing mapping.
        if unsafe { libc::mmap(start, span.len(), libc::PROT_NONE, flags, -1, 0) } == start {
            return Ok(Self(span));
        }
        let error = io::Error::last_os_error();
        let reason = explain(&error, span, (Self::new as *const ()).addr());
        Err(Error::Reserve { size, reason })
    }

    /// The start of `range`.
    ///
    /// # Panics
    /// If any of it lies outside the reservation.
    pub(super) fn start_of(&self, range: PageRange) -> usize {
        assert!(self.0.covers(range), "{range:?} is outside the enclave");
        range.start()
    }
}

fn explain(error: &io::Error, span: PageRange, own_code: usize) -> String {
    match error.raw_os_error() {
        Some(libc::EEXIST) if span.contains(own_code) => format!(
            "{} lies there, because it is not a position-independent executable; link it as a PIE",
            env::current_exe()
                .unwrap_or_else(|_| "this program".into())
                .display()
        ),
        Some(libc::EEXIST) => {
            format!("something is mapped there; load only one enclave in a process, or {LOWER}")
        }
        Some(libc::EPERM | libc::EACCES) => {
            format!("{error}; lower the limit with `sysctl vm.mmap_min_addr={LOWEST_ADDRESS}`")
        }
        Some(libc::ENOMEM) => {
            format!(
                "{error}; lift the limit on address space with `ulimit -v unlimited`, or {LOWER}"
            )
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_remedy() {
        let span = PageRange::new(LOWEST_ADDRESS, 1 << 36);
        let program = env::current_exe().unwrap().display().to_string();
        for (errno, own_code, words) in [
            (libc::EEXIST, 0x40_0000, program.as_str()),
            (libc::EEXIST, 1 << 46, "only one enclave"),
            (libc::EEXIST, 1 << 46, "address_space_size"),
            (libc::ENOMEM, 1 << 46, "address_space_size"),
            (libc::EPERM, 1 << 46, "vm.mmap_min_addr=65536"),
            (libc::ENOMEM, 1 << 46, "ulimit -v"),
        ] {
            assert!(explain(&io::Error::from_raw_os_error(errno), span, own_code).contains(words));
        }
    }
}
