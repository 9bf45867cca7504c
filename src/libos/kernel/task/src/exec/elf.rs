//! Reading and checking the headers of an ELF file.

use alloc::vec;
use alloc::vec::Vec;
use core::ffi::CStr;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::{Error, Result};
use bellows_base::user::USER_END;
use bellows_base::{ensure, error};
use bellows_mm::FilePages;
use linux_raw_sys::general::PATH_MAX;
use object::elf::{FileHeader64, ProgramHeader64, ProgramType};
use object::{LittleEndian, elf, pod};

use super::{Cause, Source};

type FileHeader = FileHeader64<LittleEndian>;
type ProgramHeader = ProgramHeader64<LittleEndian>;

pub const PROGRAM_HEADER_SIZE: usize = size_of::<ProgramHeader>();
/// Linux's limit.
const MAX_TABLE_SIZE: usize = 65536;
const TRUNCATED: Error = error!(ENOEXEC, "the file is cut short");

/// Where a file may be loaded.
#[derive(Clone, Copy)]
pub enum Position {
    /// At the addresses in its headers.
    Fixed,
    /// Any multiple of this power of two away from them.
    Independent { alignment: usize },
}

/// A `PT_LOAD` that is not empty, lies in user addresses and has its bytes in the file.
pub struct Segment {
    pub address: usize,
    pub len: usize,
    /// Congruent to `address`, modulo the page size, unless `file_len` is 0.
    pub offset: u64,
    /// At most `len`.
    pub file_len: usize,
    pub perms: Perms,
}

/// An x86-64 executable. Addresses are as linked.
pub struct Elf {
    pub position: Position,
    pub entry: usize,
    pub segments: Vec<Segment>,
    /// The pages from the lowest segment to the highest.
    pub span: PageRange,
    /// The address after the last byte.
    pub end: usize,
    table_offset: u64,
    table: Vec<ProgramHeader>,
}

impl Elf {
    pub fn parse(source: &Source) -> core::result::Result<Self, Cause> {
        let (header, _) = pod::from_bytes::<FileHeader>(&source.head).map_err(|()| TRUNCATED)?;
        if header.e_ident.magic != elf::ELFMAG {
            return Err(error!(ENOEXEC, "its format is unknown").into());
        }
        if header.e_ident.class != elf::ELFCLASS64
            || header.e_ident.data != elf::ELFDATA2LSB
            || header.e_machine.get(LittleEndian) != elf::EM_X86_64
        {
            return Err(Cause::Foreign);
        }
        Ok(Self::parse_native(source, header)?)
    }

    fn parse_native(source: &Source, header: &FileHeader) -> Result<Self> {
        let table = read_table(source, header)?;
        let loads = || {
            table
                .iter()
                .filter(|entry| entry.p_type.get(LittleEndian) == elf::PT_LOAD)
        };
        let position = match header.e_type.get(LittleEndian) {
            elf::ET_EXEC => Position::Fixed,
            elf::ET_DYN => Position::Independent {
                alignment: loads()
                    .map(|entry| size(entry.p_align.get(LittleEndian)))
                    .filter(|alignment| alignment.is_power_of_two())
                    .fold(PAGE_SIZE, usize::max),
            },
            _ => return Err(error!(ENOEXEC, "this kind of ELF file is no program")),
        };
        let file_size = source.content.size()?;
        let mut segments: Vec<_> = loads()
            .map(|entry| Segment::parse(entry, file_size))
            .collect::<Result<_>>()?;
        segments.retain(|segment| segment.len > 0);
        let start = segments.iter().map(|segment| segment.address).min();
        let end = segments
            .iter()
            .map(|segment| segment.address + segment.len)
            .max();
        let (start, end) = start
            .zip(end)
            .ok_or(error!(ENOEXEC, "it has nothing to load"))?;
        Ok(Self {
            position,
            entry: size(header.e_entry.get(LittleEndian)),
            segments,
            span: pages(start, end - start),
            end,
            table_offset: header.e_phoff.get(LittleEndian),
            table,
        })
    }

    fn find(&self, kind: ProgramType) -> Option<&ProgramHeader> {
        self.table
            .iter()
            .find(|entry| entry.p_type.get(LittleEndian) == kind)
    }

