//! Reading and changing what the host knows about a file.

use std::os::fd::OwnedFd;

use bellows_abi::file_call::{Change, NewTime, Status, Time, Usage};
use rustix::fs::{self, AtFlags, CWD, Gid, Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid};
use rustix::io::Result;

use super::pinned_path;

pub fn status(fd: &OwnedFd) -> Result<Status> {
    let stat = fs::fstat(fd)?;
    let time = |seconds, nanos: u64| Time {
        seconds,
        nanos: nanos.cast_signed(),
    };
    Ok(Status {
        device: stat.st_dev,
        inode: stat.st_ino,
        links: stat.st_nlink,
        mode: stat.st_mode,
        user: stat.st_uid,
        group: stat.st_gid,
        special_device: stat.st_rdev,
        size: stat.st_size.cast_unsigned(),
        block_size: stat.st_blksize.cast_unsigned(),
        blocks: stat.st_blocks.cast_unsigned(),
        accessed: time(stat.st_atime, stat.st_atime_nsec),
        modified: time(stat.st_mtime, stat.st_mtime_nsec),
        changed: time(stat.st_ctime, stat.st_ctime_nsec),
        ..Status::default()
    })
}

pub fn usage(fd: &OwnedFd) -> Result<Usage> {
    let stat = fs::fstatfs(fd)?;
    Ok(Usage {
        magic: stat.f_type.cast_unsigned(),
        block_size: stat.f_frsize.cast_unsigned(),
        blocks: stat.f_blocks,
        free_blocks: stat.f_bfree,
        available_blocks: stat.f_bavail,
        files: stat.f_files,
        free_files: stat.f_ffree,
    })
}

pub fn change(fd: &OwnedFd, change: Change) -> Result<()> {
    let path = pinned_path(fd);
    match change {
        Change::Mode(mode) => fs::chmod(path, Mode::from_raw_mode(mode)),
        Change::Owner(user, group) => fs::chown(
            path,
            user.map(Uid::from_raw_unchecked),
            group.map(Gid::from_raw_unchecked),
        ),
        Change::Times(accessed, modified) => {
            let times = Timestamps {
                last_access: timespec(accessed),
                last_modification: timespec(modified),
            };
            fs::utimensat(CWD, path, &times, AtFlags::empty())
        }
    }
}

fn timespec(time: NewTime) -> Timespec {
    let (tv_sec, tv_nsec) = match time {
        NewTime::Keep => (0, UTIME_OMIT),
        NewTime::Now => (0, UTIME_NOW),
        NewTime::At(time) => (time.seconds, time.nanos),
    };
    Timespec { tv_sec, tv_nsec }
}
