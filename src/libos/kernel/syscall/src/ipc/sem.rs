//! System V semaphores.

use alloc::vec;
use alloc::vec::Vec;

use bellows_base::errno::{Error, Result};
use bellows_base::time::{Deadline, Timespec};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_task::Task;
use bellows_task::ipc::semaphores::{
    Finished, MAX_OPERATIONS, MAX_SET_LEN, MAX_SETS, MAX_VALUE, OUT_OF_RANGE, SemaphoreOperation,
    SemaphoreSet,
};
use bellows_task::ipc::table::IpcPermissions;
use bellows_task::ipc::{now, semaphores};
use linux_raw_sys::general::{R_OK, W_OK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, UNKNOWN_COMMAND, for_status, int};
use crate::args::Args;

const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
const SETALL: u32 = 17;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
const SEM_STAT_ANY: u32 = 20;
const NO_SUCH_SEMAPHORE: Error = error!(EINVAL, "the set has no such semaphore");

/// `struct semid64_ds`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Status {
    permissions: IpcPermissions,
    operated: [u64; 2],
    changed: [u64; 2],
    len: usize,
    unused: [u64; 2],
}

pub fn get(task: &Task, key: i32, len: u32, flags: u32) -> Result<i32> {
    let (len, by) = (len as usize, task.effective_credentials());
    ensure!(len <= MAX_SET_LEN, EINVAL, "too many semaphores");
    let make = || {
        ensure!(len > 0, EINVAL, "a set cannot be empty");
        SemaphoreSet::new(len)
    };
    task.kernel.ipc.semaphores.lock().get_or_make(
        &by,
        (key, flags),
        MAX_SETS,
        |it| len <= it.semaphores.len(),
        make,
    )
}

pub fn operate(task: &Task, args: &Args, timeout: UserAddr) -> Result<()> {
    let (timeout, count) = (
        task.read_optional::<Timespec>(timeout)?,
        args.uint(2) as usize,
    );
    ensure!(count <= MAX_OPERATIONS, E2BIG, "over 500 operations");
    ensure!(count > 0, EINVAL, "no operations");
    let mut operations = vec![SemaphoreOperation::default(); count];
    task.memory()
        .read(args.addr(1), operations.as_mut_bytes())?;
    semaphores::operate(
        task,
        args.int(0),
        operations,
        timeout
            .map(Timespec::duration)
            .transpose()?
            .map(Deadline::after),
    )
}

pub fn control(task: &Task, args: &Args) -> Result<i32> {
    let (id, command, buffer) = (args.int(0), args.uint(2), args.addr(3));
    let (table, by, memory) = (
        &task.kernel.ipc.semaphores,
        task.effective_credentials(),
        task.memory(),
    );
    let index = u16::try_from(args.int(1)).map_err(|_| NO_SUCH_SEMAPHORE);
    match command {
        IPC_STAT | SEM_STAT | SEM_STAT_ANY => {
            let (status, result) = for_status(
                &mut table.lock(),
                &by,
                id,
                command,
                [SEM_STAT, SEM_STAT_ANY],
            )
            .map(|(it, result)| {
                (
                    Status {
                        permissions: it.permissions,
                        operated: [it.body.operated, 0],
                        changed: [it.changed, 0],
                        len: it.body.semaphores.len(),
                        unused: [0; 2],
                    },
                    result,
                )
            })?;
            return memory.write_value(buffer, &status).map(|()| result);
        }
        IPC_INFO | SEM_INFO => {
            let table = table.lock();
            let used = [
                table.all.len(),
                table.all.values().map(|it| it.body.semaphores.len()).sum(),
            ];
            let ([sets, all], highest) = (
                if command == SEM_INFO {
                    used
                } else {
                    [20, MAX_VALUE.into()]
                },
                table.highest_index(),
            );
            drop(table);
            let most = MAX_SETS * MAX_SET_LEN;
            let info = [
                most,
                MAX_SETS,
                most,
                most,
                MAX_SET_LEN,
                MAX_OPERATIONS,
                MAX_OPERATIONS,
                sets,
                MAX_VALUE.into(),
                all,
            ];
            return memory.write_value(buffer, &info.map(int)).map(|()| highest);
        }
        GETPID | GETVAL | GETNCNT | GETZCNT => {
            let mut table = table.lock();
            let (set, index) = (&table.checked(id, &by, R_OK)?.body, index?);
            let semaphore = set
                .semaphores
                .get(usize::from(index))
                .ok_or(NO_SUCH_SEMAPHORE)?;
            return Ok(match command {
                GETPID => semaphore.last_pid,
                GETVAL => semaphore.value.into(),
                _ => int(set.waiting(index, command == GETZCNT)),
            }
            .cast_signed());
        }
        GETALL => {
            let values: Vec<u16> = table
                .lock()
                .checked(id, &by, R_OK)?
                .body
                .semaphores
                .iter()
                .map(|it| it.value)
                .collect();
            memory.write(buffer, values.as_bytes())?;
        }
        SETVAL => set(
            task,
            id,
            index?,
            &[args.int(3).try_into().unwrap_or(u16::MAX)],
        )?,
        SETALL => {
            let mut values =
                vec![0_u16; table.lock().checked(id, &by, W_OK)?.body.semaphores.len()];
            memory.read(buffer, values.as_mut_bytes())?;
            set(task, id, 0, &values)?;
        }
        IPC_SET => {
            let new: Status = memory.read_value(buffer)?;
            table.lock().owned(id, &by)?.set(&new.permissions)?;
        }
        IPC_RMID => {
            let set = table.lock().remove(id, &by)?;
            set.close();
        }
        _ => return Err(UNKNOWN_COMMAND),
    }
    Ok(0)
}

fn set(task: &Task, id: i32, first: u16, values: &[u16]) -> Result<()> {
    if values.iter().any(|&value| value > MAX_VALUE) {
        return Err(OUT_OF_RANGE);
    }
    let (by, mut finished) = (task.effective_credentials(), Finished::default());
    let mut table = task.kernel.ipc.semaphores.lock();
    let object = table.checked(id, &by, W_OK)?;
    if usize::from(first) >= object.body.semaphores.len() {
        return Err(NO_SUCH_SEMAPHORE);
    }
    object.changed = now();
    object.body.set(first, values, task.pid(), &mut finished);
    Ok(())
}
