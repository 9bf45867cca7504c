//! POSIX message queues.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::time::{Deadline, Timespec, WallClock};
use bellows_base::user::{UserAddr, address_in};
use bellows_base::{ensure, error};
use bellows_fs::attributes::saturated;
use bellows_fs::inode::MAX_NAME_LEN;
use bellows_fs::{Caller, OpenFile, anonymous};
use bellows_net::endpoint::Endpoint;
use bellows_net::netlink::Netlink;
use bellows_task::ipc::mqueue::{
    DEFAULT_SHAPE, Delivery, MAX_POSIX_QUEUES, PRIVILEGED_SHAPE, PosixQueue, QueueEnd,
    Subscription, WaitLimit,
};
use bellows_task::ipc::table::lasting;
use bellows_task::signal::{Event, Signal};
use bellows_task::{Task, signal};
use linux_raw_sys::general::{
    CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SYS_RESOURCE, O_ACCMODE, O_CREAT, O_EXCL, O_NONBLOCK, R_OK,
    RLIMIT_MSGQUEUE, S_IFREG, SI_MESGQ, SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD, W_OK,
};

use crate::args::Args;
use crate::fs::{check_flags, descriptor};
use crate::timer::Notification;

const MAX_PRIORITY: u32 = 32_767;
const NOT_A_QUEUE: Error = error!(EBADF, "not a message queue, or not open for that");
/// What Linux counts against `RLIMIT_MSGQUEUE` for each message, beside its text.
const MESSAGE_COST: usize = 96;

/// `struct mq_attr`: the flags, the shape, and the number of messages.
type Attributes = [usize; 8];

fn read_name(task: &Task, from: UserAddr) -> Result<Vec<u8>> {
    let name = task.memory().read_c_string(from, MAX_NAME_LEN)?;
    ensure!(!name.is_empty(), ENOENT, "the name is empty");
    ensure!(
        bellows_abi::file_call::is_plain_name(&name),
        EACCES,
        "the name has a slash"
    );
    Ok(name)
}

fn cost([count, len]: [usize; 2]) -> u64 {
    (count * (len + MESSAGE_COST)) as u64
}

pub fn open(task: &Task, args: &Args) -> Result<u64> {
    let (name, flags, by) = (
        read_name(task, args.addr(0))?,
        args.uint(1),
        task.credentials(),
    );
    let asked: Option<Attributes> = if flags & O_CREAT == 0 {
        None
    } else {
        task.read_optional(args.addr(3))?
    };
    let (mode, limit) = (
        crate::fs::open::masked(task, args.uint(2) & 0o777),
        task.process.limits.soft(RLIMIT_MSGQUEUE),
    );
    task.files().check_room(task)?;
    let mut queues = task.kernel.ipc.queues.lock();
    let queue = if let Some(queue) = queues.get(&name) {
        ensure!(
            flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL,
            EEXIST,
            "the name is taken"
        );
        let wanted = *[R_OK, W_OK, R_OK | W_OK]
            .get((flags & O_ACCMODE) as usize)
            .ok_or(error!(EINVAL, "a bad access mode"))?;
        ensure!(
            by.is_granted(queue.owner, queue.mode, wanted) || by.has(CAP_DAC_OVERRIDE),
            EACCES,
            "the queue's mode forbids it"
        );
        queue.clone()
    } else {
        ensure!(flags & O_CREAT != 0, ENOENT, "no such queue");
        let is_privileged = by.has(CAP_SYS_RESOURCE);
        ensure!(
            queues.len() < MAX_POSIX_QUEUES || is_privileged,
            ENOSPC,
            "too many queues"
        );
        let (shape, most) = (
            asked.map_or(DEFAULT_SHAPE, |it| [it[1], it[2]]),
            if is_privileged {
                PRIVILEGED_SHAPE
            } else {
                DEFAULT_SHAPE
            },
        );
        ensure!(
            shape
                .iter()
                .zip(most)
                .all(|(asked, most)| (1..=most).contains(asked)),
            EINVAL,
            "too many messages, or too long ones"
        );
        let used: u64 = queues
            .values()
            .filter(|it| it.owner[0] == by.user)
            .map(|it| cost(it.shape))
            .sum();
        ensure!(
            used + cost(shape) <= limit,
            EMFILE,
            "RLIMIT_MSGQUEUE is reached"
        );
        lasting(0, || {
            Ok(queues
                .entry(name)
                .or_insert(PosixQueue::new([by.user, by.group], mode, shape))
                .clone())
        })?
    };
    drop(queues);
    let (end, mode) = (
        QueueEnd {
            queue: queue.clone(),
            opener: task.pid(),
        },
        S_IFREG | queue.mode,
    );
    let file = anonymous(
        task.kernel.vfs,
        Arc::new(end),
        mode,
        "mqueue",
        flags & (O_ACCMODE | O_NONBLOCK),
    );
    task.files().install(task, file, true).map(descriptor)
}

