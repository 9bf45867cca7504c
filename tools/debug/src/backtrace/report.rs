//! Reading a crash report, or as much of a core file.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bellows_abi::crash::{NOTE_OWNER, NOTE_TYPE, VERSION, process, status};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, NoteType, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

/// A part of a file that was mapped.
pub struct Mapping<'a> {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: &'a [u8],
}

pub struct Report<'a> {
    pub pid: u32,
    pub name: &'a [u8],
    pub tid: u32,
    pub thread_name: &'a [u8],
    pub signal: u8,
    /// In the order of [`bellows_abi::inspect::Registers::general`].
    pub registers: [u64; 18],
    pub mappings: Vec<Mapping<'a>>,
    /// Bytes of memory, and their addresses.
    memory: Vec<(u64, &'a [u8])>,
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    array(bytes, index.checked_mul(8)?).map(u64::from_le_bytes)
}

fn strings(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == 0)
}

fn mappings(note: &[u8]) -> Option<Vec<Mapping<'_>>> {
    let (count, page_size) = (usize::try_from(word(note, 0)?).ok()?, word(note, 1)?);
    let (entries, paths) = note[16..].split_at_checked(count.checked_mul(24)?)?;
    let mapping = |(entry, path)| {
        let offset = word(entry, 2)?.checked_mul(page_size)?;
        Some(Mapping {
            range: word(entry, 0)?..word(entry, 1)?,
            offset,
            path,
        })
    };
    entries
        .chunks(24)
        .zip(strings(paths))
        .map(mapping)
        .collect()
}

impl<'a> Report<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        const FOREIGN: &str = "it is no crash report or core file of Bellows";
        let header = FileHeader64::<LE>::parse(data).ok().context(FOREIGN)?;
        let (mut notes, mut memory) = (Vec::new(), Vec::new());
        for segment in header
            .program_headers(LE, data)
            .context("it is cut short")?
        {
            if segment.p_type(LE) == PT_LOAD {
                memory.extend(
                    segment
                        .data(LE, data)
                        .map(|bytes| (segment.p_vaddr(LE), bytes)),
                );
            } else if let Some(more) = segment.notes(LE, data).context("it is cut short")? {
                notes.extend(more.map_while(Result::ok));
            }
        }
        let note = |owner: &[u8], kind| {
            let found = notes
                .iter()
                .find(|it| it.name() == owner && it.n_type(LE) == kind);
            found.map(|it| it.desc())
        };
        let own = note(NOTE_OWNER, NoteType(NOTE_TYPE)).and_then(<[u8]>::split_first_chunk);
        let (&version, thread_name) = own.context(FOREIGN)?;
        let version = u32::from_le_bytes(version);
        ensure!(
            version == VERSION,
            "it has version {version}; use the newer Bellows that wrote it"
        );
        let read = || {
            let (thread, info) = (note(b"CORE", NT_PRSTATUS)?, note(b"CORE", NT_PRPSINFO)?);
            let registers = thread.get(status::REGISTERS..status::LEN)?;
            Some(Self {
                pid: u32::from_le_bytes(array(info, process::IDS)?),
                name: strings(info.get(process::NAME)?).next()?,
                tid: u32::from_le_bytes(array(thread, status::IDS)?),
                thread_name: strings(thread_name).next()?,
                signal: thread[status::SIGNAL],
                registers: status::GENERAL.map(|slot| word(registers, slot).unwrap_or_default()),
                mappings: mappings(note(b"CORE", NT_FILE)?)?,
                memory,
            })
        };
        read().context("its notes are damaged")
    }

    /// What it has of the memory from `address` on.
    pub fn bytes(&self, address: u64) -> Option<&'a [u8]> {
        self.memory.iter().find_map(|&(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..);
            rest.filter(|it| !it.is_empty())
        })
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        word(self.bytes(address)?, 0)
    }
}
