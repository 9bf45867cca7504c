//! Stands in for the LibOS, so that patched code runs on Linux.
//!
//! A copy of an ELF gets its patches and one more segment: a table for GS, a prologue that points
//! GS at it, an entry and the stubs. The entry counts the call at `gs:[8]` and jumps to RCX - 2,
//! which works only if a `syscall` is there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bellows_pack::rewrite::{Rewrite, find_patches};
use object::{LittleEndian, Object, ObjectSegment};

const PAGE: usize = 4096;
const PROLOGUE_AT: usize = 0x10;
const ENTRY_AT: usize = 0x80;
const STUBS_AT: usize = PAGE;

const PROLOGUE: &[&[u8]] = &[
    b"\x48\x8d\x35\xe9\xff\xff\xff", // lea rsi, [table]
    b"\x48\x8d\x86\x80\0\0\0",       // lea rax, [rsi + ENTRY_AT]
    b"\x48\x89\x06",                 // mov [rsi], rax
    b"\xbf\x01\x10\0\0",             // mov edi, ARCH_SET_GS
    b"\xb8\x9e\0\0\0",               // mov eax, SYS_arch_prctl
    b"\x0f\x05",                     // syscall
    b"\xe9",                         // jmp to the program's entry
];

const ENTRY: &[&[u8]] = &[
    b"\x65\x4c\x8b\x1c\x25\x08\0\0\0", // mov r11, gs:[8]
    b"\x4d\x8d\x5b\x01",               // lea r11, [r11 + 1]
    b"\x65\x4c\x89\x1c\x25\x08\0\0\0", // mov gs:[8], r11
    b"\x48\x8d\x49\xfe",               // lea rcx, [rcx - 2]
    b"\xff\xe1",                       // jmp rcx
];

fn size(value: u64) -> usize {
    value.try_into().unwrap()
}

fn put(file: &mut [u8], at: usize, bytes: &[u8]) {
    file[at..][..bytes.len()].copy_from_slice(bytes);
}

/// Writes the patched copy of `from` to `to`.
pub fn patch(from: &Path, to: &Path) -> Rewrite {
    let original = fs::read(from).unwrap();
    let rewrite = find_patches(&original);
    let elf = object::read::elf::ElfFile64::<LittleEndian>::parse(&*original).unwrap();
    let code = elf
        .segments()
        .find(|s| s.permissions().executable())
        .unwrap();
    let (offset, len) = code.file_range();
    let patches = rewrite.table.segment(offset..offset + len).unwrap();
    let bias = size(code.address() - offset);
    let end = elf
        .segments()
        .map(|s| s.address() + s.size())
        .max()
        .unwrap();
    let address = size(end).next_multiple_of(PAGE);

    let mut added = vec![0; STUBS_AT];
    let mut prologue = PROLOGUE.concat();
    let next = (address + PROLOGUE_AT + prologue.len() + 4) as u64;
    let distance = i32::try_from(elf.entry().wrapping_sub(next).cast_signed()).unwrap();
    prologue.extend(distance.to_le_bytes());
    put(&mut added, PROLOGUE_AT, &prologue);
    put(&mut added, ENTRY_AT, &ENTRY.concat());
    added.extend(patches.link(bias, address + STUBS_AT).unwrap());
    assert_eq!(added.len(), STUBS_AT + patches.stubs_len());

    let mut file = original.clone();
    file.resize(file.len().next_multiple_of(PAGE), 0);
    for (index, page) in file.chunks_mut(PAGE).enumerate() {
        patches.apply(bias, address + STUBS_AT, (index * PAGE) as u64, page);
    }

    // The new segment takes the header of a note, or else of the stack's permissions.
    let headers = elf.elf_program_headers();
    let spare = [object::elf::PT_NOTE, object::elf::PT_GNU_STACK]
        .iter()
        .find_map(|kind| {
            headers
                .iter()
                .rposition(|h| h.p_type.get(LittleEndian) == *kind)
        })
        .unwrap();
    let load_rwx = 7 << 32 | 1;
    let header = [
        load_rwx,
        file.len(),
        address,
        address,
        added.len(),
        added.len(),
        PAGE,
    ];
    let header = header.map(usize::to_le_bytes).concat();
    let first = size(elf.elf_header().e_phoff.get(LittleEndian));
    put(&mut file, first + spare * header.len(), &header);
    put(&mut file, 24, &(address + PROLOGUE_AT).to_le_bytes());
    file.extend(added);

    fs::write(to, file).unwrap();
    fs::set_permissions(to, fs::Permissions::from_mode(0o755)).unwrap();
    rewrite
}
