//! System V message queues.

use bellows_base::buffer::zeroed;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, unsupported};
use bellows_task::Task;
use bellows_task::ipc::messages;
use bellows_task::ipc::messages::{DEFAULT_QUEUE_LEN, MAX_MESSAGE_LEN, MAX_QUEUES, MessageQueue};
use bellows_task::ipc::table::IpcPermissions;
use linux_raw_sys::general::CAP_SYS_RESOURCE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, UNKNOWN_COMMAND, for_status, int};
use crate::args::Args;

const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;
const MSG_COPY: u32 = 0o40_000;

/// `struct msqid64_ds`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Status {
    permissions: IpcPermissions,
    times: [u64; 2],
    changed: u64,
    len: usize,
    count: usize,
    capacity: usize,
    pids: [u32; 2],
    unused: [u64; 2],
}

pub fn get(task: &Task, key: i32, flags: u32) -> Result<i32> {
    let make = || {
        Ok(MessageQueue {
            capacity: DEFAULT_QUEUE_LEN,
            ..MessageQueue::default()
        })
    };
    let by = task.effective_credentials();
    task.kernel
        .ipc
        .messages
        .lock()
        .get_or_make(&by, (key, flags), MAX_QUEUES, |_| true, make)
}

pub fn send(task: &Task, args: &Args) -> Result<()> {
    let kind: i64 = task.memory().read_value(args.addr(1))?;
    ensure!(
        args.size(2) <= MAX_MESSAGE_LEN && kind > 0,
        EINVAL,
        "the message is too long, or its type is not positive"
    );
    let mut text = zeroed(args.size(2))?;
    task.memory()
        .read(args.addr(1).offset(size_of::<i64>()), &mut text)?;
    messages::send(task, args.int(0), kind, &text, args.uint(3))
}

pub fn receive(task: &Task, args: &Args) -> Result<usize> {
    ensure!(args.long(2) >= 0, EINVAL, "a negative length");
    if args.uint(4) & MSG_COPY != 0 {
        return Err(unsupported!(ENOSYS, "flag MSG_COPY"));
    }
    let (kind, text) =
        messages::receive(task, args.int(0), args.long(3), args.size(2), args.uint(4))?;
    task.memory()
        .write(args.addr(1), &[kind.as_bytes(), &text].concat())
        .map(|()| text.len())
}

pub fn control(task: &Task, id: i32, command: u32, buffer: UserAddr) -> Result<i32> {
    let (table, by, memory) = (
        &task.kernel.ipc.messages,
        task.effective_credentials(),
        task.memory(),
    );
    let changes = match command {
        IPC_STAT | MSG_STAT | MSG_STAT_ANY => {
            let (status, result) = for_status(
                &mut table.lock(),
                &by,
                id,
                command,
                [MSG_STAT, MSG_STAT_ANY],
            )
            .map(|(it, result)| {
                let MessageQueue {
                    len,
                    capacity,
                    times,
                    pids,
                    ..
                } = it.body;
                (
                    Status {
                        permissions: it.permissions,
                        times,
                        changed: it.changed,
                        len,
                        count: it.body.messages.len(),
                        capacity,
                        pids,
                        unused: [0; 2],
                    },
                    result,
                )
            })?;
            return memory.write_value(buffer, &status).map(|()| result);
        }
        IPC_INFO | MSG_INFO => {
            let table = table.lock();
            let sum =
                |of: fn(&MessageQueue) -> usize| table.all.values().map(|it| of(&it.body)).sum();
            let used = [
                table.all.len(),
                sum(|it| it.messages.len()),
                sum(|it| it.len),
            ];
            let ([queues, count, len], highest) = (
                if command == MSG_INFO {
                    used
                } else {
                    [DEFAULT_QUEUE_LEN; 3]
                },
                table.highest_index(),
            );
            drop(table);
            let info = [
                queues,
                count,
                MAX_MESSAGE_LEN,
                DEFAULT_QUEUE_LEN,
                MAX_QUEUES,
                16,
                len,
                0xffff,
            ];
            return memory.write_value(buffer, &info.map(int)).map(|()| highest);
        }
        IPC_SET => {
            let (new, mut table): (Status, _) = (memory.read_value(buffer)?, table.lock());
            let object = table.owned(id, &by)?;
            ensure!(
                new.capacity <= DEFAULT_QUEUE_LEN || by.has(CAP_SYS_RESOURCE),
                EPERM,
                "it takes CAP_SYS_RESOURCE"
            );
            object.set(&new.permissions)?;
            object.body.capacity = new.capacity;
            object.body.changes.clone()
        }
        IPC_RMID => table.lock().remove(id, &by)?.changes,
        _ => return Err(UNKNOWN_COMMAND),
    };
    changes.notify_all();
    Ok(0)
}
