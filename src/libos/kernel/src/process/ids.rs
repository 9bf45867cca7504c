//! Users and groups. Root is the only one, as in a user namespace that maps no other id.

use crate::args::Args;
use crate::errno::{Result, ensure};
use crate::task::Task;

/// The id of the only user, and of the only group.
pub const ROOT: u32 = 0;
const UNCHANGED: u32 = u32::MAX;

/// `setuid` and `setgid`.
pub fn set_one(id: u32) -> Result<()> {
    ensure!(id == ROOT, EINVAL, "root is the only user and group");
    Ok(())
}

/// `setreuid`, `setresuid` and their twins for groups, which take `count` ids.
pub fn set_several(args: &Args, count: usize) -> Result<()> {
    (0..count)
        .map(|index| args.uint(index))
        .filter(|&id| id != UNCHANGED)
        .try_for_each(set_one)
}

/// `getresuid` and `getresgid`.
pub fn get_three(task: &Task, args: &Args) -> Result<()> {
    (0..3).try_for_each(|index| task.memory().write_value(args.addr(index), &ROOT))
}

pub fn getgroups(room: i32) -> Result<u64> {
    ensure!(room >= 0, EINVAL, "negative size");
    Ok(0)
}

pub fn setgroups(count: i32) -> Result<()> {
    ensure!(count >= 0, EINVAL, "negative size");
    ensure!(count == 0, EPERM, "there are no supplementary groups");
    Ok(())
}

pub fn setpgid(task: &Task, pid: i32, group: i32) -> Result<()> {
    ensure!(group >= 0, EINVAL, "negative process group");
    task.find(pid)?;
    ensure!(task.find(group).is_ok(), EPERM, "no such process group");
    Ok(())
}
