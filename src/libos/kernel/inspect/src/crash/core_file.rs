//! The file `core`, in the working directory. It has what Linux's default filter keeps: anonymous
//! memory and the first page of each mapped file. Pages that were never used are holes.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::file_call::{NewKind, Removal};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::buffer::zeroed;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_fs::inode::{Inode, New};
use bellows_fs::{Age, Caller, FileOwner, OpenFile, permission};
use bellows_mm::{FilePages, MappingInfo};
use bellows_rt::vdso;
use bellows_task::Task;
use bellows_task::debug::Crash;
use linux_raw_sys::general::{O_WRONLY, RLIMIT_CORE};

use super::elf::{self, MAX_SEGMENTS, Segment};
use crate::memory;

const NAME: &[u8] = b"core";
pub const PRIVATE: u32 = 0o600;
const PIECE_LEN: usize = 16 * PAGE_SIZE;

/// Fails for a directory that would show a process's memory to a host that may not see it.
pub fn check_private(directory: &dyn Inode) -> Result<()> {
    ensure!(
        bellows_rt::is_debuggable() || !directory.is_on_host(),
        EPERM,
        "the directory is the host's"
    );
    Ok(())
}

pub fn write_all(task: &Task, file: &OpenFile, offset: usize, bytes: &[u8]) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let piece = &bytes[done..bytes.len().min(done + file.piece_len())];
        let count = file.write(task, Some((offset + done) as u64), piece, 0)?;
        ensure!(count > 0, EIO, "the host wrote nothing");
        done += count;
    }
    Ok(())
}

/// As on Linux, an older file loses the name, so that a link cannot lead the memory elsewhere.
fn create(task: &Task) -> Result<(Arc<OpenFile>, Vec<u8>)> {
    let (directory, by) = (
        task.files().working_directory().as_directory()?,
        task.credentials(),
    );
    check_private(&*directory)?;
    let mode = permission::check_create(&by, &*directory, PRIVATE)?;
    if let Some(older) = directory.clone().lookup(NAME)? {
        permission::check_remove(&by, &*directory, &*older)?;
        directory.clone().remove(NAME, Removal::File)?;
    }
    let path = task.kernel.vfs.mounts().path_of(&directory, Some(NAME))?;
    let node = directory.create(NAME, New::of(NewKind::File, mode).by(FileOwner::from(&by)))?;
    Ok((OpenFile::open(task, node, O_WRONLY, Age::New)?, path))
}

fn segment(task: &Task, mapping: &MappingInfo) -> Segment {
    let range = mapping.range;
    let kept = match &mapping.file {
        _ if mapping.perms.is_empty() => 0,
        None if task.memory().used_pages_in(range) == 0 => 0,
        _ if mapping.is_anonymous => range.len(),
        Some((_, 0)) if !mapping.is_shared => PAGE_SIZE,
        _ => 0,
    };
    Segment {
        address: range.start(),
        len: range.len(),
        perms: mapping.perms,
        kept,
    }
}

struct Writer<'a> {
    task: &'a Task,
    file: Arc<OpenFile>,
    buffer: Vec<u8>,
    /// What `RLIMIT_CORE` still allows.
    room: u64,
}

impl Writer<'_> {
    fn spend(&mut self, len: usize) -> Result<()> {
        ensure!(
            len as u64 <= self.room,
            EFBIG,
            "it is cut short at RLIMIT_CORE"
        );
        self.room -= len as u64;
        Ok(())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.spend(bytes.len())?;
        write_all(self.task, &self.file, offset, bytes)
    }

    /// Copies a part of a mapping to `offset`, and brings in no anonymous page to do so.
    fn copy(&mut self, mapping: &MappingInfo, part: PageRange, offset: usize) -> Result<()> {
        let memory = self.task.memory();
        let used = match mapping.file {
            None => memory.used_pages_in(part),
            Some(_) => part.page_count(),
        };
        if used == 0 {
            return Ok(());
        } else if used < part.page_count() || part.len() > PIECE_LEN {
            let half = part.page_count() / 2 * PAGE_SIZE;
            self.copy(mapping, PageRange::sized(part.start(), half), offset)?;
            return self.copy(
                mapping,
                PageRange::new(part.start() + half, part.end()),
                offset + half,
            );
        }
        let into = &mut self.buffer[..part.len()];
        let count = match &mapping.file {
            Some((content, start)) if mapping.is_shared => FilePages::of(&**content)
                .read(start + (part.start() - mapping.range.start()) as u64, into)?,
            _ => memory::read(memory, part.start(), into),
        };
        if into[..count].iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        self.spend(count)?;
        write_all(self.task, &self.file, offset, &self.buffer[..count])
    }
}

/// Gives the file's path.
pub fn write(task: &Task, crash: &Crash) -> Result<Vec<u8>> {
    let mut mappings = task.memory().mappings();
    mappings.truncate(MAX_SEGMENTS - 1);
    let mut segments: Vec<_> = mappings.iter().map(|it| segment(task, it)).collect();
    let len = vdso::bytes().len();
    segments.push(Segment {
        address: vdso::address(),
        len,
        perms: Perms::READ | Perms::EXEC,
        kept: len,
    });
    let head = elf::head(
        &elf::notes(task, crash, &crash.threads, &mappings)?,
        &segments,
    )?;

    let (file, path) = create(task)?;
    let (buffer, room) = (zeroed(PIECE_LEN)?, task.process.limits.soft(RLIMIT_CORE));
    let mut writer = Writer {
        task,
        file,
        buffer,
        room,
    };
    writer.write(0, &head)?;
    let mut offset = head.len();
    for (mapping, segment) in mappings.iter().zip(&segments).filter(|(_, it)| it.kept > 0) {
        writer.copy(
            mapping,
            PageRange::sized(segment.address, segment.kept),
            offset,
        )?;
        offset += segment.kept;
    }
    writer.write(offset, vdso::bytes())?;
    Ok(path)
}
