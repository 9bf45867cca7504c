//! The calls on users and groups.

use alloc::vec;

use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_task::Task;
pub use bellows_task::process::ids::UNCHANGED;
use bellows_task::process::ids::{EFFECTIVE, FILES, Kind, NOT_ROOT, REAL, SAVED, assign, change};
use linux_raw_sys::general::{CAP_SETGID, NGROUPS_MAX};
use zerocopy::IntoBytes;

use crate::args::Args;

pub fn get(task: &Task, kind: Kind, which: usize) -> Result<u64> {
    Ok(task.thread.credentials().of(kind)[which].into())
}

/// `getresuid` and `getresgid`.
pub fn get_three(task: &Task, kind: Kind, args: &Args) -> Result<()> {
    let ids = task.thread.credentials().of(kind);
    (0..FILES).try_for_each(|index| task.memory().write_value(args.addr(index), &ids[index]))
}

/// `setuid` and `setgid`.
pub fn set_one(task: &Task, kind: Kind, id: u32) -> Result<()> {
    ensure!(id != UNCHANGED, EINVAL, "no such id");
    change(task, kind, |ids, is_root| match is_root {
        true => assign(ids, is_root, [id; 3]),
        false if id == ids[REAL] || id == ids[SAVED] => {
            assign(ids, is_root, [UNCHANGED, id, UNCHANGED])
        }
        false => Err(NOT_ROOT),
    })
}

/// `setreuid` and `setregid`.
pub fn set_two(task: &Task, kind: Kind, real: u32, effective: u32) -> Result<()> {
    change(task, kind, |ids, is_root| {
        if !is_root && real != UNCHANGED && !ids[..SAVED].contains(&real) {
            return Err(NOT_ROOT);
        }
        let saves = real != UNCHANGED || ![UNCHANGED, ids[REAL]].contains(&effective);
        assign(ids, is_root, [real, effective, UNCHANGED])?;
        if saves {
            ids[SAVED] = ids[EFFECTIVE];
        }
        Ok(())
    })
}

/// `setresuid` and `setresgid`.
pub fn set_three(task: &Task, kind: Kind, args: &Args) -> Result<()> {
    let new = [0, 1, 2].map(|index| args.uint(index));
    change(task, kind, |ids, is_root| assign(ids, is_root, new))
}

/// `setfsuid` and `setfsgid`, which return the old id whether or not they change it.
pub fn set_for_files(task: &Task, kind: Kind, id: u32) -> Result<u64> {
    change(task, kind, |ids, is_root| {
        let old = ids[FILES];
        if id != UNCHANGED && (is_root || ids.contains(&id)) {
            ids[FILES] = id;
        }
        Ok(old.into())
    })
}

pub fn getgroups(task: &Task, room: i32, to: UserAddr) -> Result<u64> {
    let room = usize::try_from(room).map_err(|_| error!(EINVAL, "negative size"))?;
    let credentials = task.thread.credentials();
    let groups = credentials.groups.as_deref().unwrap_or_default();
    if room > 0 {
        ensure!(room >= groups.len(), EINVAL, "the list is too short");
        task.memory().write(to, groups.as_bytes())?;
    }
    Ok(groups.len() as u64)
}

pub fn setgroups(task: &Task, count: u32, from: UserAddr) -> Result<()> {
    if !task.has(CAP_SETGID) {
        return Err(NOT_ROOT);
    }
    ensure!(count <= NGROUPS_MAX, EINVAL, "too many groups");
    let mut groups = vec![0_u32; count as usize];
    task.memory().read(from, groups.as_mut_bytes())?;
    ensure!(!groups.contains(&UNCHANGED), EINVAL, "no such group");
    groups.sort_unstable();
    task.thread.attributes.lock().credentials.groups = Some(groups.into());
    Ok(())
}
