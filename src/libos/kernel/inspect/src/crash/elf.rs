//! The headers and notes of an ELF core file, as Linux writes them.

use alloc::vec;
use alloc::vec::Vec;

use bellows_abi::crash::{NOTE_OWNER, NOTE_TYPE, VERSION, process, status};
use bellows_abi::inspect::Registers;
use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::inode::node_of;
use bellows_mm::MappingInfo;
use bellows_rt::heap;
use bellows_task::Task;
use bellows_task::debug::Crash;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::process::{Description, describe};
use zerocopy::{Immutable, IntoBytes};

use crate::memory::{WORD, auxiliary_vector};
use crate::sessions::arguments;

/// The magic, then 64 bits, little-endian and version 1.
const IDENTITY: [u8; 16] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
const ET_CORE: u16 = 4;
const EM_X86_64: u16 = 62;
const FILE_HEADER_LEN: u16 = 64;
const PROGRAM_HEADER_LEN: u16 = 56;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const NT_PRSTATUS: u32 = 1;
const NT_FPREGSET: u32 = 2;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;
/// The most that the header can count, beside the notes.
pub const MAX_SEGMENTS: usize = 0xfffd;

/// A piece of memory.
pub struct Segment {
    pub address: usize,
    pub len: usize,
    pub perms: Perms,
    /// How many of its bytes the file has.
    pub kept: usize,
}

fn put<T: IntoBytes + Immutable + ?Sized>(into: &mut [u8], at: usize, value: &T) {
    into[at..][..size_of_val(value)].copy_from_slice(value.as_bytes());
}

#[derive(Default)]
struct Notes(Vec<u8>);

impl Notes {
    fn add_as(&mut self, owner: &[u8], kind: u32, content: &[u8]) {
        let [owner_len, len] =
            [owner.len() + 1, content.len()].map(|it| u32::try_from(it).unwrap_or(u32::MAX));
        self.0.extend([owner_len, len, kind].as_bytes());
        self.0.extend(owner);
        self.0.resize((self.0.len() + 1).next_multiple_of(4), 0);
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }

    fn add(&mut self, kind: u32, content: &[u8]) {
        self.add_as(b"CORE", kind, content);
    }
}

fn thread_status(of: &Description, crash: &Crash, (tid, registers): &(u32, Registers)) -> Vec<u8> {
    let mut bytes = vec![0; status::LEN];
    let signal = crash.event.signal.byte();
    (bytes[0], bytes[status::SIGNAL]) = (signal, signal);
    put(&mut bytes, status::IDS, &[*tid, of.ppid, of.pgid, of.sid]);
    let [code, stack] = Registers::SELECTORS.map(usize::from);
    let slots = status::GENERAL.into_iter().chain(status::SEGMENTS);
    for (slot, value) in
        slots.zip(
            registers
                .general
                .into_iter()
                .chain([code, stack, registers.fs_base]),
        )
    {
        put(&mut bytes, status::REGISTERS + slot * WORD, &value);
    }
    bytes
}

fn process_info(of: &Description) -> Vec<u8> {
    let mut bytes = vec![0; process::LEN];
    put(
        &mut bytes,
        process::IDS,
        &[of.pid, of.ppid, of.pgid, of.sid],
    );
    put(&mut bytes, process::NAME.start, &of.name[..]);
    let words: Vec<_> = arguments(&of.command_line)
        .take(process::ARGUMENTS.len() - 1)
        .collect();
    put(&mut bytes, process::ARGUMENTS.start, &words[..]);
    bytes
}

fn mapped_files(task: &Task, mappings: &[MappingInfo]) -> Result<Vec<u8>> {
    let (mut words, mut names) = (vec![0, PAGE_SIZE as u64], Vec::new());
    for mapping in mappings {
        ensure!(
            heap::check_room(4 * names.len()),
            ENOMEM,
            "the LibOS heap is full"
        );
        if let Some((content, offset)) = mapping.file.clone()
            && let Some(Ok(name)) =
                node_of(content).map(|node| task.kernel.vfs.mounts().name_of(&node))
        {
            words[0] += 1;
            words.extend([
                mapping.range.start() as u64,
                mapping.range.end() as u64,
                offset / PAGE_SIZE as u64,
            ]);
            names.extend(name.into_iter().chain([0]));
        }
    }
    Ok([words.as_bytes(), &names].concat())
}

/// The notes about `threads`, of which the first took the signal, and about the files of `mappings`.
pub fn notes(
    task: &Task,
    crash: &Crash,
    threads: &[(u32, Registers)],
    mappings: &[MappingInfo],
) -> Result<Vec<u8>> {
    let process = describe(task.kernel, task.pid()).ok_or(NO_PROCESS)?;
    ensure!(
        heap::check_room(threads.len() * PAGE_SIZE),
        ENOMEM,
        "the LibOS heap is full"
    );
    let mut notes = Notes::default();
    for (index, thread) in threads.iter().enumerate() {
        notes.add(NT_PRSTATUS, &thread_status(&process, crash, thread));
        if index == 0 {
            notes.add(NT_PRPSINFO, &process_info(&process));
            notes.add(NT_SIGINFO, crash.event.info().as_bytes());
            notes.add(NT_AUXV, &auxiliary_vector(&process));
            notes.add(NT_FILE, &mapped_files(task, mappings)?);
        }
        notes.add(NT_FPREGSET, &thread.1.fxsave);
    }
    let name = task.thread.attributes.lock().name;
    notes.add_as(NOTE_OWNER, NOTE_TYPE, &[VERSION.as_bytes(), &name].concat());
    Ok(notes.0)
}

/// The start of a file, up to where the bytes of `segments` follow one another.
pub fn head(notes: &[u8], segments: &[Segment]) -> Result<Vec<u8>> {
    let count =
        u16::try_from(segments.len() + 1).map_err(|_| error!(EFBIG, "too many mappings"))?;
    let notes_start =
        usize::from(FILE_HEADER_LEN) + usize::from(count) * usize::from(PROGRAM_HEADER_LEN);
    let len = (notes_start + notes.len()).next_multiple_of(PAGE_SIZE);
    let mut head = Vec::new();
    bellows_base::buffer::reserve(&mut head, len)?;
    head.extend(IDENTITY);
    head.extend([ET_CORE, EM_X86_64, 1, 0].as_bytes());
    head.extend([0, usize::from(FILE_HEADER_LEN), 0].as_bytes());
    head.extend([0, 0, FILE_HEADER_LEN, PROGRAM_HEADER_LEN, count, 0, 0, 0].as_bytes());
    head.extend([PT_NOTE, 0].as_bytes());
    head.extend([notes_start, 0, 0, notes.len(), 0, 4].as_bytes());
    let mut offset = len;
    for segment in segments {
        let bits = [(Perms::READ, 4), (Perms::WRITE, 2), (Perms::EXEC, 1)].into_iter();
        let flags = bits
            .filter(|&(perm, _)| segment.perms.contains(perm))
            .map(|(_, bit)| bit)
            .sum();
        head.extend([PT_LOAD, flags].as_bytes());
        head.extend([offset, segment.address, 0, segment.kept, segment.len, 1].as_bytes());
        offset += segment.kept;
    }
    head.extend(notes);
    head.resize(len, 0);
    Ok(head)
}
