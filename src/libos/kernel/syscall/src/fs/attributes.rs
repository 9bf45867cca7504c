//! Changing a file's mode, owner, times and size.

use bellows_abi::file_call::{Access, Allocation, Change, NewTime, Time};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::inode::{Kind, MAX_FILE_SIZE, PERMISSIONS};
use bellows_fs::open_file;
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_FDCWD, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, UTIME_NOW, UTIME_OMIT,
};

use super::path::{At, Subject};
use super::{check_flags, non_negative};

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
    node.change(Change::Mode(mode & PERMISSIONS))
}

pub fn chown(task: &Task, subject: Subject, user: u32, group: u32) -> Result<()> {
    let given = |id| (id != u32::MAX).then_some(id);
    subject
        .node(task)?
        .change(Change::Owner(given(user), given(group)))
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
    subject
        .node(task)?
        .change(Change::Times(accessed, modified))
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
    let size = non_negative(size)?;
    let node = subject.node(task)?;
    ensure!(node.kind() != Kind::Special, EINVAL, "not a regular file");
    open_file::resize(&node.open(Access::Write)?, size)
}

pub fn ftruncate(task: &Task, fd: i32, size: i64) -> Result<()> {
    let size = non_negative(size)?;
    let file = task.files().descriptors.usable(fd)?;
    ensure!(file.is_writable(), EINVAL, "not open for writing");
    open_file::resize(&file.object, size)
}

pub fn fallocate(task: &Task, fd: i32, mode: u32, offset: i64, len: i64) -> Result<()> {
    const PUNCH_HOLE: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    let file = task.files().descriptors.usable(fd)?;
    let (offset, len) = (non_negative(offset)?, non_negative(len)?);
    ensure!(len > 0, EINVAL, "the range is empty");
    let mode = match mode {
        0 => Allocation::Extend,
        FALLOC_FL_KEEP_SIZE => Allocation::KeepSize,
        PUNCH_HOLE => Allocation::PunchHole,
        _ => return Err(error!(EOPNOTSUPP, "an unsupported mode")),
    };
    ensure!(file.is_writable(), EBADF, "not open for writing");
    ensure!(
        offset + len <= MAX_FILE_SIZE,
        EFBIG,
        "past the largest size"
    );
    file.allocate(mode, offset..offset + len)
}

pub fn refuse_extended(task: &Task, subject: Subject) -> Result<()> {
    subject.node(task)?;
    Err(error!(EOPNOTSUPP, "files have no extended attributes"))
}
