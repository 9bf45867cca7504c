//! Finds a function in the vDSO.
//!
//! The kernel maps that image, well formed, for the life of the process, and links it so that
//! offsets and addresses agree. Every read here follows the image's own tables.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Sym};

/// The address of the symbol `name`.
pub(super) fn find(name: &str) -> Option<usize> {
    // SAFETY: `getauxval` has no precondition.
    let base = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    let at = |offset: u64| {
        let address = usize::try_from(base + offset).ok().filter(|_| base != 0);
        address.map(ptr::with_exposed_provenance::<u8>)
    };
    // SAFETY: each table is read at the offset, and within the count, that the image gives.
    unsafe {
        let header = &*at(0)?.cast::<FileHeader64<LE>>();
        let segments = at(header.e_phoff(LE))?.cast::<ProgramHeader64<LE>>();
        let dynamic = (0..header.e_phnum(LE).into())
            .map(|index| &*segments.add(index))
            .find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC)?;
        let entries = at(dynamic.p_offset(LE))?.cast::<Dyn64<LE>>();
        let table = |tag| {
            let entry = (0..)
                .map(|index| &*entries.add(index))
                .take_while(|entry| entry.d_tag(LE) != elf::DT_NULL)
                .find(|entry| entry.d_tag(LE) == tag)?;
            at(entry.d_val(LE))
        };
        let (symbols, strings) = (
            table(elf::DT_SYMTAB)?.cast::<Sym64<LE>>(),
            table(elf::DT_STRTAB)?,
        );
        let [_buckets, count] = table(elf::DT_HASH)?.cast::<[u32; 2]>().read();
        let symbol = (0..count as usize)
            .map(|index| &*symbols.add(index))
            .find(|symbol| {
                CStr::from_ptr(strings.add(symbol.st_name(LE) as usize).cast()).to_bytes()
                    == name.as_bytes()
            })?;
        Some(at(symbol.st_value(LE))?.expose_provenance())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_where_the_c_library_finds_them() {
        // SAFETY: both names end in NUL, and RTLD_NOLOAD runs no code.
        let expected = unsafe {
            let vdso = libc::dlopen(
                c"linux-vdso.so.1".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            );
            libc::dlsym(vdso, c"__vdso_clock_gettime".as_ptr())
        };
        assert_eq!(find("__vdso_clock_gettime"), Some(expected.addr()));
        assert_eq!(find("__vdso_clock"), None);
    }
}
