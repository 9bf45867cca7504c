//! The calls that act on the pages of mappings and leave the mappings as they are.

use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::memory;
use linux_raw_sys::general::{
    MADV_COLD, MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTFORK, MADV_DONTNEED,
    MADV_DONTNEED_LOCKED, MADV_FREE, MADV_HUGEPAGE, MADV_KEEPONFORK, MADV_NOHUGEPAGE, MADV_NORMAL,
    MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_RANDOM, MADV_REMOVE,
    MADV_SEQUENTIAL, MADV_WILLNEED, MADV_WIPEONFORK, MLOCK_ONFAULT, MS_ASYNC, MS_INVALIDATE,
    MS_SYNC,
};

use super::page_range;
use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::mm::area::{Area, FileMap, OnFork, SharedAccess, Sharing};
use crate::mm::{AddressSpace, Editor, Maps, shared};

/// Pages that `mincore` answers for under one hold of the lock.
const MINCORE_STEP: usize = 4096;

#[derive(Clone, Copy)]
enum Advice {
    /// Nothing that a program can observe, with no swap, core dumps or huge pages.
    Hint,
    SetOnFork(OnFork),
    ClearOnFork(OnFork),
    DontNeed,
    Free,
    Remove,
    Populate(Perms),
}

impl Advice {
    fn parse(advice: u32) -> Result<Self> {
        Ok(match advice {
            MADV_DONTNEED | MADV_DONTNEED_LOCKED => Self::DontNeed,
            MADV_FREE => Self::Free,
            MADV_REMOVE => Self::Remove,
            MADV_POPULATE_READ => Self::Populate(Perms::READ),
            MADV_POPULATE_WRITE => Self::Populate(Perms::WRITE),
            MADV_DONTFORK => Self::SetOnFork(OnFork::Skip),
            MADV_DOFORK => Self::ClearOnFork(OnFork::Skip),
            MADV_WIPEONFORK => Self::SetOnFork(OnFork::Wipe),
            MADV_KEEPONFORK => Self::ClearOnFork(OnFork::Wipe),
            MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_COLD
            | MADV_PAGEOUT | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP => {
                Self::Hint
            }
            _ => return Err(error!(EINVAL, "unknown advice")),
        })
    }

    fn apply(self, maps: &mut Editor<'_>, part: PageRange, area: &Area) -> Result<()> {
        match (self, &area.file, area.shared_file()) {
            // Shared pages keep their content, and another process may be writing them.
            (Self::Hint, ..) | (Self::DontNeed, _, Some(_)) => {}
            (Self::SetOnFork(OnFork::Wipe), Some(_), _)
            | (Self::Free, Some(_), _)
            | (Self::Remove, None, _) => {
                return Err(error!(EINVAL, "not for this kind of mapping"));
            }
            (Self::SetOnFork(rule), ..) => maps.set_on_fork(part, rule),
            (Self::ClearOnFork(rule), ..) if area.on_fork == rule => {
                maps.set_on_fork(part, OnFork::Inherit)
            }
            (Self::ClearOnFork(_), ..) => {}
            (Self::DontNeed | Self::Free, ..) => maps
                .absent
                .gaps(part)
                .try_for_each(|part| area.discard(part))?,
            (Self::Remove, _, Some(file)) => {
                check_writable(file)?;
                for part in maps.absent.gaps(part) {
                    shared::erase(part, area, file)?;
                    area.discard(part)?;
                }
            }
            (Self::Remove, ..) => return Err(error!(EACCES, "the mapping is private")),
            (Self::Populate(access), ..) => {
                ensure!(
                    area.perms.contains(access),
                    EINVAL,
                    "the mapping forbids that access"
                );
                maps.populate(part)?;
                ensure!(
                    area.pages_in_file(part) == part,
                    EFAULT,
                    "the range passes the file's end"
                );
            }
        }
        Ok(())
    }
}

fn check_writable(file: &FileMap) -> Result<()> {
    let is_read_only = matches!(
        file.sharing,
        Sharing::Shared {
            access: SharedAccess::ReadOnly,
            ..
        }
    );
    ensure!(!is_read_only, EACCES, "the file is not open for writing");
    Ok(())
}

/// As on Linux, a hole is reported only after the rest has been done.
fn check_mapped(maps: &Maps, range: PageRange) -> Result<()> {
    ensure!(
        maps.is_mapped(range),
        ENOMEM,
        "part of the range is not mapped"
    );
    Ok(())
}

pub fn madvise(memory: &AddressSpace, args: &Args) -> Result<()> {
    let advice = Advice::parse(args.uint(2))?;
    let range = page_range(args, error!(EINVAL, "the range wraps around"))?;
    let mut maps = memory.edit();
    let mut rest = range;
    while let Some((part, area)) = maps.take_first(&mut rest) {
        advice.apply(&mut maps, part, &area)?;
    }
    check_mapped(&maps, range)
}

pub fn msync(memory: &AddressSpace, args: &Args) -> Result<()> {
    let flags = args.uint(2);
    let is_valid = matches!(flags & !MS_INVALIDATE, 0 | MS_ASYNC | MS_SYNC);
    ensure!(is_valid, EINVAL, "unknown or contrary flags");
    let range = page_range(args, error!(ENOMEM, "the range wraps around"))?;
    let maps = memory.0.maps.read();
    maps.write_back(range)?;
    let mapped = check_mapped(&maps, range);
    if flags & MS_SYNC != 0 {
        let files = maps
            .within(range)
            .filter_map(|(_, area)| area.shared_file());
        let contents: Vec<_> = files.map(|file| file.content.clone()).collect();
        // Other threads can map memory while the host syncs.
        drop(maps);
        contents.iter().try_for_each(|content| content.sync())?;
    }
    mapped
}

/// A page counts as resident if the program has used it, whatever the policy has committed.
pub fn mincore(memory: &AddressSpace, args: &Args) -> Result<()> {
    let range = page_range(args, error!(ENOMEM, "the range wraps around"))?;
    for (step, piece) in range.pieces(MINCORE_STEP).enumerate() {
        let mut resident = [0; MINCORE_STEP];
        let maps = memory.0.maps.read();
        check_mapped(&maps, piece)?;
        memory::user().each_used_run(piece, |run| {
            let first = (run.start() - piece.start()) / PAGE_SIZE;
            resident[first..first + run.page_count()].fill(1);
        });
        drop(maps);
        memory.write(
            args.addr(2).add(step * MINCORE_STEP),
            &resident[..piece.page_count()],
        )?;
    }
    Ok(())
}

fn lockable_range(maps: &Maps, args: &Args) -> Result<PageRange> {
    let range = PageRange::covering(args.size(0), args.size(1));
    let range = range.ok_or(error!(EINVAL, "the range wraps around"))?;
    check_mapped(maps, range).map(|()| range)
}

/// A page in use is never trimmed, and never leaves the EPC in the clear, so committing it is all
/// that locking takes.
pub fn mlock(memory: &AddressSpace, args: &Args, flags: u32) -> Result<()> {
    ensure!(flags & !MLOCK_ONFAULT == 0, EINVAL, "unknown flags");
    let maps = memory.0.maps.read();
    let range = lockable_range(&maps, args)?;
    if flags == MLOCK_ONFAULT {
        Ok(())
    } else {
        maps.populate(range)
    }
}

pub fn munlock(memory: &AddressSpace, args: &Args) -> Result<()> {
    lockable_range(&memory.0.maps.read(), args).map(drop)
}
