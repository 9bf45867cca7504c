//! The call by which a program gets memory outside the enclave.

use bellows_abi::area_call::{AreaCall, MAX_WAIT_NS, SEATS};
use bellows_abi::call::HostCall;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::user::low_half;
use bellows_base::wait::WaiterExt;
use bellows_base::{ensure, error};
use bellows_fs::host::handle_of;
use bellows_rt::host;
use bellows_task::Task;

use crate::args::Args;
const MAP: u64 = 0;

const UNMAP: u64 = 1;

const ROOM: u64 = 2;
const MAP_FILE: u64 = 3;
const TAKE_SEAT: u64 = 4;
const TAKEN_SEATS: u64 = 5;
const WAIT: u64 = 6;
const WAKE: u64 = 7;

const UNLIMITED: usize = isize::MAX.cast_unsigned();

pub fn serve(task: &Task, args: &Args) -> Result<usize> {
    let areas = &task.memory().host_areas;
    match args.0[0] {
        MAP => areas.map(args.size(1), None),
        UNMAP => areas.unmap(args.size(1), args.size(2)).map(|()| 0),
        ROOM => Ok(room(task)),
        MAP_FILE => map_file(task, args.size(1), args.int(2)),
        TAKE_SEAT..=WAKE => on_word(task, args),
        _ => Err(error!(EINVAL, "unknown operation")),
    }
}

fn map_file(task: &Task, len: usize, fd: i32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let handle =
        handle_of(file.node.clone()).ok_or(error!(ENODEV, "not a file of a hostfs mount"))?;
    ensure!(
        file.is_readable() && file.is_writable(),
        EACCES,
        "not open for reading and writing"
    );
    task.memory().host_areas.map(len, Some(handle))
}

/// The operations that take the address of a word in an area.
fn on_word(task: &Task, args: &Args) -> Result<usize> {
    let (address, value) = (args.size(1), args.uint(2));
    ensure!(
        address.is_multiple_of(size_of::<u64>()),
        EINVAL,
        "the word is misaligned"
    );
    let area = task.memory().host_areas.find(address)?;
    let offset = address - area;
    let ask = |call| host::call(HostCall::Area(call), &[]);
    match args.0[0] {
        TAKE_SEAT => {
            ensure!(value < SEATS, EINVAL, "no such seat");
            ask(AreaCall::TakeSeat { area, seat: value })
                .map_err(|_| error!(EAGAIN, "the host gave no seat"))?;
        }
        TAKEN_SEATS => {
            let taken = ask(AreaCall::Seats { area, seats: value })
                .map_err(|_| error!(EIO, "the host knows no seats"))?;
            return Ok((low_half(taken) & value) as usize);
        }
        WAIT => {
            let timeout_ns = args.0[3].min(MAX_WAIT_NS);
            _ = task.blocking(|| {
                ask(AreaCall::Wait {
                    area,
                    offset,
                    seen: value,
                    timeout_ns,
                })
            });
        }
        _ => _ = ask(AreaCall::Wake { area, offset }),
    }
    Ok(0)
}

fn room(task: &Task) -> usize {
    let pages = task.kernel.memory.manager.room();
    pages.map_or(UNLIMITED, |pages| pages * PAGE_SIZE)
}
