//! The system calls on files.

pub mod aio;
pub mod attributes;
pub mod control;
pub mod epoll;
pub mod events;
pub mod inotify;
pub mod ioctl;
pub mod locking;
pub mod mount;
pub mod names;
pub mod open;
pub mod owner;
pub mod path;
pub mod poll;
pub mod splice;
pub mod status;
pub mod terminal;
pub mod transfer;
pub mod xattr;

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::wait::WaiterExt;
use bellows_base::{error, unsupported};
use bellows_fs::OpenFile;
use bellows_task::Task;
use linux_raw_sys::general::{RLIMIT_FSIZE, SIGXFSZ};

/// A descriptor as the result of a call.
pub fn descriptor(fd: i32) -> u64 {
    fd.cast_unsigned().into()
}

pub fn check_flags(flags: u32, known: u32) -> Result<()> {
    (flags & !known == 0)
        .then_some(())
        .ok_or(unsupported!(EINVAL, "flags"))
}

fn non_negative(value: i64) -> Result<u64> {
    u64::try_from(value).map_err(|_| error!(EINVAL, "a negative offset or length"))
}

/// Installs two files and writes their descriptors at `to`, or else leaves neither open.
pub fn install_pair(
    task: &Task,
    [one, other]: [Arc<OpenFile>; 2],
    close_on_exec: bool,
    to: UserAddr,
) -> Result<()> {
    let first = task.files().install(task, one, close_on_exec)?;
    let second = task.files().install(task, other, close_on_exec);
    let result = second.and_then(|second| task.memory().write_value(to, &[first, second]));
    if result.is_err() {
        _ = task.files().close(first);
        _ = second.and_then(|second| task.files().close(second));
    }
    result
}

/// Keeps other writes to the file out, for a change in several steps.
fn lock_for_writing<'a>(task: &Task, file: &'a OpenFile) -> Option<impl Sized + use<'a>> {
    file.write_gate().map(|gate| {
        gate.try_lock()
            .unwrap_or_else(|| task.blocking(|| gate.lock()))
    })
}

/// Checks that a file may grow to `size` under `RLIMIT_FSIZE`.
fn check_size_limit(task: &Task, size: u64) -> Result<()> {
    if size > task.process.limits.soft(RLIMIT_FSIZE) {
        task.raise(SIGXFSZ);
        return Err(error!(EFBIG, "RLIMIT_FSIZE is reached"));
    }
    Ok(())
}
