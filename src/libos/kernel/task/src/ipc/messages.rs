//! System V message queues.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::errno::{INTERRUPTED, Result};
use bellows_base::error;
use bellows_base::wait::{WaitQueue, WaiterExt};
use bellows_fs::channel::WOULD_BLOCK;
use linux_raw_sys::general::{R_OK, W_OK};

use crate::Task;
use crate::ipc::table::{REMOVED, lasting};
/// `MSGMNI`, `MSGMAX` and `MSGMNB`.
pub const MAX_QUEUES: usize = 32_000;
pub const MAX_MESSAGE_LEN: usize = 8192;
pub const DEFAULT_QUEUE_LEN: usize = 16_384;
const IPC_NOWAIT: u32 = 0o4000;
const MSG_NOERROR: u32 = 0o10_000;
const MSG_EXCEPT: u32 = 0o20_000;

#[derive(Default)]
pub struct MessageQueue {
    /// Each with its type.
    pub messages: VecDeque<(i64, Vec<u8>)>,
    pub len: usize,
    pub capacity: usize,
    /// The times of the last send and the last receipt, and their processes.
    pub times: [u64; 2],
    pub pids: [u32; 2],
    pub changes: Arc<WaitQueue>,
}

/// Repeats `attempt` on a queue until it gives something, and then tells the others who wait.
fn until<T>(
    task: &Task,
    id: i32,
    wanted: u32,
    attempt: impl Fn(&mut MessageQueue) -> Option<Result<T>>,
) -> Result<T> {
    let (table, by) = (&task.kernel.ipc.messages, task.effective_credentials());
    let changes = table.lock().checked(id, &by, wanted)?.body.changes.clone();
    let look = || {
        table
            .lock()
            .find(id)
            .map_or(Some(Err(REMOVED)), |it| attempt(&mut it.body))
    };
    let result = task
        .wait_for(&[&changes], None, look)
        .unwrap_or(Err(INTERRUPTED));
    result.inspect(|_| changes.notify_all())
}

pub fn send(task: &Task, id: i32, kind: i64, text: &[u8], flags: u32) -> Result<()> {
    until(task, id, W_OK, |queue| {
        if queue.len + text.len() > queue.capacity || queue.messages.len() >= queue.capacity {
            return (flags & IPC_NOWAIT != 0).then_some(Err(WOULD_BLOCK));
        }
        Some(lasting(text.len(), || {
            queue.messages.push_back((kind, text.into()));
            queue.len += text.len();
            (queue.times[0], queue.pids[0]) = (super::now(), task.pid());
            Ok(())
        }))
    })
}

/// Takes a message of type `wanted`, of any if that is 0, or of the lowest up to its negation.
pub fn receive(
    task: &Task,
    id: i32,
    wanted: i64,
    room: usize,
    flags: u32,
) -> Result<(i64, Vec<u8>)> {
    until(task, id, R_OK, |queue| {
        let mut kinds = queue.messages.iter().map(|(kind, _)| *kind).enumerate();
        let found = match wanted {
            0 => kinds.next(),
            1.. => kinds.find(|(_, kind)| (*kind == wanted) != (flags & MSG_EXCEPT != 0)),
            _ => kinds
                .filter(|(_, kind)| *kind <= wanted.saturating_neg())
                .min_by_key(|(_, kind)| *kind),
        };
        let Some((index, _)) = found else {
            return (flags & IPC_NOWAIT != 0).then_some(Err(error!(ENOMSG, "no such message")));
        };
        if queue.messages[index].1.len() > room && flags & MSG_NOERROR == 0 {
            return Some(Err(error!(E2BIG, "no room for the message")));
        }
        let (kind, mut text) = queue.messages.remove(index)?;
        queue.len -= text.len();
        (queue.times[1], queue.pids[1]) = (super::now(), task.pid());
        text.truncate(room);
        Some(Ok((kind, text)))
    })
}
