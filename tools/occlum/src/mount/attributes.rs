//! The enclave's attributes and directory entries, as FUSE takes them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bellows_abi::file_call::{NewTime, Status, Time};
use fuser::{FileAttr, FileType, INodeNo, TimeOrNow};
use rustix::fs::FileType as Format;

pub const PERMISSIONS: u32 = 0o7777;
/// Where a `getdents64` record has its length, its type and its name.
const RECORD_LEN: usize = 16;
const RECORD_TYPE: usize = 18;
const RECORD_NAME: usize = 19;

fn kind(mode: u32) -> FileType {
    match Format::from_raw_mode(mode) {
        Format::Directory => FileType::Directory,
        Format::Symlink => FileType::Symlink,
        Format::Fifo => FileType::NamedPipe,
        Format::Socket => FileType::Socket,
        Format::CharacterDevice => FileType::CharDevice,
        Format::BlockDevice => FileType::BlockDevice,
        Format::RegularFile | Format::Unknown => FileType::RegularFile,
    }
}

fn system_time(Time { seconds, nanos }: Time) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let second = if seconds < 0 {
        UNIX_EPOCH.checked_sub(whole)
    } else {
        UNIX_EPOCH.checked_add(whole)
    };
    second
        .and_then(|it| it.checked_add(Duration::from_nanos(nanos.unsigned_abs())))
        .unwrap_or(UNIX_EPOCH)
}

pub fn new_time(time: Option<TimeOrNow>) -> NewTime {
    const SECOND: i128 = 1_000_000_000;
    let since_epoch = match time {
        None => return NewTime::Keep,
        Some(TimeOrNow::Now) => return NewTime::Now,
        Some(TimeOrNow::SpecificTime(time)) => time.duration_since(UNIX_EPOCH),
    };
    let nanos = since_epoch.map_or_else(
        |before| -before.duration().as_nanos().cast_signed(),
        |it| it.as_nanos().cast_signed(),
    );
    let [seconds, nanos] = [nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)]
        .map(|it| it.try_into().unwrap_or(i64::MAX));
    NewTime::At(Time { seconds, nanos })
}

pub fn narrow(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

pub fn of(ino: INodeNo, status: &Status) -> FileAttr {
    FileAttr {
        ino,
        size: status.size,
        blocks: status.blocks,
        atime: system_time(status.accessed),
        mtime: system_time(status.modified),
        ctime: system_time(status.changed),
        crtime: UNIX_EPOCH,
        kind: kind(status.mode),
        perm: (status.mode & PERMISSIONS).try_into().unwrap_or_default(),
        nlink: narrow(status.links),
        uid: status.user,
        gid: status.group,
        rdev: narrow(status.special_device),
        blksize: narrow(status.block_size),
        flags: 0,
    }
}

/// The inode, the type and the name of each `getdents64` record.
pub fn entries(mut records: &[u8]) -> impl Iterator<Item = (u64, FileType, OsString)> {
    std::iter::from_fn(move || {
        let len = u16::from_le_bytes(*records.get(RECORD_LEN..)?.first_chunk()?);
        let record = records.split_off(..len.into())?;
        let name = record.get(RECORD_NAME..)?.split(|&byte| byte == 0).next()?;
        let mode = u32::from(record[RECORD_TYPE]) << 12;
        Some((
            u64::from_le_bytes(*record.first_chunk()?),
            kind(mode),
            OsStr::from_bytes(name).into(),
        ))
    })
}
