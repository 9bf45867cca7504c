//! Makes `cpuid` trap on a processor without CPUID faulting, by replacing it with `ud2`.
//!
//! The loader's list describes segments that are mapped, and stay so while it is walked. They are
//! read only if readable, and written only once no slice of them is left.
#![allow(unsafe_code)]

#[deny(unsafe_code)]
mod search;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;
use std::{io, ptr, slice};

use libc::{PF_R, PF_W, PF_X, PT_GNU_EH_FRAME, PT_LOAD, dl_phdr_info};

use search::Segment;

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
    let mut sites = Vec::<usize>::new();
    // SAFETY: the callback gets the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(search_object), (&raw mut sites).cast()) };
    sites.sort_unstable();
    for &site in REPLACED.get_or_init(|| sites) {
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

unsafe extern "C" fn search_object(info: *mut dl_phdr_info, _: usize, sites: *mut c_void) -> i32 {
    // SAFETY: the loader describes one object, and passes on the caller's vector.
    let (info, sites) = unsafe { (&*info, &mut *sites.cast::<Vec<usize>>()) };
    // SAFETY: the loader gives the number of headers.
    let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let ranges = |kind, flags| {
        let matching = headers.iter().filter(move |header| {
            header.p_type == kind && header.p_flags & (flags | PF_W) == flags
        });
        matching.filter_map(|header| {
            let start = usize::try_from(info.dlpi_addr.wrapping_add(header.p_vaddr)).ok()?;
            Some(start..start + usize::try_from(header.p_filesz).ok()?)
        })
    };
    let segment = |range: Range<usize>| Segment {
        address: range.start as u64,
        // SAFETY: the range is mapped, readable and not writable.
        bytes: unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(range.start), range.len())
        },
    };
    let constants: Vec<_> = ranges(PT_LOAD, PF_R).map(segment).collect();
    let own_code = (was_replaced as *const ()).addr();
    // The kernel's vDSO cannot be made writable.
    let vdso = crate::vdso::kernels().addr();
    for code in ranges(PT_LOAD, PF_R | PF_X) {
        if let Some(index) = ranges(PT_GNU_EH_FRAME, PF_R).next()
            && !code.contains(&own_code)
            && !code.contains(&vdso)
        {
            let found = search::sites(segment(code), index.start as u64, &constants);
            sites.extend(found.into_iter().flat_map(usize::try_from));
        }
    }
    0
}