pub fn unlink(task: &Task, name: UserAddr) -> Result<()> {
    let (name, by) = (read_name(task, name)?, task.credentials());
    let mut queues = task.kernel.ipc.queues.lock();
    let owner = queues
        .get(&name)
        .ok_or(error!(ENOENT, "no such queue"))?
        .owner[0];
    ensure!(
        owner == by.user || by.has(CAP_FOWNER),
        EPERM,
        "the queue is another user's"
    );
    let queue = queues.remove(&name);
    drop(queues);
    drop(queue);
    Ok(())
}

/// The queue of a send or a receipt, and how long that may wait.
fn for_transfer(
    task: &Task,
    args: &Args,
    is_allowed: fn(&OpenFile) -> bool,
) -> Result<(Arc<PosixQueue>, WaitLimit)> {
    let time = task
        .read_optional(args.addr(4))?
        .map(Timespec::duration)
        .transpose()?;
    let file = task.files().get(args.int(0))?;
    let end = file
        .channel_as::<QueueEnd>()
        .filter(|_| is_allowed(&file))
        .ok_or(NOT_A_QUEUE)?;
    let limit = WaitLimit::Until(time.map(|time| Deadline {
        clock: WallClock::Realtime,
        time,
    }));
    Ok((
        end.queue.clone(),
        if file.flags() & O_NONBLOCK == 0 {
            limit
        } else {
            WaitLimit::Never
        },
    ))
}

pub fn send(task: &Task, args: &Args) -> Result<()> {
    ensure!(
        args.uint(3) <= MAX_PRIORITY,
        EINVAL,
        "the priority is over 32767"
    );
    let (queue, limit) = for_transfer(task, args, OpenFile::is_writable)?;
    ensure!(
        args.size(2) <= queue.shape[1],
        EMSGSIZE,
        "the message is too long"
    );
    let mut text = zeroed(args.size(2))?;
    task.memory().read(args.addr(1), &mut text)?;
    queue.send(task, &text, args.uint(3), limit)
}

pub fn receive(task: &Task, args: &Args) -> Result<usize> {
    let (queue, limit) = for_transfer(task, args, OpenFile::is_readable)?;
    ensure!(
        args.size(2) >= queue.shape[1],
        EMSGSIZE,
        "the buffer is smaller than a message may be"
    );
    let (priority, text) = queue.receive(task, limit)?;
    task.write_optional(args.addr(3), &priority)?;
    task.memory()
        .write(args.addr(1), &text)
        .map(|()| text.len())
}

pub fn attributes(task: &Task, fd: i32, new: UserAddr, old: UserAddr) -> Result<()> {
    let flags = task
        .read_optional::<Attributes>(new)?
        .map(|it| saturated(it[0] as u64));
    check_flags(flags.unwrap_or(0), O_NONBLOCK)?;
    let file = task.files().get(fd)?;
    let queue = &file.channel_as::<QueueEnd>().ok_or(NOT_A_QUEUE)?.queue;
    let before: Attributes = [
        (file.flags() & O_NONBLOCK) as usize,
        queue.shape[0],
        queue.shape[1],
        queue.count(),
        0,
        0,
        0,
        0,
    ];
    flags.map_or(Ok(()), |flags| file.set_flags(flags))?;
    task.write_optional(old, &before)
}

pub fn notify(task: &Task, fd: i32, from: UserAddr) -> Result<()> {
    let subscription = task
        .read_optional(from)?
        .map(|asked| subscription(task, &asked))
        .transpose()?;
    let file = task.files().get(fd)?;
    let queue = &file.channel_as::<QueueEnd>().ok_or(NOT_A_QUEUE)?.queue;
    match subscription {
        Some(new) => queue.subscribe(task.kernel, new),
        None => {
            queue.unsubscribe(task.pid());
            Ok(())
        }
    }
}

fn subscription(task: &Task, asked: &Notification) -> Result<Subscription> {
    let (value, process) = (asked.value, Arc::downgrade(&task.process));
    let deliver: Delivery = match (asked.kind, asked.signal) {
        (SIGEV_NONE, _) | (SIGEV_SIGNAL, 0) => Box::new(|_| {}),
        (SIGEV_SIGNAL, number) => {
            let signal = Signal::new(number)?;
            Box::new(move |sender| {
                if let Some((sender, process)) = sender.zip(process.upgrade()) {
                    signal::notify(
                        &process,
                        Event::sent(signal, SI_MESGQ, signal::sending::sender(sender))
                            .with_value(value),
                    );
                }
            })
        }
        // The C library has a thread that waits on a netlink socket for these bytes to come back.
        (SIGEV_THREAD, fd) => {
            let mut cookie: [u8; 32] = task.memory().read_value(address_in(value))?;
            let socket: Arc<dyn Any + Send + Sync> =
                Endpoint::of(&*task.files().get(fd.cast_signed())?)?
                    .socket
                    .clone();
            let socket = socket
                .downcast::<Netlink>()
                .map_err(|_| error!(EINVAL, "not a netlink socket"))?;
            Box::new(move |sender| {
                cookie[31] = if sender.is_some() { 1 } else { 2 };
                socket.deliver(cookie.into());
            })
        }
        _ => return Err(error!(EINVAL, "an unknown kind of notification")),
    };
    Ok(Subscription {
        pid: task.pid(),
        deliver,
    })
}
