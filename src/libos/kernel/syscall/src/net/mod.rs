//! The system calls on sockets.

mod ancillary;
pub mod connection;
pub mod message;
pub mod options;

use bellows_base::buffer::zeroed;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_net::socket::{Address, MAX_ADDRESS_LEN};
use bellows_task::Task;

fn read_address(task: &Task, from: UserAddr, len: usize) -> Result<Address> {
    ensure!(len <= MAX_ADDRESS_LEN, EINVAL, "the address is too long");
    let mut address = zeroed(len)?;
    task.memory().read(from, &mut address)?;
    Ok(address)
}

/// Reads a `socklen_t`.
fn read_room(task: &Task, at: UserAddr) -> Result<usize> {
    let room: i32 = task.memory().read_value(at)?;
    ensure!(room >= 0, EINVAL, "a negative length");
    Ok(room.unsigned_abs() as usize)
}

/// Writes a `socklen_t`.
fn write_len(task: &Task, at: UserAddr, len: usize) -> Result<()> {
    task.memory()
        .write_value(at, &u32::try_from(len).unwrap_or(u32::MAX))
}

/// Writes as much of `address` as the length at `len` allows, and leaves its whole length there.
fn write_address(task: &Task, address: &[u8], to: UserAddr, len: UserAddr) -> Result<()> {
    let room = read_room(task, len)?;
    task.memory()
        .write(to, &address[..room.min(address.len())])?;
    write_len(task, len, address.len())
}
