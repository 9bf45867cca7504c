//! Calls on descriptors and on the state of open files.

use bellows_base::errno::Result;
use bellows_base::wait::WaiterExt;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::channel::NOT_SEEKABLE;
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{MAX_FILE_SIZE, Object};
use bellows_fs::{Caller, permission, pipe};
use bellows_task::Task;
use bellows_task::process::describe;
use linux_raw_sys::general::{
    F_ADD_SEALS, F_DUPFD, F_DUPFD_CLOEXEC, F_GET_SEALS, F_GETFD, F_GETFL, F_GETLEASE, F_GETLK,
    F_GETOWN, F_GETOWN_EX, F_GETPIPE_SZ, F_GETSIG, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETFD,
    F_SETFL, F_SETLEASE, F_SETLK, F_SETLKW, F_SETOWN, F_SETOWN_EX, F_SETPIPE_SZ, F_SETSIG, FASYNC,
    FD_CLOEXEC, O_CLOEXEC, O_NOATIME, POSIX_FADV_NOREUSE, SYNC_FILE_RANGE_WRITE,
    SYNC_FILE_RANGE_WRITE_AND_WAIT,
};

use super::{check_flags, descriptor, locking, non_negative};
use crate::args::Args;
use crate::fs::lock_for_writing;

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

pub fn dup(task: &Task, fd: i32) -> Result<u64> {
    let descriptors = &task.files().descriptors;
    descriptors
        .add(
            descriptors.get(fd)?,
            OnExec::Keep,
            0,
            task.open_file_limit(),
        )
        .map(descriptor)
}

pub fn dup2(task: &Task, fd: i32, new: i32) -> Result<u64> {
    if fd == new {
        return task
            .files()
            .descriptors
            .get(fd)
            .map(|_| fd.cast_unsigned().into());
    }
    dup3(task, fd, new, 0)
}

pub fn dup3(task: &Task, fd: i32, new: i32, flags: u32) -> Result<u64> {
    check_flags(flags, O_CLOEXEC)?;
    ensure!(fd != new, EINVAL, "the descriptors are the same");
    let number = u64::from(new.cast_unsigned());
    ensure!(
        number < task.open_file_limit(),
        EBADF,
        "past the limit of open files"
    );
    let descriptors = &task.files().descriptors;
    let old = descriptors.replace(
        new,
        descriptors.get(fd)?,
        OnExec::from_bit(flags, O_CLOEXEC),
    )?;
    if let Some(old) = old {
        task.kernel.vfs.locks.release_records(&old, task.pid());
    }
    Ok(number)
}

pub fn close_range(task: &Task, first: u32, last: u32, flags: u32) -> Result<()> {
    check_flags(flags, CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)?;
    let is_alone =
        || describe(task.kernel, task.pid()).is_some_and(|process| process.threads.len() == 1);
    ensure!(
        flags & CLOSE_RANGE_UNSHARE == 0 || (is_alone() && !task.files().shares_descriptors()),
        EINVAL,
        "threads cannot stop sharing their descriptors"
    );
    ensure!(first <= last, EINVAL, "the range is backwards");
    let descriptors = &task.files().descriptors;
    for fd in descriptors.within(first..=last) {
        // Either fails only for a descriptor that is not open.
        _ = match flags & CLOSE_RANGE_CLOEXEC {
            0 => task.files().close_as(task.pid(), fd),
            _ => descriptors.set_on_exec(fd, OnExec::Close),
        };
    }
    Ok(())
}

