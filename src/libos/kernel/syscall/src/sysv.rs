//! System V shared memory.
//!
//! A segment is an unnamed file, and an attachment is a shared mapping of it. So `fork`, `munmap`
//! and exit need know nothing of segments, and attachments are counted by looking for them.
//!
//! The table's lock is never held with an address space's.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs as fs;
use bellows_mm::{AddressSpace, Backing, Content, Map};
use bellows_rt::clock;
use bellows_task::sysv::{MAX_SEGMENT_LEN, MAX_SEGMENTS, Segment, Status};
use bellows_task::{Kernel, Task, process};
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::EEXIST;
use zerocopy::FromZeros;

const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const SHM_HUGETLB: u32 = 0o4000;
const SHM_RDONLY: u32 = 0o10_000;
const SHM_RND: u32 = 0o20_000;
const SHM_REMAP: u32 = 0o40_000;
const SHM_EXEC: u32 = 0o100_000;
const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const PERMISSIONS: u32 = 0o777;
/// In the mode of a segment that goes with its last attachment.
const SHM_DEST: u32 = 0o1000;

fn now() -> u64 {
    clock::realtime().as_secs()
}

pub fn get(task: &Task, key: i32, size: usize, flags: u32) -> Result<i32> {
    let changed = now();
    task.kernel.segments.with_table(|table| {
        if key != IPC_PRIVATE {
            let mut segments = table.segments.iter();
            if let Some((&id, segment)) = segments.find(|(_, segment)| segment.status.key == key) {
                let exclusive = IPC_CREAT | IPC_EXCL;
                ensure!(flags & exclusive != exclusive, EEXIST, "the key is taken");
                ensure!(
                    size <= segment.status.size,
                    EINVAL,
                    "the segment is smaller"
                );
                return Ok(id);
            }
            ensure!(flags & IPC_CREAT != 0, ENOENT, "no segment has the key");
        }
        ensure!((1..=MAX_SEGMENT_LEN).contains(&size), EINVAL, "a bad size");
        ensure!(
            flags & SHM_HUGETLB == 0,
            ENOMEM,
            "the EPC has no huge pages"
        );
        ensure!(
            table.segments.len() < MAX_SEGMENTS,
            ENOSPC,
            "too many segments"
        );
        let content = fs::segment_file(task.kernel.vfs, size.next_multiple_of(PAGE_SIZE) as u64)?;
        let segment = Segment {
            content: Arc::downgrade(&content),
            keeper: Some(content),
            status: Status {
                key,
                mode: flags & PERMISSIONS,
                size,
                changed,
                creator_pid: task.pid(),
                ..Status::new_zeroed()
            },
        };
        let id = table.free_id();
        table.segments.insert(id, segment);
        Ok(id)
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
    let (content, status) = task.kernel.segments.find(id)?;
    let map = Map {
        len: status.size.next_multiple_of(PAGE_SIZE),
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
    _ = task.kernel.segments.with_segment(id, |segment| {
        (segment.status.attached, segment.status.last_pid) = (now, task.pid());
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
    let attached = task.kernel.segments.with_table(|table| {
        parts.iter().find_map(|(_, content)| {
            let weak = Arc::downgrade(content);
            let mut segments = table.segments.values_mut();
            let segment = segments.find(|segment| segment.content.ptr_eq(&weak))?;
            (segment.status.detached, segment.status.last_pid) = (now, task.pid());
            Some(content)
        })
    });
    let attached = attached.ok_or(error!(EINVAL, "no segment is attached there"))?;
    parts
        .iter()
        .filter(|(_, content)| Arc::ptr_eq(content, attached))
        .try_for_each(|(range, _)| task.memory().unmap(*range))
}

pub fn control(task: &Task, id: i32, command: u32, buffer: UserAddr) -> Result<()> {
    match command {
        IPC_STAT => {
            let (content, mut status) = task.kernel.segments.find(id)?;
            status.attachments = count_attachments(task.kernel, &content);
            task.memory().write_value(buffer, &status)
        }
        IPC_SET => {
            let (new, now): (Status, _) = (task.memory().read_value(buffer)?, now());
            task.kernel
                .segments
                .with_segment(id, |Segment { status, .. }| {
                    status.owner = new.owner;
                    status.mode = status.mode & !PERMISSIONS | new.mode & PERMISSIONS;
                    status.changed = now;
                })
        }
        IPC_RMID => task
            .kernel
            .segments
            .with_segment(id, |segment| {
                segment.status.key = IPC_PRIVATE;
                segment.status.mode |= SHM_DEST;
                segment.keeper.take()
            })
            .map(drop),
        _ => Err(error!(EINVAL, "an unsupported command")),
    }
}

fn count_attachments(kernel: &Kernel, content: &Arc<dyn Content>) -> usize {
    let processes = process::pids(kernel)
        .into_iter()
        .filter_map(|pid| process::describe(kernel, pid));
    let mut spaces: Vec<Arc<AddressSpace>> =
        processes.filter_map(|process| process.memory).collect();
    // A child of `vfork` has its parent's.
    spaces.sort_unstable_by_key(Arc::as_ptr);
    spaces.dedup_by_key(|space| Arc::as_ptr(space));
    let mappings = spaces.iter().flat_map(|space| space.mappings());
    mappings
        .filter_map(|mapping| mapping.file)
        .filter(|(mapped, _)| Arc::ptr_eq(mapped, content))
        .count()
}
