//! Turns the LibOS, a static PIE, into pages.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, pod};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::error::Error;

/// The most memory that the LibOS's segments may span.
const MAX_SIZE: usize = 256 << 20;

/// A page of host memory, aligned as the driver needs its sources.
#[derive(Clone, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C, align(4096))]
pub struct Page([u8; PAGE_SIZE]);

impl Page {
    /// `bytes`, padded with zeros to fill `count` pages.
    pub(crate) fn padded(bytes: &[u8], count: usize) -> Vec<Self> {
        let mut pages = vec![Self::new_zeroed(); count];
        pages.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        pages
    }
}

/// The LibOS as it lies in the enclave.
pub(crate) struct Libos {
    pub(crate) pages: Vec<Page>,
    /// The permissions of each page.
    pub(crate) perms: Vec<Perms>,
    /// The entry point, as an offset from the first page.
    pub(crate) entry: usize,
}

/// The LibOS before it has an address.
pub(crate) struct Unplaced {
    libos: Libos,
    relocations: Vec<Rela64<LE>>,
}

impl Unplaced {
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Error> {
        let header = FileHeader64::<LE>::parse(file).map_err(malformed)?;
        if header.e_type(LE) != elf::ET_DYN || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(malformed("it is not a position-independent x86-64 program"));
        }
        let mut libos = Libos {
            pages: Vec::new(),
            perms: Vec::new(),
            entry: bounded(header.e_entry(LE))?,
        };
        let (mut table, mut table_len) = (0, 0);
        for segment in header.program_headers(LE, file).map_err(malformed)? {
            match segment.p_type(LE) {
                elf::PT_LOAD => libos.load(segment, file)?,
                elf::PT_INTERP | elf::PT_TLS => {
                    return Err(malformed(
                        "it needs a dynamic loader or thread-local storage",
                    ));
                }
                _ => {}
            }
            for entry in segment.dynamic(LE, file).map_err(malformed)?.unwrap_or(&[]) {
                match entry.d_tag(LE) {
                    elf::DT_RELA => table = bounded(entry.d_val(LE))?,
                    elf::DT_RELASZ => table_len = bounded(entry.d_val(LE))?,
                    elf::DT_NEEDED | elf::DT_REL | elf::DT_RELR | elf::DT_JMPREL => {
                        return Err(malformed("it needs libraries, or relocations outside RELA"));
                    }
                    _ => {}
                }
            }
        }
        let entry_perms = libos.perms.get(libos.entry / PAGE_SIZE);
        if !entry_perms.is_some_and(|perms| perms.contains(Perms::EXEC)) {
            return Err(malformed("its entry point is not in its code"));
        }
        let table = libos.pages.as_bytes().get(table..table + table_len);
        let relocations = table.and_then(|table| pod::slice_from_all_bytes(table).ok());
        let relocations = relocations.ok_or_else(|| malformed("its relocations are cut short"))?;
        Ok(Self {
            relocations: relocations.to_vec(),
            libos,
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.libos.pages.len() * PAGE_SIZE
    }

    /// Applies the relocations for a first page at `base`.
    pub(crate) fn place(mut self, base: usize) -> Result<Libos, Error> {
        let memory = self.libos.pages.as_mut_bytes();
        for relocation in &self.relocations {
            if relocation.r_type(LE, false) != elf::R_X86_64_RELATIVE {
                return Err(malformed(
                    "it has a relocation other than R_X86_64_RELATIVE",
                ));
            }
            let offset = bounded(relocation.r_offset.get(LE))?;
            let value = (base as u64).wrapping_add_signed(relocation.r_addend.get(LE));
            memory
                .get_mut(offset..offset + size_of_val(&value))
                .ok_or_else(|| malformed("a relocation lies outside its segments"))?
                .copy_from_slice(&value.to_le_bytes());
        }
        Ok(self.libos)
    }
}

impl Libos {
    /// Copies a segment in. A page between segments is read-only, and one that two segments
    /// share gets the permissions of both.
    fn load(&mut self, segment: &ProgramHeader64<LE>, file: &[u8]) -> Result<(), Error> {
        let start = bounded(segment.p_vaddr(LE))?;
        let len = bounded(segment.p_memsz(LE))?;
        let data = segment.data(LE, file).ok().filter(|data| data.len() <= len);
        let (data, range) = data
            .zip(PageRange::covering(start, len))
            .ok_or_else(|| malformed("a segment is cut short"))?;
        let count = self
            .pages
            .len()
            .max(bounded(range.end() as u64)? / PAGE_SIZE);
        self.pages.resize(count, Page::new_zeroed());
        self.perms.resize(count, Perms::READ);
        self.pages.as_mut_bytes()[start..][..data.len()].copy_from_slice(data);
        for (flag, perms) in [(elf::PF_W, Perms::WRITE), (elf::PF_X, Perms::EXEC)] {
            if segment.p_flags(LE) & flag == flag {
                range
                    .pages()
                    .for_each(|page| self.perms[page / PAGE_SIZE] |= perms);
            }
        }
        Ok(())
    }
}

fn bounded(offset: u64) -> Result<usize, Error> {
    let offset = usize::try_from(offset)
        .ok()
        .filter(|&offset| offset <= MAX_SIZE);
    offset.ok_or_else(|| malformed("it spans more than the limit of 256MB"))
}

fn malformed(reason: impl ToString) -> Error {
    Error::Elf(reason.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ELF_RELOCATION, tiny_elf};

    fn place(file: &[u8]) -> Result<Libos, Error> {
        Unplaced::parse(file)?.place(0x7_0000_0000)
    }

    #[test]
    fn segments_keep_their_permissions_and_are_relocated() {
        let libos = place(&tiny_elf(&[0xcc])).unwrap();
        let code = Perms::READ | Perms::EXEC;
        assert_eq!(
            libos.perms,
            [Perms::READ, code, Perms::READ, Perms::RW, Perms::RW]
        );
        assert_eq!(libos.pages.as_bytes()[libos.entry], 0xcc);
        assert_eq!(libos.pages[3].0[..8], 0x7_0000_1000u64.to_le_bytes());
    }

    #[test]
    fn impossible_relocations_are_refused() {
        for (field, value, reason) in [(8, 6, "R_X86_64_RELATIVE"), (1, 0x50, "outside")] {
            let mut file = tiny_elf(&[0xcc]);
            file[ELF_RELOCATION + field] = value;
            assert!(place(&file).err().unwrap().to_string().contains(reason));
        }
    }

    #[test]
    fn every_truncation_is_refused() {
        let file = tiny_elf(&[0xcc]);
        for len in 0..file.len() {
            assert!(matches!(place(&file[..len]), Err(Error::Elf(_))), "{len}");
        }
    }
}
