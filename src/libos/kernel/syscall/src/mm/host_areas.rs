//! The call by which a program gets memory outside the enclave.

use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_task::Task;

use crate::args::Args;
const MAP: u64 = 0;

const UNMAP: u64 = 1;

const ROOM: u64 = 2;

const UNLIMITED: usize = isize::MAX.cast_unsigned();

pub fn serve(task: &Task, args: &Args) -> Result<usize> {
    let areas = &task.memory().host_areas;
    match args.0[0] {
        MAP => areas.map(args.size(1)),
        UNMAP => areas.unmap(args.size(1), args.size(2)).map(|()| 0),
        ROOM => Ok(room(task)),
        _ => Err(error!(EINVAL, "unknown operation")),
    }
}

fn room(task: &Task) -> usize {
    let pages = task.kernel.memory.manager.room();
    pages.map_or(UNLIMITED, |pages| pages * PAGE_SIZE)
}
