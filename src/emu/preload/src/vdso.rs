//! A vDSO image with the kernel's functions and the emulator's `__vdso_sgx_enter_enclave`.
//!
//! Each symbol is a jump, inside the image, to the real function. The kernel's image is well formed
//! and mapped for good, section headers included, and so is ours once it is built.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::{io, mem, ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use crate::exports::{real_getauxval, refuse};

const ENTER: &[u8] = b"__vdso_sgx_enter_enclave";
/// `jmp [rip + 2]`, and padding up to the address that it reads.
const JUMP: [u8; 8] = [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc];
const GLOBAL_FUNCTION: u8 = 0x12;
/// The names of the sections.
const TITLES: &[u8] = b"\0.dynsym\0.dynstr\0.shstrtab\0";
const SHT_STRTAB: u32 = 3;
const SHT_DYNSYM: u32 = 11;
const DT_NULL: usize = 0;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_STRSZ: usize = 10;
const DT_SYMENT: usize = 11;

/// The address of our image.
pub static IMAGE: LazyLock<usize> = LazyLock::new(|| {
    let mut functions = kernel_functions();
    functions.retain(|&(name, _)| name != ENTER);
    functions.push((ENTER, (bellows_emu::enter_enclave as *const ()).addr()));
    map(&build(&functions)).unwrap_or_else(|error| refuse(&format!("cannot map a vDSO: {error}")))
});

/// The kernel's image, or null.
pub fn kernels() -> *const u8 {
    ptr::with_exposed_provenance(real_getauxval(libc::AT_SYSINFO_EHDR))
}

fn kernel_functions() -> Vec<(&'static [u8], usize)> {
    let base = kernels();
    // SAFETY: the image starts with its header, and ends with its section headers.
    let image = unsafe { base.cast::<Elf64_Ehdr>().as_ref() }.and_then(|header| {
        let sections = usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        let len = usize::try_from(header.e_shoff).ok()? + sections;
        // SAFETY: as above.
        ElfFile64::<LittleEndian>::parse(unsafe { slice::from_raw_parts(base, len) }).ok()
    });
    (image.iter().flat_map(Object::dynamic_symbols))
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .filter_map(|symbol| {
            let offset = usize::try_from(symbol.address()).ok()?;
            Some((symbol.name_bytes().ok()?, base.addr() + offset))
        })
        .collect()
}

/// Appends values that have no padding, aligned, and returns their offset.
fn append<T: Copy>(image: &mut Vec<u8>, values: &[T]) -> usize {
    let offset = image.len().next_multiple_of(align_of::<T>());
    image.resize(offset, 0);
    // SAFETY: every caller passes integers or ELF structs, all of whose bytes are initialised.
    image.extend(unsafe {
        slice::from_raw_parts(values.as_ptr().cast::<u8>(), size_of_val(values))
    });
    offset
}

fn build(functions: &[(&[u8], usize)]) -> Vec<u8> {
    let mut image = vec![0; size_of::<Elf64_Ehdr>() + 2 * size_of::<Elf64_Phdr>()];
    let mut names = vec![0];
    // SAFETY: zero bytes are the null symbol.
    let mut symbols: Vec<Elf64_Sym> = vec![unsafe { mem::zeroed() }];
    // One bucket, whose chain runs from the last symbol down to the null one.
    let mut hash = vec![1, 0, 1, 0];
    for (previous, &(name, target)) in (0_u32..).zip(functions) {
        symbols.push(Elf64_Sym {
            st_name: names.len().try_into().expect("a vDSO is small"),
            st_info: GLOBAL_FUNCTION,
            st_other: 0,
            st_shndx: 1,
            st_value: append(&mut image, &[usize::from_le_bytes(JUMP), target]) as u64,
            st_size: JUMP.len() as u64,
        });
        names.extend([name, b"\0"].concat());
        hash.push(previous);
        (hash[1], hash[2]) = (previous + 2, previous + 1);
    }
    let (symbols_at, names_at) = (append(&mut image, &symbols), append(&mut image, &names));
    let titles_at = append(&mut image, TITLES);
    // Intel's loader finds the symbols by their sections' names.
    let section = |sh_name, sh_type, start: usize, len: usize| Elf64_Shdr {
        sh_name,
        sh_type,
        sh_flags: 0,
        sh_addr: start as u64,
        sh_offset: start as u64,
        sh_size: len as u64,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 0,
        sh_entsize: 0,
    };
    let sections = [
        section(0, 0, 0, 0),
        Elf64_Shdr {
            sh_link: 2,
            sh_info: 1,
            sh_entsize: size_of::<Elf64_Sym>() as u64,
            ..section(1, SHT_DYNSYM, symbols_at, size_of_val(&symbols[..]))
        },
        section(9, SHT_STRTAB, names_at, names.len()),
        section(17, SHT_STRTAB, titles_at, TITLES.len()),
    ];
    let dynamic = [
        [DT_HASH, append(&mut image, &hash)],
        [DT_SYMTAB, symbols_at],
        [DT_STRTAB, names_at],
        [DT_STRSZ, names.len()],
        [DT_SYMENT, size_of::<Elf64_Sym>()],
        [DT_NULL, 0],
    ];
    let dynamic_at = append(&mut image, &dynamic);
    let sections_at = append(&mut image, &sections);
    let segment = |p_type, start: usize| Elf64_Phdr {
        p_type,
        p_flags: libc::PF_R | libc::PF_X,
        p_offset: start as u64,
        p_vaddr: start as u64,
        p_paddr: start as u64,
        p_filesz: (image.len() - start) as u64,
        p_memsz: (image.len() - start) as u64,
        p_align: 8,
    };
    let segments = [
        segment(libc::PT_LOAD, 0),
        segment(libc::PT_DYNAMIC, dynamic_at),
    ];
    let header = Elf64_Ehdr {
        e_ident: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        e_type: libc::ET_DYN,
        e_machine: libc::EM_X86_64,
        e_version: libc::EV_CURRENT,
        e_entry: 0,
        e_phoff: 64,
        e_shoff: sections_at as u64,
        e_flags: 0,
        e_ehsize: 64,
        e_phentsize: 56,
        e_phnum: 2,
        e_shentsize: 64,
        e_shnum: 4,
        e_shstrndx: 3,
    };
    let mut headers = Vec::new();
    append(&mut headers, &[header]);
    append(&mut headers, &segments);
    image[..headers.len()].copy_from_slice(&headers);
    image
}

fn map(image: &[u8]) -> io::Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and as long as the image.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), image.len(), libc::PROT_WRITE, flags, -1, 0);
        if start != libc::MAP_FAILED {
            ptr::copy_nonoverlapping(image.as_ptr(), start.cast(), image.len());
            if libc::mprotect(start, image.len(), libc::PROT_READ | libc::PROT_EXEC) == 0 {
                return Ok(start.expose_provenance());
            }
        }
    }
    Err(io::Error::last_os_error())
}
