//! The calls on System V objects and POSIX message queues.

pub mod mqueue;
pub mod msg;
pub mod sem;
pub mod shm;

use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, unsupported};
use bellows_fs::attributes::saturated;
use bellows_fs::channel::bits_if;
use bellows_task::ipc::table::{IpcObject, NO_SUCH_OBJECT, Objects};
use linux_raw_sys::general::R_OK;
const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const IPC_INFO: u32 = 3;
const UNKNOWN_COMMAND: Error = unsupported!(EINVAL, "command");

/// The object whose status a command asks for, and the call's result. `IPC_STAT` names it by its id.
/// The two `by_index` name it by its index and return its id, and the second of them needs no permission.
fn for_status<'a, T>(
    table: &'a mut Objects<T>,
    by: &FsCredentials,
    id: i32,
    command: u32,
    by_index: [u32; 2],
) -> Result<(&'a IpcObject<T>, i32)> {
    let (id, result) = match by_index.contains(&command) {
        true => table
            .all
            .get(&id)
            .map(|it| (it.id, it.id))
            .ok_or(NO_SUCH_OBJECT)?,
        false => (id, 0),
    };
    Ok((
        table.checked(id, by, bits_if(command != by_index[1], R_OK))?,
        result,
    ))
}

fn int(count: usize) -> u32 {
    saturated(count as u64).min(i32::MAX.cast_unsigned())
}
