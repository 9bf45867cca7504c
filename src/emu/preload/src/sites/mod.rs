//! Finds an instruction in the code that is loaded.
//!
//! The loader's list describes segments that are mapped, and stay so while it is walked. They are
//! read only if readable.
#![allow(unsafe_code)]

#[deny(unsafe_code)]
mod search;

use std::ffi::c_void;
use std::ops::Range;
use std::{ptr, slice};

use libc::{PF_R, PF_W, PF_X, PT_GNU_EH_FRAME, PT_LOAD, dl_phdr_info};

use self::search::Segment;

struct Search {
    opcode: [u8; 2],
    /// An address in each object that is left out.
    excluded: Vec<usize>,
    sites: Vec<usize>,
}

/// The addresses, in order, of the instruction that is these two bytes. This library, the kernel's
/// vDSO and the objects that hold an `excluded` address are left out.
pub fn find(opcode: [u8; 2], excluded: &[usize]) -> Vec<usize> {
    let always = [(find as *const ()).addr(), crate::vdso::kernels().addr()];
    let mut search = Search {
        opcode,
        excluded: [excluded, &always].concat(),
        sites: Vec::new(),
    };
    // SAFETY: the callback gets the search that it expects.
    unsafe { libc::dl_iterate_phdr(Some(search_object), (&raw mut search).cast()) };
    search.sites.sort_unstable();
    search.sites
}

unsafe extern "C" fn search_object(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> i32 {
    // SAFETY: the loader describes one object, and passes on the caller's search.
    let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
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
    if ranges(PT_LOAD, PF_R).any(|range| search.excluded.iter().any(|it| range.contains(it))) {
        return 0;
    }
    for code in ranges(PT_LOAD, PF_R | PF_X) {
        if let Some(index) = ranges(PT_GNU_EH_FRAME, PF_R).next() {
            let found = search::sites(search.opcode, segment(code), index.start as u64, &constants);
            search
                .sites
                .extend(found.into_iter().flat_map(usize::try_from));
        }
    }
    0
}
