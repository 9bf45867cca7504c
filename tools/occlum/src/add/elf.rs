//! What an ELF file asks of the loader. Only program headers are read, as the loader does.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

/// The dynamic linking facts of one file.
#[derive(Default)]
pub struct Elf {
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

impl Elf {
    /// `None` for anything but a well-formed x86-64 ELF file: to `add`, the rest is data.
    pub fn read(path: &Path) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        let data = &ReadCache::new(File::open(path).ok()?);
        let header = FileHeader64::<LE>::parse(data).ok()?;
        if header.e_machine(LE) != elf::EM_X86_64 {
            return None;
        }
        let segments = header.program_headers(LE, data).ok()?;
        let interpreter = segments.iter().find_map(|s| s.interpreter(LE, data).ok()?);
        let dynamic = segments.iter().find_map(|s| s.dynamic(LE, data).ok()?);
        let values = |tag| {
            let entries = dynamic.unwrap_or_default().iter();
            entries
                .take_while(|entry| entry.d_tag(LE) != elf::DT_NULL)
                .filter(move |entry| entry.d_tag(LE) == tag)
                .map(|entry| entry.d_val(LE))
        };
        let string = |offset: u64| {
            let address = values(elf::DT_STRTAB).next()?.checked_add(offset)?;
            let mut loaded = segments.iter().filter(|s| s.p_type(LE) == elf::PT_LOAD);
            let bytes = loaded.find_map(|segment| {
                let (start, len) = segment.file_range(LE);
                let at = address
                    .checked_sub(segment.p_vaddr(LE))
                    .filter(|&at| at < len)?;
                let range = start.checked_add(at)?..start.checked_add(len)?;
                data.read_bytes_at_until(range, 0).ok()
            })?;
            Some(OsStr::from_bytes(bytes).to_owned())
        };
        Some(Self {
            interpreter: interpreter.map(|path| OsStr::from_bytes(path).into()),
            needed: values(elf::DT_NEEDED).filter_map(string).collect(),
            rpath: values(elf::DT_RPATH).find_map(string),
            runpath: values(elf::DT_RUNPATH).find_map(string),
        })
    }
}
