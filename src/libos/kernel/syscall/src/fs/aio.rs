//! The calls of Linux's asynchronous I/O.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::buffer::at_most;
use bellows_base::errno::{Error, INTERRUPTED, Result};
use bellows_base::time::{Deadline, Timespec};
use bellows_base::user::UserAddr;
use bellows_base::wait::{WaiterExt, Woken};
use bellows_base::{ensure, error, unsupported};
use bellows_mm::{Backing, Map};
use bellows_pseudo::eventfd::EventFd;
use bellows_task::Task;
use bellows_task::aio::{AioContext, Completion, MAX_SLOTS};
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::EBADF;
use zerocopy::{FromBytes, IntoBytes};

use super::transfer::Request;
use super::{control, transfer};
use crate::args::Args;
use crate::buffers::{BAD_BUFFER, Buffers};
use crate::fs::non_negative;

const NO_CONTEXT: Error = error!(EINVAL, "no such context");
const IOCB_FLAG_RESFD: u32 = 1;

/// `struct iocb`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ControlBlock {
    data: u64,
    key: u32,
    transfer_flags: u32,
    operation: u16,
    priority: i16,
    fd: i32,
    buffer: usize,
    len: usize,
    offset: i64,
    reserved: u64,
    flags: u32,
    event_fd: i32,
}

fn find(task: &Task, id: usize) -> Result<Arc<AioContext>> {
    task.process.aio.lock().get(&id).cloned().ok_or(NO_CONTEXT)
}

pub fn setup(task: &Task, slots: u32, to: UserAddr) -> Result<()> {
    ensure!(
        task.memory().read_value::<u64>(to)? == 0 && slots.cast_signed() > 0,
        EINVAL,
        "the id is not zero, or the size is"
    );
    let context = AioContext::new(task.kernel, (slots as usize).min(MAX_SLOTS + 1))?;
    // libaio looks at the id for a ring of events, and asks the kernel when it finds none there.
    let map = Map {
        len: PAGE_SIZE,
        placement: Placement::Anywhere,
        perms: Perms::READ,
        kind: Kind::Sparse,
        backing: Backing::Zero,
    };
    let id = task.memory().map(map)?.start();
    task.process.aio.lock().insert(id, context);
    task.memory()
        .write_value(to, &id)
        .inspect_err(|_| _ = destroy(task, id))
}

pub fn destroy(task: &Task, id: usize) -> Result<()> {
    let context = task.process.aio.lock().remove(&id).ok_or(NO_CONTEXT)?;
    context.queue.notify_all();
    task.memory().unmap(PageRange::page_of(id))
}

pub fn submit(task: &Task, id: usize, count: i64, list: UserAddr) -> Result<usize> {
    let (context, count) = (find(task, id)?, at_most(non_negative(count)?, usize::MAX));
    for done in 0..count {
        let submitted = task
            .memory()
            .read_value(list.offset(done * size_of::<usize>()))
            .and_then(|at| submit_one(task, &context, UserAddr(at)));
        if let Err(error) = submitted {
            return if done == 0 { Err(error) } else { Ok(done) };
        }
    }
    Ok(count)
}

fn submit_one(task: &Task, context: &AioContext, at: UserAddr) -> Result<()> {
    let block: ControlBlock = task.memory().read_value(at)?;
    ensure!(
        block.reserved == 0 && block.len <= isize::MAX.cast_unsigned(),
        EINVAL,
        "a bad control block"
    );
    let file = task.files().get(block.fd)?;
    let event = (block.flags & IOCB_FLAG_RESFD != 0)
        .then(|| task.files().get(block.event_fd))
        .transpose()?;
    ensure!(
        event
            .as_ref()
            .is_none_or(|it| it.channel_as::<EventFd>().is_some()),
        EINVAL,
        "not an eventfd"
    );
    let (one, many) = (
        Buffers::One(UserAddr(block.buffer), block.len),
        Buffers::Many(UserAddr(block.buffer), block.len),
    );
    let request = || {
        Request::with_flags(
            if file.may_block() {
                -1
            } else {
                non_negative(block.offset)?.cast_signed()
            },
            block.transfer_flags,
        )
    };
    context.submit(|| {
        let result = match block.operation {
            0 => transfer::read(task, block.fd, one, Ok(request()?)),
            1 => transfer::write(task, block.fd, one, Ok(request()?)),
            2 | 3 => control::fsync(task, block.fd).map(|()| 0),
            7 => transfer::read(task, block.fd, many, Ok(request()?)),
            8 => transfer::write(task, block.fd, many, Ok(request()?)),
            _ => return Err(unsupported!(EINVAL, "operation")),
        };
        // What is wrong with the request itself fails the call, and anything else the request.
        let word = result.or_else(|error| {
            if error.errno == EBADF {
                Err(error)
            } else {
                Ok(u64::from(error.errno).wrapping_neg())
            }
        })?;
        Ok([block.data, at.0 as u64, word, 0])
    })?;
    // A counter that is full is readable already.
    event.inspect(|it| _ = it.write(task, None, 1_u64.as_bytes(), 0));
    Ok(())
}

/// Every request is done by the time that it could be cancelled.
pub fn cancel(task: &Task, id: usize, at: UserAddr) -> Result<()> {
    task.memory().read_value::<ControlBlock>(at)?;
    find(task, id).and(Err(error!(EINVAL, "the request is done")))
}

pub fn get_events(task: &Task, args: &Args) -> Result<usize> {
    let timeout = task
        .read_optional(args.addr(4))?
        .map(Timespec::duration)
        .transpose()?;
    let (context, least, most) = (find(task, args.size(0))?, args.size(1), args.size(2));
    ensure!(least <= most && args.long(2) >= 0, EINVAL, "bad counts");
    let is_enough =
        || (context.completed() >= least || find(task, args.size(0)).is_err()).then_some(());
    let waited = task.wait_for(&[&context.queue], timeout.map(Deadline::after), is_enough);
    let room = task.memory().accessible(
        args.addr(3),
        most.saturating_mul(size_of::<Completion>()),
        Perms::WRITE,
    ) / size_of::<Completion>();
    if room == 0 && most > 0 && context.completed() > 0 {
        return Err(BAD_BUFFER);
    }
    let events = context.collect(room);
    if events.is_empty() && waited == Err(Woken::BySignal) {
        return Err(INTERRUPTED);
    }
    task.memory()
        .write(args.addr(3), events.as_bytes())
        .map(|()| events.len())
}

pub fn get_events_masked(task: &Task, args: &Args) -> Result<usize> {
    let [mask, size]: [usize; 2] = task.read_optional(args.addr(5))?.unwrap_or_default();
    task.with_signal_mask(UserAddr(mask), size, || get_events(task, args))
}
