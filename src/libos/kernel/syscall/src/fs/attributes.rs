//! Changing a file's mode, owner, times and size.

use core::ops::Range;

use bellows_abi::file_call::{Allocation, Change, NewTime, Time};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::inode::{Kind, MAX_FILE_SIZE, PERMISSIONS};
use bellows_fs::{Caller, Node, OpenFile, permission};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_FDCWD, FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_INSERT_RANGE, FALLOC_FL_KEEP_SIZE,
    FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, IN_ACCESS, IN_ATTRIB, IN_MODIFY, RLIMIT_FSIZE,
    UTIME_NOW, UTIME_OMIT,
};

use super::path::{At, Subject};
use super::{check_flags, non_negative};
use crate::fs::{check_size_limit, lock_for_writing};

/// How a call gives times.
#[derive(Clone, Copy)]
pub enum TimeFormat {
    Seconds,
    Micros,
    Nanos,
}

pub fn chmod(task: &Task, subject: Subject, mode: u32) -> Result<()> {
    let node = subject.node(task)?;
    ensure!(
        node.kind() != Kind::Symlink,
        EOPNOTSUPP,
        "a link has no mode"
    );
    change(task, &node, Change::Mode(mode & PERMISSIONS))
}

fn change(task: &Task, node: &Node, change: Change) -> Result<()> {
    node.change(permission::check_change(
        &task.credentials(),
        &**node,
        change,
    )?)?;
    task.kernel.vfs.watches.notify(
        node,
        match change {
            Change::Times(NewTime::Keep, _) => IN_MODIFY,
            Change::Times(_, NewTime::Keep) => IN_ACCESS,
            _ => IN_ATTRIB,
        },
    );
    Ok(())
}

pub fn chown(task: &Task, subject: Subject, user: u32, group: u32) -> Result<()> {
    let given = |id| (id != u32::MAX).then_some(id);
    change(
        task,
        &subject.node(task)?,
        Change::Owner(given(user), given(group)),
    )
}

pub fn set_times(
    task: &Task,
    at: At,
    times: UserAddr,
    format: TimeFormat,
    flags: u32,
) -> Result<()> {
    let [accessed, modified] = read_times(task, times, format)?;
    if [accessed, modified] == [NewTime::Keep; 2] {
        return Ok(());
    }
    let subject = if at.path.is_null() && at.fd != AT_FDCWD {
        check_flags(flags, 0)?;
        Subject::Usable(at.fd)
    } else {
        Subject::Path(at, flags)
    };
    change(
        task,
        &subject.node(task)?,
        Change::Times(accessed, modified),
    )
}

fn read_times(task: &Task, address: UserAddr, format: TimeFormat) -> Result<[NewTime; 2]> {
    if address.is_null() {
        return Ok([NewTime::Now; 2]);
    }
    let memory = task.memory();
    let times = match format {
        TimeFormat::Seconds => memory
            .read_value::<[i64; 2]>(address)?
            .map(|seconds| Time { seconds, nanos: 0 }),
        TimeFormat::Micros => {
            memory
                .read_value::<[[i64; 2]; 2]>(address)?
                .map(|[seconds, micros]| Time {
                    seconds,
                    nanos: micros.saturating_mul(1000),
                })
        }
        TimeFormat::Nanos => memory.read_value(address)?,
    };
    let [accessed, modified] = times.map(|time| match u32::try_from(time.nanos) {
        Ok(UTIME_NOW) => Ok(NewTime::Now),
        Ok(UTIME_OMIT) => Ok(NewTime::Keep),
        _ if time.is_valid() => Ok(NewTime::At(time)),
        _ => Err(error!(EINVAL, "the fraction of a second is out of range")),
    });
    Ok([accessed?, modified?])
}

pub fn truncate(task: &Task, subject: Subject, size: i64) -> Result<()> {
    let (size, node) = (non_negative(size)?, subject.node(task)?);
    check_growth(task, &node, size)?;
    task.kernel.vfs.truncate(task, node, size)
}

fn check_growth(task: &Task, node: &Node, size: u64) -> Result<()> {
    let is_limited = size > task.process.limits.soft(RLIMIT_FSIZE) && node.kind() == Kind::Regular;
    if is_limited && size > node.status()?.size {
        check_size_limit(task, size)
    } else {
        Ok(())
    }
}

pub fn ftruncate(task: &Task, fd: i32, size: i64) -> Result<()> {
    let size = non_negative(size)?;
    let file = task.files().descriptors.usable(fd)?;
    ensure!(file.is_writable(), EINVAL, "not open for writing");
    check_growth(task, &file.node, size)?;
    let _gate = lock_for_writing(task, &file);
    file.resize(size)
}

pub fn fallocate(task: &Task, fd: i32, mode: u32, offset: i64, len: i64) -> Result<()> {
    const PUNCH_HOLE: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    const ZERO_WITHIN: u32 = FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE;
    let file = task.files().descriptors.usable(fd)?;
    let (offset, len) = (non_negative(offset)?, non_negative(len)?);
    ensure!(len > 0, EINVAL, "the range is empty");
    let action: fn(&OpenFile, Range<u64>) -> Result<()> = match mode {
        0 => |file, range| file.allocate(Allocation::Extend, range),
        FALLOC_FL_KEEP_SIZE => |file, range| file.allocate(Allocation::KeepSize, range),
        PUNCH_HOLE => |file, range| file.allocate(Allocation::PunchHole, range),
        FALLOC_FL_ZERO_RANGE => |file, range| file.zero_range(range, Allocation::Extend),
        ZERO_WITHIN => |file, range| file.zero_range(range, Allocation::KeepSize),
        FALLOC_FL_COLLAPSE_RANGE => OpenFile::collapse_range,
        FALLOC_FL_INSERT_RANGE => OpenFile::insert_range,
        _ => return Err(unsupported!(EOPNOTSUPP, "mode")),
    };
    ensure!(file.is_writable(), EBADF, "not open for writing");
    ensure!(
        offset + len <= MAX_FILE_SIZE,
        EFBIG,
        "past the largest size"
    );
    match mode {
        0 | FALLOC_FL_ZERO_RANGE => check_growth(task, &file.node, offset + len)?,
        FALLOC_FL_INSERT_RANGE => check_growth(
            task,
            &file.node,
            file.node.status()?.size.saturating_add(len),
        )?,
        _ => {}
    }
    let _gate = lock_for_writing(task, &file);
    action(&file, offset..offset + len)?;
    file.announce(IN_MODIFY);
    Ok(())
}
