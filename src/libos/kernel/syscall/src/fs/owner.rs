//! The owner of an open file, who gets its signals, and leases.

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::locks::Mode;
use bellows_fs::{Caller, OpenFile};
use bellows_task::Task;
use bellows_task::signal::Signal;
use bellows_task::signal::io::FileOwner;
use linux_raw_sys::general::{
    CAP_LEASE, F_GETLEASE, F_GETOWN, F_GETOWN_EX, F_GETSIG, F_OWNER_PGRP, F_OWNER_PID, F_RDLCK,
    F_SETOWN, F_SETOWN_EX, F_SETSIG, F_UNLCK, F_WRLCK,
};

use crate::args::Args;
const LEASE_MODES: [(u32, Mode); 3] = [
    (F_RDLCK, Mode::Shared),
    (F_WRLCK, Mode::Exclusive),
    (F_UNLCK, Mode::Unlocked),
];

/// A process, or the negation of a group.
pub fn get(file: &OpenFile) -> i32 {
    match file.async_io().owner().map(|owner| owner.id()) {
        Some([F_OWNER_PGRP, id]) => -id.cast_signed(),
        Some([_, id]) => id.cast_signed(),
        None => 0,
    }
}

pub fn set(task: &Task, file: &OpenFile, id: i32) -> Result<()> {
    ensure!(id != i32::MIN, EINVAL, "no such group");
    let kind = if id < 0 { F_OWNER_PGRP } else { F_OWNER_PID };
    file.async_io()
        .set_owner(FileOwner::named(task, kind, id.unsigned_abs())?);
    Ok(())
}

pub fn fcntl(task: &Task, args: &Args) -> Result<u64> {
    let (file, argument) = (task.files().get(args.int(0))?, args.uint(2));
    let async_io = file.async_io();
    match args.uint(1) {
        F_GETOWN => return Ok(i64::from(get(&file)).cast_unsigned()),
        F_SETOWN => set(task, &file, args.int(2))?,
        F_GETOWN_EX => task.memory().write_value(
            args.addr(2),
            &async_io.owner().map_or([F_OWNER_PID, 0], |it| it.id()),
        )?,
        F_SETOWN_EX => {
            let [kind, id]: [u32; 2] = task.memory().read_value(args.addr(2))?;
            async_io.set_owner(FileOwner::named(task, kind, id)?);
        }
        F_GETSIG => return Ok(async_io.signal().into()),
        F_SETSIG => Signal::new(argument.max(1)).map(|_| async_io.set_signal(argument))?,
        F_GETLEASE => {
            let mode = file.lease();
            return Ok(LEASE_MODES
                .iter()
                .find(|it| it.1 == mode)
                .map_or(F_UNLCK, |it| it.0)
                .into());
        }
        _ => set_lease(task, &file, args.int(0), argument)?,
    }
    Ok(0)
}

fn set_lease(task: &Task, file: &Arc<OpenFile>, fd: i32, kind: u32) -> Result<()> {
    let (_, mode) = LEASE_MODES
        .into_iter()
        .find(|it| it.0 == kind)
        .ok_or(error!(EINVAL, "an unknown kind of lease"))?;
    let by = task.credentials();
    ensure!(
        by.has(CAP_LEASE) || file.node.status()?.user == by.user,
        EACCES,
        "the file is another user's"
    );
    if file.async_io().owner().is_none() && mode != Mode::Unlocked {
        set(task, file, task.pid().cast_signed())?;
    }
    file.async_io().set_descriptor(fd);
    file.set_lease(mode)
}
