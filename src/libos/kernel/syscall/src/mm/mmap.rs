//! `mmap`.

use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::layout::LOWEST_ADDRESS;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_base::errno::Result;
use bellows_base::{ensure, error, unsupported};
use bellows_fs as fs;
use bellows_fs::channel::bits_if;
use bellows_mm::{Backing, Map, Mappable};
use bellows_task::Task;
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::ENOMEM;
use linux_raw_sys::general::{
    MAP_32BIT, MAP_ANONYMOUS, MAP_DENYWRITE, MAP_EXECUTABLE, MAP_FIXED, MAP_FIXED_NOREPLACE,
    MAP_GROWSDOWN, MAP_HUGETLB, MAP_LOCKED, MAP_NONBLOCK, MAP_NORESERVE, MAP_POPULATE, MAP_PRIVATE,
    MAP_SHARED, MAP_SHARED_VALIDATE, MAP_STACK, MAP_TYPE, MCL_CURRENT,
};

use super::{TASK_SIZE, perms_of};
use crate::args::Args;

/// What `MAP_SHARED_VALIDATE` accepts.
const KNOWN_FLAGS: u32 = MAP_TYPE
    | MAP_FIXED
    | MAP_ANONYMOUS
    | MAP_32BIT
    | MAP_GROWSDOWN
    | MAP_DENYWRITE
    | MAP_EXECUTABLE
    | MAP_LOCKED
    | MAP_NORESERVE
    | MAP_POPULATE
    | MAP_NONBLOCK
    | MAP_STACK
    | MAP_FIXED_NOREPLACE;
/// Where `MAP_32BIT` mappings go. Linux uses the upper half; under `static` there may be none.
const LOW_HALVES: [PageRange; 2] = [PageRange::new(1 << 30, 1 << 31), PageRange::new(0, 1 << 30)];

#[derive(Clone, Copy)]
struct Flags(u32);

impl Flags {
    fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }

    fn kind(self) -> Kind {
        if self.has(MAP_NORESERVE) {
            Kind::Sparse
        } else if self.has(MAP_STACK | MAP_GROWSDOWN) {
            Kind::Stack
        } else {
            Kind::Dense
        }
    }

    fn populates(self) -> bool {
        self.has(MAP_LOCKED) || (self.has(MAP_POPULATE) && !self.has(MAP_NONBLOCK))
    }
}

pub fn mmap(task: &Task, args: &Args) -> Result<usize> {
    let (flags, perms, offset) = (Flags(args.uint(3)), perms_of(args.0[2]), args.0[5]);
    ensure!(
        offset.is_multiple_of(PAGE_SIZE as u64),
        EINVAL,
        "the offset is not page-aligned"
    );
    if !flags.has(MAP_ANONYMOUS) {
        task.files().get(args.int(4))?;
    }
    ensure!(args.size(1) > 0, EINVAL, "the length is zero");
    ensure!(
        flags.has(MAP_TYPE),
        EINVAL,
        "the mapping is neither private nor shared"
    );
    let file = (!flags.has(MAP_ANONYMOUS))
        .then(|| task.files().mappable(args.int(4)))
        .transpose()?;
    ensure!(
        !flags.has(MAP_HUGETLB) || file.is_none(),
        EINVAL,
        "the file has no huge pages"
    );
    if flags.has(MAP_HUGETLB) {
        return Err(unsupported!(ENOMEM, "flags"));
    }
    let len = args
        .size(1)
        .checked_next_multiple_of(PAGE_SIZE)
        .filter(|&len| len <= TASK_SIZE);
    let len = len.ok_or(error!(ENOMEM, "the length is too great"))?;
    if flags.0 & MAP_TYPE != MAP_PRIVATE
        && perms.contains(Perms::WRITE)
        && matches!(
            file,
            Some(Mappable::File {
                writable: false,
                ..
            })
        )
    {
        ensure!(
            !task.files().get(args.int(4))?.is_writable(),
            EPERM,
            "the file is sealed"
        );
    }
    if !matches!(file, Some(Mappable::File { .. })) {
        task.kernel.memory.check_promise(len, perms, flags.kind())?;
    }
    let backing = backing(task, file, flags, perms, offset, len)?;

    let is_shared_file = matches!(backing, Backing::SharedFile { .. });
    // Shared bytes that are mapped already have an address, which a hint must not stand against.
    let is_hint = !flags.has(MAP_FIXED | MAP_FIXED_NOREPLACE);
    let address = if is_shared_file && is_hint {
        0
    } else {
        args.size(0)
    };
    let (placement, hint) = placement(task.memory().span(), address, len, flags)?;
    let map = Map {
        len,
        placement,
        perms,
        kind: flags.kind(),
        backing,
    };
    let replaced = match placement {
        Placement::Replace(start) => PageRange::sized(start, len),
        _ => PageRange::default(),
    };
    super::limits::check_growth(
        task,
        len,
        flags.0 & MAP_TYPE == MAP_PRIVATE && perms.contains(Perms::WRITE),
        replaced,
    )?;
    let locking =
        task.process.locks_future.load(Relaxed) | bits_if(flags.has(MAP_LOCKED), MCL_CURRENT);
    if locking != 0 {
        super::lock::check_limit(task, len).map_err(|error| {
            if error.errno == ENOMEM {
                error!(EAGAIN, "RLIMIT_MEMLOCK is reached")
            } else {
                error
            }
        })?;
    }
    // Only a dynamic loader still gives this flag.
    let is_extent =
        flags.has(MAP_DENYWRITE) && perms.contains(Perms::READ) && placement == Placement::Anywhere;
    let range = if is_extent && hint.is_none() && !flags.populates() {
        task.memory().map_extent(map)?
    } else {
        task.memory().map_with(map, hint, flags.populates())?
    };
    if locking != 0 {
        super::lock::lock_new(task, range, locking);
    }
    Ok(range.start())
}

