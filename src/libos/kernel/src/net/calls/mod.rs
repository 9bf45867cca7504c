//! The system calls on sockets.

mod ancillary;
mod connection;
mod message;
mod options;

use linux_raw_sys::general as linux;

use super::socket::{Address, MAX_ADDRESS_LEN};
use crate::args::Args;
use crate::errno::{Result, ensure};
use crate::fs::zeroed;
use crate::mm::UserAddr;
use crate::task::Task;

/// Serves a call on sockets, if `number` is one.
pub fn dispatch(task: &Task, number: u32, args: &Args) -> Option<Result<u64>> {
    let zero = |result: Result<()>| result.map(|()| 0);
    Some(match number {
        linux::__NR_socket => connection::socket(task, args),
        linux::__NR_socketpair => zero(connection::socketpair(task, args)),
        linux::__NR_bind => zero(connection::bind(task, args)),
        linux::__NR_listen => zero(connection::listen(task, args)),
        linux::__NR_accept => connection::accept(task, args, 0),
        linux::__NR_accept4 => connection::accept(task, args, args.uint(3)),
        linux::__NR_connect => zero(connection::connect(task, args)),
        linux::__NR_shutdown => zero(connection::shutdown(task, args)),
        linux::__NR_getsockname => zero(connection::name(task, args, |socket| {
            socket.local_address()
        })),
        linux::__NR_getpeername => {
            zero(connection::name(task, args, |socket| socket.peer_address()))
        }
        linux::__NR_getsockopt => zero(options::get(task, args)),
        linux::__NR_setsockopt => zero(options::set(task, args)),
        linux::__NR_sendto => message::sendto(task, args),
        linux::__NR_sendmsg => message::sendmsg(task, args),
        linux::__NR_sendmmsg => message::sendmmsg(task, args),
        linux::__NR_recvfrom => message::recvfrom(task, args),
        linux::__NR_recvmsg => message::recvmsg(task, args),
        linux::__NR_recvmmsg => message::recvmmsg(task, args),
        _ => return None,
    })
}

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
