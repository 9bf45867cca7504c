//! `/proc/sysvipc`.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bellows_base::errno::Result;
use bellows_task::Kernel;
use bellows_task::ipc::messages::MessageQueue;
use bellows_task::ipc::segments::{Segment, count_attachments};
use bellows_task::ipc::table::{IpcObject, IpcPermissions};

use super::{Entries, Shape};
use crate::proc::text::Text;

pub(super) const SYSVIPC: Entries = &[
    ("msg", Shape::File(messages)),
    ("sem", Shape::File(semaphores)),
    ("shm", Shape::File(segments)),
];

/// The columns that start a row, and those of its owners.
fn common<T>(object: &IpcObject<T>) -> (String, String) {
    let IpcPermissions {
        key,
        owner: [uid, gid],
        creator: [cuid, cgid],
        mode,
        ..
    } = object.permissions;
    (
        format!("{key:10} {:10} {mode:5o}", object.id),
        format!("{uid:5} {gid:5} {cuid:5} {cgid:5}"),
    )
}

fn messages(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    writeln!(
        text,
        "key msqid perms cbytes qnum lspid lrpid uid gid cuid cgid stime rtime ctime"
    )?;
    for object in kernel.ipc.messages.lock().all.values() {
        let (start, owners) = common(object);
        let MessageQueue {
            messages,
            len,
            times: [sent, received],
            pids: [sender, receiver],
            ..
        } = &object.body;
        writeln!(
            text,
            "{start} {len:10} {:10} {sender:5} {receiver:5} {owners} {sent:10} {received:10} {:10}",
            messages.len(),
            object.changed
        )?;
    }
    Ok(text.0)
}

fn semaphores(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    writeln!(text, "key semid perms nsems uid gid cuid cgid otime ctime")?;
    for object in kernel.ipc.semaphores.lock().all.values() {
        let ((start, owners), set) = (common(object), &object.body);
        writeln!(
            text,
            "{start} {:10} {owners} {:10} {:10}",
            set.semaphores.len(),
            set.operated,
            object.changed
        )?;
    }
    Ok(text.0)
}

fn segments(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let describe = |object: &IpcObject<Segment>| {
        let (start, owners) = common(object);
        let Segment {
            content,
            size,
            attached,
            detached,
            creator_pid,
            last_pid,
            ..
        } = &object.body;
        let before = format!("{start} {size:21} {creator_pid:5} {last_pid:5}");
        (
            before,
            content.clone(),
            format!(
                "{owners} {attached:10} {detached:10} {:10} 0 0",
                object.changed
            ),
        )
    };
    let rows: Vec<_> = kernel
        .ipc
        .with_segments(|table| table.all.values().map(describe).collect());
    let mut text = Text::default();
    writeln!(
        text,
        "key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap"
    )?;
    for (before, content, after) in rows {
        writeln!(
            text,
            "{before} {:5} {after}",
            count_attachments(kernel, &content)
        )?;
    }
    Ok(text.0)
}