fn backing(
    task: &Task,
    file: Option<Mappable>,
    flags: Flags,
    perms: Perms,
    offset: u64,
    len: usize,
) -> Result<Backing> {
    let is_shared = match flags.0 & MAP_TYPE {
        MAP_PRIVATE => false,
        MAP_SHARED => true,
        MAP_SHARED_VALIDATE if file.is_some() => {
            ensure!(!flags.has(!KNOWN_FLAGS), EOPNOTSUPP, "unknown flags");
            true
        }
        _ => return Err(error!(EINVAL, "the mapping is neither private nor shared")),
    };
    let may_grow = file.is_none() && !is_shared;
    ensure!(
        may_grow || !flags.has(MAP_GROWSDOWN),
        EINVAL,
        "only private zeros can grow down"
    );
    let Some(Mappable::File { content, writable }) = file else {
        if !is_shared {
            return Ok(Backing::Zero);
        }
        if let Some(Mappable::Zero { writable: false }) = file {
            ensure!(
                !perms.contains(Perms::WRITE),
                EACCES,
                "the file is not open for writing"
            );
            let content = fs::anonymous_file(task.kernel.vfs, len as u64)?;
            return Ok(Backing::SharedFile {
                content,
                offset: 0,
                may_write: false,
            });
        }
        return Ok(Backing::SharedAnonymous {
            content: fs::anonymous_file(task.kernel.vfs, len as u64)?,
            offset: 0,
        });
    };
    let end = offset
        .checked_add(len as u64)
        .and_then(|end| i64::try_from(end).ok());
    ensure!(
        end.is_some(),
        EOVERFLOW,
        "the mapping ends past the largest file"
    );
    if !is_shared {
        return Ok(Backing::File {
            content,
            offset,
            zero_from: None,
        });
    }
    ensure!(
        writable || !perms.contains(Perms::WRITE),
        EACCES,
        "the file is not open for writing"
    );
    Ok(Backing::SharedFile {
        content,
        offset,
        may_write: writable,
    })
}

/// Where a mapping goes, unless the addresses that come with that are free.
fn placement(
    span: PageRange,
    address: usize,
    len: usize,
    flags: Flags,
) -> Result<(Placement, Option<PageRange>)> {
    if flags.has(MAP_FIXED | MAP_FIXED_NOREPLACE) {
        ensure!(
            address <= TASK_SIZE - len,
            ENOMEM,
            "the address is too high"
        );
        ensure!(
            address.is_multiple_of(PAGE_SIZE),
            EINVAL,
            "the address is not page-aligned"
        );
        ensure!(address >= LOWEST_ADDRESS, EPERM, "the address is too low");
        let keeps = flags.has(MAP_FIXED_NOREPLACE);
        let fixed = if keeps {
            Placement::Exactly(address)
        } else {
            Placement::Replace(address)
        };
        return Ok((fixed, None));
    }

    let bounds = if flags.has(MAP_32BIT) {
        span.intersect(PageRange::new(0, 1 << 31))
    } else {
        span
    };
    let hinted = PageRange::covering(page_floor(address), len);
    let placement = match flags.has(MAP_32BIT) {
        true => Placement::Within(LOW_HALVES[usize::from(!span.covers(LOW_HALVES[0]))]),
        false => Placement::Anywhere,
    };
    Ok((placement, hinted.filter(|&range| bounds.covers(range))))
}