    /// The path in `PT_INTERP`.
    pub fn loader_path(&self, source: &Source) -> Result<Option<Vec<u8>>> {
        let Some(entry) = self.find(elf::PT_INTERP) else {
            return Ok(None);
        };
        let len = size(entry.p_filesz.get(LittleEndian));
        ensure!(
            len <= PATH_MAX as usize,
            ENOEXEC,
            "its loader's path is too long"
        );
        let bytes = read(source, entry.p_offset.get(LittleEndian), len)?;
        match CStr::from_bytes_until_nul(&bytes) {
            Ok(path) if !path.is_empty() => Ok(Some(path.to_bytes().into())),
            _ => Err(error!(ENOEXEC, "its loader's path is malformed")),
        }
    }

    pub fn stack_perms(&self) -> Perms {
        let asked = self.find(elf::PT_GNU_STACK).map_or(Perms::empty(), perms);
        Perms::RW | asked
    }

    pub fn header_count(&self) -> usize {
        self.table.len()
    }

    /// The address of the program headers, if they are loaded.
    pub fn headers_address(&self) -> Option<usize> {
        let declared = self
            .find(elf::PT_PHDR)
            .map(|entry| size(entry.p_vaddr.get(LittleEndian)));
        declared.or_else(|| {
            self.segments.iter().find_map(|segment| {
                let within = size(self.table_offset.checked_sub(segment.offset)?);
                (within < segment.file_len).then(|| segment.address + within)
            })
        })
    }
}

impl Segment {
    fn parse(entry: &ProgramHeader, file_size: u64) -> Result<Self> {
        let address = size(entry.p_vaddr.get(LittleEndian));
        let len = size(entry.p_memsz.get(LittleEndian));
        let offset = entry.p_offset.get(LittleEndian);
        let file_len = size(entry.p_filesz.get(LittleEndian));
        ensure!(
            file_len <= len,
            ENOEXEC,
            "a segment is smaller than its contents"
        );
        ensure!(
            address.saturating_add(len) <= USER_END,
            ENOEXEC,
            "a segment is out of range"
        );
        if file_len > 0 {
            let in_step = size(offset) % PAGE_SIZE == address % PAGE_SIZE;
            ensure!(in_step, ENOEXEC, "a segment is misaligned");
            check_extent(offset, file_len, file_size)?;
        }
        Ok(Self {
            address,
            len,
            offset,
            file_len,
            perms: perms(entry),
        })
    }
}

/// The pages of bytes that are known to lie in user addresses.
pub fn pages(address: usize, len: usize) -> PageRange {
    PageRange::covering(address, len).expect("user addresses do not wrap")
}

fn read_table(source: &Source, header: &FileHeader) -> Result<Vec<ProgramHeader>> {
    let entry_size = usize::from(header.e_phentsize.get(LittleEndian));
    let len = usize::from(header.e_phnum.get(LittleEndian)) * entry_size;
    let is_sound = entry_size == PROGRAM_HEADER_SIZE && (1..=MAX_TABLE_SIZE).contains(&len);
    ensure!(
        is_sound,
        ENOEXEC,
        "its program headers are missing or malformed"
    );
    let bytes = read(source, header.e_phoff.get(LittleEndian), len)?;
    pod::slice_from_all_bytes(&bytes)
        .map(Vec::from)
        .map_err(|()| TRUNCATED)
}

fn read(source: &Source, offset: u64, len: usize) -> Result<Vec<u8>> {
    check_extent(offset, len, source.content.size()?)?;
    let mut bytes = vec![0; len];
    let is_whole = FilePages::of(&*source.content).read(offset, &mut bytes)? == len;
    is_whole.then_some(bytes).ok_or(TRUNCATED)
}

fn check_extent(offset: u64, len: usize, file_size: u64) -> Result<()> {
    let end = offset.checked_add(len as u64);
    end.filter(|&end| end <= file_size)
        .map(drop)
        .ok_or(TRUNCATED)
}

fn perms(entry: &ProgramHeader) -> Perms {
    let flags = entry.p_flags.get(LittleEndian);
    [
        (elf::PF_R, Perms::READ),
        (elf::PF_W, Perms::WRITE),
        (elf::PF_X, Perms::EXEC),
    ]
    .into_iter()
    .filter_map(|(flag, perms)| flags.contains(flag).then_some(perms))
    .collect()
}

fn size(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}
