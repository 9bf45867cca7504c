//! Asking about files.

use bellows_abi::file_call::{Time, Usage};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_fs::attributes::{major_and_minor, saturated};
use bellows_fs::inode::{Kind, MAX_NAME_LEN};
use bellows_fs::walk::Last;
use bellows_fs::{Caller, permission};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_EACCESS, AT_EMPTY_PATH, AT_NO_AUTOMOUNT, AT_STATX_SYNC_TYPE, AT_SYMLINK_NOFOLLOW, R_OK,
    STATX__RESERVED, STATX_BASIC_STATS, W_OK, X_OK,
};
use zerocopy::{Immutable, IntoBytes};

use super::check_flags;
use super::path::{At, Subject, read_path};

/// Flags that say nothing about files that are never remote or mounted on demand.
const IDLE_FLAGS: u32 = AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;
const ST_VALID: u64 = 0x20;

/// `struct statx`. A timestamp's nanoseconds and padding read as one word.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    user: u32,
    group: u32,
    mode: u32,
    inode: u64,
    size: u64,
    blocks: u64,
    attributes_mask: u64,
    accessed: Time,
    born: Time,
    changed: Time,
    modified: Time,
    special_device: [u32; 2],
    device: [u32; 2],
    spare: [u64; 14],
}

/// `struct statfs`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct Statfs {
    usage: Usage,
    id: u64,
    max_name_len: usize,
    fragment_size: u64,
    flags: u64,
    spare: [u64; 4],
}

/// The subject of a call in the `stat` family, which may give a null path for an empty one.
fn for_status(subject: Subject) -> Subject {
    match subject {
        Subject::Path(at, flags) if at.path.is_null() && flags & AT_EMPTY_PATH != 0 => {
            Subject::Any(at.fd)
        }
        Subject::Path(at, flags) => Subject::Path(at, flags & !IDLE_FLAGS),
        other => other,
    }
}

pub fn stat(task: &Task, subject: Subject, into: UserAddr) -> Result<()> {
    let status = for_status(subject).node(task)?.status()?;
    task.memory().write_value(into, &status)
}

pub fn statx(task: &Task, at: At, flags: u32, mask: u32, into: UserAddr) -> Result<()> {
    check_flags(mask, !STATX__RESERVED)?;
    ensure!(
        flags & AT_STATX_SYNC_TYPE != AT_STATX_SYNC_TYPE,
        EINVAL,
        "conflicting flags"
    );
    let status = for_status(Subject::Path(at, flags)).node(task)?.status()?;
    let statx = Statx {
        mask: STATX_BASIC_STATS,
        block_size: saturated(status.block_size),
        links: saturated(status.links),
        user: status.user,
        group: status.group,
        mode: status.mode,
        inode: status.inode,
        size: status.size,
        blocks: status.blocks,
        accessed: status.accessed,
        changed: status.changed,
        modified: status.modified,
        special_device: major_and_minor(status.special_device),
        device: major_and_minor(status.device),
        ..Statx::default()
    };
    task.memory().write_value(into, &statx)
}

pub fn statfs(task: &Task, subject: Subject, into: UserAddr) -> Result<()> {
    let usage = subject.node(task)?.usage()?;
    let statfs = Statfs {
        usage,
        max_name_len: MAX_NAME_LEN,
        fragment_size: usage.block_size,
        flags: ST_VALID,
        ..Statfs::default()
    };
    task.memory().write_value(into, &statfs)
}

pub fn access(task: &Task, at: At, mode: u32, flags: u32) -> Result<()> {
    check_flags(mode, R_OK | W_OK | X_OK)?;
    check_flags(flags, AT_EACCESS | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)?;
    let own = task.thread.credentials();
    let by = if flags & AT_EACCESS == 0 {
        own.as_real()
    } else {
        own
    }
    .for_files(task.pid(), task.tid);
    let path = read_path(task, at.path)?;
    let start = if path.starts_with(b"/") {
        task.files().root()
    } else {
        at.start(task)?
    };
    let last = if flags & AT_SYMLINK_NOFOLLOW == 0 {
        Last::Follow
    } else {
        Last::NoFollow
    };
    let node = match path.is_empty() && flags & AT_EMPTY_PATH != 0 {
        true => start,
        false => task
            .files()
            .walker(&by)
            .walk(start, &path, last)?
            .existing()?,
    };
    permission::check(&by, &*node, mode)
}

pub fn readlink(task: &Task, at: At, into: UserAddr, room: i32) -> Result<u64> {
    ensure!(room > 0, EINVAL, "no room for the target");
    let path = read_path(task, at.path)?;
    let node = if path.is_empty() {
        let node = at.start(task)?;
        ensure!(node.kind() == Kind::Symlink, ENOENT, "the path is empty");
        node
    } else {
        at.follow(task, &path, Last::NoFollow)?.existing()?
    };
    let mut text = task.files().link_text(node.link(&task.credentials())?)?;
    text.truncate(room.unsigned_abs() as usize);
    task.memory().write(into, &text)?;
    Ok(text.len() as u64)
}
