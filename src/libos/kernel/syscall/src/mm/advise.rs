//! The calls that act on the pages of mappings and leave the mappings as they are.

use bellows_abi::page::Perms;
use bellows_base::errno::Result;
use bellows_base::{ensure, error, unsupported};
use bellows_mm::{AddressSpace, Advice, OnFork};
use linux_raw_sys::general::{
    MADV_COLD, MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTFORK, MADV_DONTNEED,
    MADV_DONTNEED_LOCKED, MADV_FREE, MADV_HUGEPAGE, MADV_KEEPONFORK, MADV_NOHUGEPAGE, MADV_NORMAL,
    MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_RANDOM, MADV_REMOVE,
    MADV_SEQUENTIAL, MADV_WILLNEED, MADV_WIPEONFORK, MS_ASYNC, MS_INVALIDATE, MS_SYNC,
};

use super::page_range;
use crate::args::Args;

/// Pages that `mincore` answers for under one hold of the lock.
const MINCORE_STEP: usize = 4096;

fn parse_advice(advice: u32) -> Result<Advice> {
    Ok(match advice {
        MADV_DONTNEED => Advice::DontNeed,
        MADV_DONTNEED_LOCKED => Advice::DontNeedLocked,
        MADV_FREE => Advice::Free,
        MADV_REMOVE => Advice::Remove,
        MADV_POPULATE_READ => Advice::Populate(Perms::READ),
        MADV_POPULATE_WRITE => Advice::Populate(Perms::WRITE),
        MADV_DONTFORK => Advice::SetOnFork(OnFork::Skip),
        MADV_DOFORK => Advice::ClearOnFork(OnFork::Skip),
        MADV_WIPEONFORK => Advice::SetOnFork(OnFork::Wipe),
        MADV_KEEPONFORK => Advice::ClearOnFork(OnFork::Wipe),
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_COLD | MADV_PAGEOUT
        | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP => Advice::Hint,
        _ => return Err(unsupported!(EINVAL, "advice")),
    })
}

pub fn madvise(memory: &AddressSpace, args: &Args) -> Result<()> {
    let advice = parse_advice(args.uint(2))?;
    memory.advise(
        page_range(args, error!(EINVAL, "the range wraps around"))?,
        advice,
    )
}

pub fn msync(memory: &AddressSpace, args: &Args) -> Result<()> {
    let flags = args.uint(2);
    let is_valid = matches!(flags & !MS_INVALIDATE, 0 | MS_ASYNC | MS_SYNC);
    ensure!(is_valid, EINVAL, "unknown or contrary flags");
    let range = page_range(args, error!(ENOMEM, "the range wraps around"))?;
    ensure!(
        flags & MS_INVALIDATE == 0 || memory.locked_len(range) == 0,
        EBUSY,
        "some pages are locked"
    );
    memory.sync(range, flags & MS_SYNC != 0)
}

pub fn mincore(memory: &AddressSpace, args: &Args) -> Result<()> {
    let range = page_range(args, error!(ENOMEM, "the range wraps around"))?;
    for (step, piece) in range.pieces(MINCORE_STEP).enumerate() {
        let resident = &mut [0; MINCORE_STEP][..piece.page_count()];
        memory.mark_resident(piece, resident)?;
        memory.write(args.addr(2).offset(step * MINCORE_STEP), resident)?;
    }
    Ok(())
}
