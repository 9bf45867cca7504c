//! System V shared memory.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_fs as fs;
use bellows_fs::channel::bits_if;
use bellows_mm::{Backing, Content, Map};
use bellows_task::Task;
use bellows_task::ipc::now;
use bellows_task::ipc::segments::{MAX_SEGMENT_LEN, MAX_SEGMENTS, Segment, count_attachments};
use bellows_task::ipc::table::{IPC_PRIVATE, IpcObject, IpcPermissions, NO_SUCH_OBJECT};
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::EEXIST;
use linux_raw_sys::general::{CAP_IPC_LOCK, R_OK, W_OK, X_OK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, UNKNOWN_COMMAND, for_status};

const SHM_HUGETLB: u32 = 0o4000;
const SHM_RDONLY: u32 = 0o10_000;
const SHM_RND: u32 = 0o20_000;
const SHM_REMAP: u32 = 0o40_000;
const SHM_EXEC: u32 = 0o100_000;
const SHM_LOCK: u32 = 11;
const SHM_UNLOCK: u32 = 12;
const SHM_STAT: u32 = 13;
const SHM_INFO: u32 = 14;
const SHM_STAT_ANY: u32 = 15;
/// In the mode of a segment that goes with its last attachment, and of one that is locked.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

/// `struct shmid64_ds`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Status {
    permissions: IpcPermissions,
    size: usize,
    times: [u64; 3],
    pids: [u32; 2],
    attachments: usize,
    unused: [u64; 2],
}

pub fn get(task: &Task, key: i32, size: usize, flags: u32) -> Result<i32> {
    let make = || {
        ensure!((1..=MAX_SEGMENT_LEN).contains(&size), EINVAL, "a bad size");
        if flags & SHM_HUGETLB != 0 {
            return Err(unsupported!(ENOMEM, "flag SHM_HUGETLB"));
        }
        let content = fs::segment_file(task.kernel.vfs, size.next_multiple_of(PAGE_SIZE) as u64)?;
        Ok(Segment {
            content: Arc::downgrade(&content),
            keeper: Some(content),
            size,
            attached: 0,
            detached: 0,
            creator_pid: task.pid(),
            last_pid: 0,
        })
    };
    let by = task.effective_credentials();
    task.kernel.ipc.with_segments(|table| {
        table.get_or_make(&by, (key, flags), MAX_SEGMENTS, |it| size <= it.size, make)
    })
}

pub fn attach(task: &Task, id: i32, address: usize, flags: u32) -> Result<u64> {
    let has = |flag| flags & flag != 0;
    let start = page_floor(address);
    ensure!(
        start == address || has(SHM_RND),
        EINVAL,
        "the address is not page-aligned"
    );
    let placement = match (start, has(SHM_REMAP)) {
        (0, true) => return Err(error!(EINVAL, "SHM_REMAP needs an address")),
        (0, false) => Placement::Anywhere,
        (_, true) => Placement::Replace(start),
        (_, false) => Placement::Exactly(start),
    };
    let mut perms = Perms::READ;
    perms.set(Perms::WRITE, !has(SHM_RDONLY));
    perms.set(Perms::EXEC, has(SHM_EXEC));
    let wanted = R_OK | bits_if(!has(SHM_RDONLY), W_OK) | bits_if(has(SHM_EXEC), X_OK);
    let by = task.effective_credentials();
    let (content, size) = task.kernel.ipc.with_segments(|table| {
        let segment = &table.checked(id, &by, wanted)?.body;
        Ok::<_, Error>((
            segment.content.upgrade().ok_or(NO_SUCH_OBJECT)?,
            segment.size,
        ))
    })?;
    crate::mm::limits::check_growth(task, size, false, PageRange::default())?;
    let map = Map {
        len: size.next_multiple_of(PAGE_SIZE),
        placement,
        perms,
        kind: Kind::Dense,
        backing: Backing::SharedFile {
            content,
            offset: 0,
            may_write: !has(SHM_RDONLY),
        },
    };
    let range = task.memory().map(map).map_err(|error| match error.errno {
        EEXIST => error!(EINVAL, "the addresses are in use"),
        _ => error,
    })?;
    let now = now();
    // Another thread may have detached and removed it already.
    _ = task.kernel.ipc.with_segments(|table| {
        table
            .find(id)
            .map(|it| (it.body.attached, it.body.last_pid) = (now, task.pid()))
    });
    Ok(range.start() as u64)
}

