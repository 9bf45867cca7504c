//! Calls on descriptors and on the state of open files.

use bellows_abi::file_call::ControlData;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{NO_SUCH_CONTROL, Object};
use bellows_fs::{Caller, pipe};
use bellows_pseudo::devices::Device;
use bellows_pseudo::sgx;
use bellows_task::Task;
use bellows_task::process::describe;
use linux_raw_sys::general::{
    F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_GETLK, F_GETPIPE_SZ, F_OFD_GETLK, F_OFD_SETLK,
    F_OFD_SETLKW, F_SETFD, F_SETFL, F_SETLK, F_SETLKW, F_SETPIPE_SZ, FASYNC, FD_CLOEXEC, O_CLOEXEC,
    O_NONBLOCK, POSIX_FADV_NOREUSE,
};
use linux_raw_sys::ioctl::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD, TIOCOUTQ};

use super::{check_flags, descriptor, locking, non_negative};
use crate::args::Args;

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
        flags & CLOSE_RANGE_UNSHARE == 0 || is_alone(),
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
        F_SETFL if argument & FASYNC != 0 => Err(error!(EINVAL, "there is no SIGIO")),
        F_SETFL => descriptors.usable(fd)?.set_flags(argument).map(|()| 0),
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
            .and(Err(error!(EINVAL, "an unsupported command"))),
    }
}

pub fn ioctl(task: &Task, fd: i32, request: u32, argument: UserAddr) -> Result<()> {
    let (descriptors, memory) = (&task.files().descriptors, task.memory());
    let file = descriptors.usable(fd)?;
    match (request, &file.object) {
        (FIOCLEX, _) => descriptors.set_on_exec(fd, OnExec::Close),
        (FIONCLEX, _) => descriptors.set_on_exec(fd, OnExec::Keep),
        (FIONBIO, _) => file.set_flags(match memory.read_value::<i32>(argument)? {
            0 => file.flags() & !O_NONBLOCK,
            _ => file.flags() | O_NONBLOCK,
        }),
        (FIONREAD, Object::Regular(_)) => {
            let remaining = file.remaining(None)?.unwrap_or(0);
            memory.write_value(argument, &i32::try_from(remaining).unwrap_or(i32::MAX))
        }
        _ if file.channel_as() == Some(&Device::Sgx) => sgx::control(task, request, argument),
        (_, Object::Channel(channel)) => {
            let mut data = [0; ControlData::MAX_LEN];
            let of_socket = (request == TIOCOUTQ && !file.node.is_on_host())
                .then_some(ControlData::Gives(size_of::<i32>()));
            match ControlData::of(request)
                .or(of_socket)
                .ok_or(NO_SUCH_CONTROL)?
            {
                ControlData::Takes(len) => {
                    memory.read(argument, &mut data[..len])?;
                    channel.control(request, &mut data[..len])
                }
                ControlData::Gives(len) => {
                    channel.control(request, &mut data[..len])?;
                    memory.write(argument, &data[..len])
                }
            }
        }
        _ => Err(NO_SUCH_CONTROL),
    }
}

pub fn fsync(task: &Task, fd: i32) -> Result<()> {
    task.files().descriptors.usable(fd)?.sync()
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
    task.kernel.vfs.stores.sync_all();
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