pub fn fcntl(task: &Task, args: &Args) -> Result<u64> {
    let (fd, command, argument) = (args.int(0), args.uint(1), args.uint(2));
    let descriptors = &task.files().descriptors;
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let (file, limit) = (descriptors.get(fd)?, task.open_file_limit());
            ensure!(
                u64::from(argument) < limit,
                EINVAL,
                "past the limit of open files"
            );
            let on_exec = if command == F_DUPFD {
                OnExec::Keep
            } else {
                OnExec::Close
            };
            descriptors
                .add(file, on_exec, argument as usize, limit)
                .map(descriptor)
        }
        F_GETFD => Ok((descriptors.on_exec(fd)? == OnExec::Close).into()),
        F_SETFD => descriptors
            .set_on_exec(fd, OnExec::from_bit(argument, FD_CLOEXEC))
            .map(|()| 0),
        F_GETFL => Ok(descriptors.get(fd)?.flags().into()),
        F_SETFL => set_flags(task, fd, argument).map(|()| 0),
        F_GETOWN | F_SETOWN | F_GETOWN_EX | F_SETOWN_EX | F_GETSIG | F_SETSIG | F_GETLEASE
        | F_SETLEASE => super::owner::fcntl(task, args),
        F_GET_SEALS => descriptors.usable(fd)?.seals().map(u64::from),
        F_ADD_SEALS => {
            let file = descriptors.usable(fd)?;
            let _gate = lock_for_writing(task, &file);
            file.add_seals(argument).map(|()| 0)
        }
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            locking::lock_range(task, fd, command, args.addr(2)).map(|()| 0)
        }
        F_GETPIPE_SZ | F_SETPIPE_SZ => {
            let file = descriptors.usable(fd)?;
            let end = file
                .channel_as::<pipe::End>()
                .ok_or(error!(EBADF, "not a pipe"))?;
            let capacity = if command == F_GETPIPE_SZ {
                end.capacity()
            } else {
                end.set_capacity(argument)?
            };
            Ok(capacity as u64)
        }
        _ => descriptors
            .usable(fd)
            .and(Err(unsupported!(EINVAL, "command"))),
    }
}

fn set_flags(task: &Task, fd: i32, flags: u32) -> Result<()> {
    let file = task.files().get(fd)?;
    if flags & !file.flags() & O_NOATIME != 0 {
        permission::check_owner(&task.credentials(), &*file.node)?;
    }
    file.set_flags(flags)?;
    file.set_async(task.kernel.vfs, fd, flags & FASYNC != 0)
}

/// Linux promises no durability here, only that the bytes are on their way. A write has gone through
/// to the file system already, so only what was stored through mappings is left to do.
pub fn sync_file_range(task: &Task, args: &Args) -> Result<()> {
    let file = task.files().get(args.int(0))?;
    check_flags(args.uint(3), SYNC_FILE_RANGE_WRITE_AND_WAIT)?;
    let (start, len) = (non_negative(args.long(1))?, non_negative(args.long(2))?);
    ensure!(
        start + len <= MAX_FILE_SIZE,
        EINVAL,
        "past the largest size"
    );
    match &file.object {
        Object::Regular(file) if args.uint(3) & SYNC_FILE_RANGE_WRITE != 0 => file
            .pages()
            .write_back(start..if len == 0 { MAX_FILE_SIZE } else { start + len }),
        Object::Channel(_) => Err(NOT_SEEKABLE),
        _ => Ok(()),
    }
}

/// Like advice, it steers no cache of the enclave's.
pub fn readahead(task: &Task, fd: i32) -> Result<()> {
    let file = task.files().get(fd)?;
    ensure!(file.is_readable(), EBADF, "not open for reading");
    ensure!(
        matches!(file.object, Object::Regular(_)),
        EINVAL,
        "not a regular file"
    );
    Ok(())
}

pub fn fsync(task: &Task, fd: i32) -> Result<()> {
    let file = task.files().descriptors.usable(fd)?;
    task.blocking(|| file.sync())
}

pub fn syncfs(task: &Task, fd: i32) -> Result<()> {
    let file = task.files().descriptors.usable(fd)?;
    if file.node.is_on_host() {
        sync_open_files(task);
    }
    file.node.sync_file_system()
}

/// Syncs every store, and the host's files that the process has open. Like Linux's, it reports no failure.
pub fn sync(task: &Task) {
    _ = task.kernel.vfs.stores.sync_all();
    sync_open_files(task);
}

fn sync_open_files(task: &Task) {
    for fd in task.files().descriptors.within(0..=u32::MAX) {
        _ = fsync(task, fd);
    }
}

/// Advice steers no cache of the enclave's, so valid advice changes nothing.
pub fn fadvise(task: &Task, fd: i32, len: i64, advice: u32) -> Result<()> {
    ensure!(
        !task.files().descriptors.usable(fd)?.may_block(),
        ESPIPE,
        "a stream takes no advice"
    );
    non_negative(len)?;
    ensure!(advice <= POSIX_FADV_NOREUSE, EINVAL, "unknown advice");
    Ok(())
}