/// Unmaps what is left of the attachment that was made at `address`.
pub fn detach(task: &Task, address: usize) -> Result<()> {
    let parts: Vec<(PageRange, Arc<dyn Content>)> = (task.memory().mappings().into_iter())
        .filter_map(|mapping| {
            let (content, offset) = mapping.file?;
            let distance = mapping.range.start().checked_sub(address)?;
            (distance as u64 == offset).then_some((mapping.range, content))
        })
        .collect();
    let now = now();
    let attached = task.kernel.ipc.with_segments(|table| {
        parts.iter().find_map(|(_, content)| {
            let weak = Arc::downgrade(content);
            let mut segments = table.all.values_mut().map(|it| &mut it.body);
            let segment = segments.find(|segment| segment.content.ptr_eq(&weak))?;
            (segment.detached, segment.last_pid) = (now, task.pid());
            Some(content)
        })
    });
    let attached = attached.ok_or(error!(EINVAL, "no segment is attached there"))?;
    parts
        .iter()
        .filter(|(_, content)| Arc::ptr_eq(content, attached))
        .try_for_each(|(range, _)| task.memory().unmap(*range))
}

pub fn control(task: &Task, id: i32, command: u32, buffer: UserAddr) -> Result<i32> {
    let (ipc, by, memory) = (
        &task.kernel.ipc,
        task.effective_credentials(),
        task.memory(),
    );
    match command {
        IPC_STAT | SHM_STAT | SHM_STAT_ANY => {
            let (mut status, content, result) = ipc.with_segments(|table| {
                let (
                    IpcObject {
                        permissions,
                        changed,
                        body,
                        ..
                    },
                    result,
                ) = for_status(table, &by, id, command, [SHM_STAT, SHM_STAT_ANY])?;
                let status = Status {
                    permissions: *permissions,
                    size: body.size,
                    times: [body.attached, body.detached, *changed],
                    pids: [body.creator_pid, body.last_pid],
                    attachments: 0,
                    unused: [0; 2],
                };
                Ok::<_, Error>((status, body.content.clone(), result))
            })?;
            status.attachments = count_attachments(task.kernel, &content);
            return memory.write_value(buffer, &status).map(|()| result);
        }
        IPC_INFO | SHM_INFO => {
            let pages = |it: &IpcObject<Segment>| it.body.size.div_ceil(PAGE_SIZE);
            let (count, pages, highest) = ipc.with_segments(|it| {
                (
                    it.all.len(),
                    it.all.values().map(pages).sum(),
                    it.highest_index(),
                )
            });
            match command {
                IPC_INFO => memory.write_value(
                    buffer,
                    &[
                        MAX_SEGMENT_LEN,
                        1,
                        MAX_SEGMENTS,
                        MAX_SEGMENTS,
                        MAX_SEGMENT_LEN / PAGE_SIZE,
                        0,
                        0,
                        0,
                        0,
                    ],
                )?,
                _ => memory.write_value(buffer, &[count, pages, 0, 0, 0, 0])?,
            }
            return Ok(highest);
        }
        IPC_SET => {
            let new: Status = memory.read_value(buffer)?;
            ipc.with_segments(|table| table.owned(id, &by)?.set(&new.permissions))?;
        }
        IPC_RMID => drop(ipc.with_segments(|table| {
            let segment = table.owned(id, &by)?;
            segment.permissions.key = IPC_PRIVATE;
            segment.permissions.mode |= SHM_DEST;
            Ok::<_, Error>(segment.body.keeper.take())
        })?),
        // No page is ever swapped in the clear.
        SHM_LOCK | SHM_UNLOCK => ipc.with_segments(|table| {
            let permissions = &mut table.find(id)?.permissions;
            permissions.check_owner(&by, CAP_IPC_LOCK)?;
            permissions.mode =
                permissions.mode & !SHM_LOCKED | bits_if(command == SHM_LOCK, SHM_LOCKED);
            Ok::<_, Error>(())
        })?,
        _ => return Err(UNKNOWN_COMMAND),
    }
    Ok(0)
}
