//! Makes `cpuid` trap on a processor without CPUID faulting, by replacing it with `ud2`.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::{io, ptr};

use crate::sites;

const CPUID: [u8; 2] = [0x0f, 0xa2];
const PAGE: usize = 4096;
/// The second byte of `ud2`. The first is that of `cpuid`.
const UD2: u8 = 0x0b;

/// In order of address.
static REPLACED: OnceLock<Vec<usize>> = OnceLock::new();

pub fn was_replaced(address: usize) -> bool {
    REPLACED
        .get()
        .is_some_and(|sites| sites.binary_search(&address).is_ok())
}

/// Covers the program and the libraries that are loaded by now, other than this one.
pub fn replace_in_loaded_code() -> io::Result<()> {
    for &site in REPLACED.get_or_init(|| sites::find(CPUID, &[])) {
        let byte = ptr::with_exposed_provenance_mut::<u8>(site + 1);
        let protect = |extra| {
            let page = byte.map_addr(|address| address & !(PAGE - 1)).cast();
            // SAFETY: the page keeps every permission that its segment has.
            match unsafe { libc::mprotect(page, PAGE, libc::PROT_READ | libc::PROT_EXEC | extra) } {
                0 => Ok(()),
                _ => Err(io::Error::other(format!(
                    "cannot replace the cpuid at {site:#x}: {}; allow writable code",
                    io::Error::last_os_error()
                ))),
            }
        };
        protect(libc::PROT_WRITE)?;
        // SAFETY: the byte is writable, and the signal handler runs the instruction from now on.
        unsafe { byte.write_volatile(UD2) };
        protect(0)?;
    }
    Ok(())
}
