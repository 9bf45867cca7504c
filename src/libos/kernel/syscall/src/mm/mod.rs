//! The calls on memory.

pub mod advise;
pub mod host_areas;
pub mod limits;
pub mod lock;
pub mod mmap;

use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error};
use bellows_mm::AddressSpace;
use bellows_mm::remap::{Original, Target};
use bellows_task::Task;
use bellows_task::process::limits::UNLIMITED;
use bellows_vm::Placement;
use linux_raw_sys::general::{
    MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_GROWSDOWN, PROT_SEM, RLIMIT_AS,
    RLIMIT_DATA,
};

use crate::args::Args;

/// Where user addresses end on Linux, which decides between some errors.
const TASK_SIZE: usize = (1 << 47) - PAGE_SIZE;

/// The range in the first two arguments, whose start must be aligned.
fn page_range(args: &Args, if_it_wraps: Error) -> Result<PageRange> {
    ensure!(
        args.size(0).is_multiple_of(PAGE_SIZE),
        EINVAL,
        "the address is not page-aligned"
    );
    PageRange::covering(args.size(0), args.size(1)).ok_or(if_it_wraps)
}

fn perms_of(prot: u64) -> Perms {
    Perms::from_bits_truncate(prot.to_le_bytes()[0])
}

pub fn munmap(memory: &AddressSpace, args: &Args) -> Result<()> {
    let range = page_range(args, error!(EINVAL, "the range wraps around"))?;
    ensure!(
        !range.is_empty() && range.end() <= TASK_SIZE,
        EINVAL,
        "the range is empty or too high"
    );
    memory.unmap(range)
}

pub fn mprotect(memory: &AddressSpace, args: &Args) -> Result<()> {
    let mut range = page_range(args, error!(ENOMEM, "the range wraps around"))?;
    if range.is_empty() {
        return Ok(());
    }
    let prot = args.0[2];
    let known = u64::from(Perms::all().bits()) | u64::from(PROT_SEM | PROT_GROWSDOWN);
    ensure!(prot & !known == 0, EINVAL, "unknown protection bits");
    if prot & u64::from(PROT_GROWSDOWN) != 0 {
        range = PageRange::new(memory.stack_start(range.start())?, range.end());
    }
    memory.protect(range, perms_of(prot))
}

pub fn mremap(task: &Task, args: &Args) -> Result<usize> {
    let flags = args.0[3];
    let has = |flag: u32| flags & u64::from(flag) != 0;
    let known = u64::from(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP);
    ensure!(flags & !known == 0, EINVAL, "unknown flags");
    let must_move = has(MREMAP_FIXED | MREMAP_DONTUNMAP);
    ensure!(
        has(MREMAP_MAYMOVE) || !must_move,
        EINVAL,
        "the mapping must move and may not"
    );
    let old = page_range(args, error!(EINVAL, "the range wraps around"))?;
    let len = args
        .size(2)
        .checked_next_multiple_of(PAGE_SIZE)
        .unwrap_or(0);
    ensure!(
        (1..=TASK_SIZE).contains(&len),
        EINVAL,
        "the new length is zero or too great"
    );
    ensure!(
        len == old.len() || !has(MREMAP_DONTUNMAP),
        EINVAL,
        "MREMAP_DONTUNMAP cannot resize"
    );

    let target = if must_move {
        let start = args.size(4);
        let is_valid = start.is_multiple_of(PAGE_SIZE) && start <= TASK_SIZE - len;
        ensure!(is_valid, EINVAL, "the new address is unaligned or too high");
        ensure!(
            !old.overlaps(PageRange::sized(start, len)),
            EINVAL,
            "the ranges overlap"
        );
        Target::Elsewhere(
            if has(MREMAP_FIXED) {
                Placement::Replace(start)
            } else {
                Placement::Anywhere
            },
            if has(MREMAP_DONTUNMAP) {
                Original::Emptied
            } else {
                Original::Unmapped
            },
        )
    } else if has(MREMAP_MAYMOVE) {
        Target::InPlaceOrAnywhere
    } else {
        Target::InPlace
    };
    if len > old.len() {
        limits::check_growth(task, len - old.len(), false, PageRange::default())?;
    }
    task.memory().remap(old, len, target)
}

pub fn brk(task: &Task, wanted: usize) -> usize {
    let (memory, locking) = (task.memory(), task.process.locks_future.load(Relaxed));
    let limits = task.process.limits.all();
    if locking == 0
        && [RLIMIT_AS, RLIMIT_DATA]
            .iter()
            .all(|&it| limits[it as usize].soft == UNLIMITED)
    {
        return memory.move_break(wanted);
    }
    let old = memory.move_break(0);
    let [start, end] = [old, wanted.clamp(old, TASK_SIZE)].map(|it| it.next_multiple_of(PAGE_SIZE));
    let may_lock = || locking == 0 || lock::check_limit(task, end - start).is_ok();
    if end > start
        && !(may_lock()
            && limits::check_growth(task, end - start, true, PageRange::default()).is_ok())
    {
        return old;
    }
    let new = memory.move_break(wanted);
    if locking != 0 && new > old {
        lock::lock_new(task, PageRange::new(start, end), locking);
    }
    new
}
