//! The system calls on files.

pub mod attributes;
pub mod control;
pub mod epoll;
pub mod events;
pub mod locking;
pub mod names;
pub mod open;
pub mod path;
pub mod poll;
pub mod status;
pub mod transfer;

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::OpenFile;
use bellows_task::Task;

/// A descriptor as the result of a call.
pub fn descriptor(fd: i32) -> u64 {
    fd.cast_unsigned().into()
}

fn check_flags(flags: u32, known: u32) -> Result<()> {
    ensure!(flags & !known == 0, EINVAL, "unknown flags");
    Ok(())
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
