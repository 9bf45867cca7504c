//! Opening and creating files.

use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_abi::file_call::{Access, NewKind};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{
    IS_A_DIRECTORY, Kind, NAME_TAKEN, NOT_A_DIRECTORY, New, Node, Object, PERMISSIONS,
};
use bellows_fs::open_file::OpenFile;
use bellows_fs::walk::Last;
use bellows_fs::{Caller, open_file, pipe};
use bellows_task::Task;
use linux_raw_sys::errno::EEXIST;
use linux_raw_sys::general::{
    __O_SYNC, __O_TMPFILE, FASYNC, O_ACCMODE, O_APPEND, O_CLOEXEC, O_CREAT, O_DIRECT, O_DIRECTORY,
    O_DSYNC, O_EXCL, O_LARGEFILE, O_NOATIME, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY, O_SYNC,
    O_TMPFILE, O_TRUNC, O_WRONLY,
};

use super::descriptor;
use super::path::{At, read_path};

/// The flags that `O_PATH` does not cancel.
const PATH_FLAGS: u32 = O_PATH | O_DIRECTORY | O_NOFOLLOW;
/// The flags that an open file remembers.
const STATUS_FLAGS: u32 = PATH_FLAGS
    | O_ACCMODE
    | O_APPEND
    | O_NONBLOCK
    | O_SYNC
    | FASYNC
    | O_DIRECT
    | O_LARGEFILE
    | O_NOATIME
    | O_TMPFILE;
/// How often to look again when another process takes the name between lookup and creation.
const CREATE_RETRIES: u32 = 8;

pub fn umask(task: &Task, mask: u32) -> u64 {
    task.files()
        .umask
        .swap(mask & 0o777, Ordering::Relaxed)
        .into()
}

/// The permissions of a new file for which `mode` was asked.
pub fn masked(task: &Task, mode: u32) -> u32 {
    mode & PERMISSIONS & !task.files().umask.load(Ordering::Relaxed)
}

pub fn open(task: &Task, at: At, flags: u32, mode: u32) -> Result<u64> {
    let on_exec = OnExec::from_bit(flags, O_CLOEXEC);
    let flags = match (flags & O_PATH, flags & __O_SYNC) {
        (0, 0) => flags | O_LARGEFILE,
        (0, _) => flags | O_LARGEFILE | O_DSYNC,
        _ => flags & PATH_FLAGS,
    };
    let has = |bits| flags & bits == bits;
    ensure!(
        !has(O_CREAT | O_DIRECTORY),
        EINVAL,
        "open cannot create a directory"
    );
    if has(__O_TMPFILE) {
        ensure!(
            has(O_TMPFILE) && flags & O_ACCMODE != O_RDONLY,
            EINVAL,
            "bad flags with O_TMPFILE"
        );
    }
    let path = read_path(task, at.path)?;
    let (descriptors, limit) = (&task.files().descriptors, task.open_file_limit());
    descriptors.check_room(limit)?;

    let mut retries = 0;
    let file = loop {
        match open_path(task, at, &path, flags, masked(task, mode)) {
            Err(error) if error.errno == EEXIST && !has(O_EXCL) && retries < CREATE_RETRIES => {
                retries += 1
            }
            result => break result?,
        }
    };
    // A pipe that is reopened has no name, and does not wait.
    if let Some(end) = file.channel_as::<pipe::End>()
        && file.node.label().is_none()
    {
        end.await_partner(task, flags)?;
    }
    descriptors.add(file, on_exec, 0, limit).map(descriptor)
}

fn open_path(task: &Task, at: At, path: &[u8], flags: u32, mode: u32) -> Result<Arc<OpenFile>> {
    let has = |bits| flags & bits == bits;
    let last = match (has(O_CREAT | O_EXCL), has(O_NOFOLLOW)) {
        (true, _) => Last::Name,
        (false, true) => Last::NoFollow,
        (false, false) => Last::Follow,
    };
    let found = at.follow(task, path, last)?;
    let new = |kind| New::of(kind, mode).by(task.credentials().into());
    if has(O_CREAT) {
        if found.trailing_slash {
            return Err(IS_A_DIRECTORY);
        }
        if found.node.is_none() {
            let node = found.directory.create(&found.name, new(NewKind::File))?;
            return open_node(node, flags & !O_TRUNC);
        }
        if has(O_EXCL) {
            return Err(NAME_TAKEN);
        }
    }
    let node = found.existing()?;
    if has(O_TMPFILE) {
        let kind = if has(O_EXCL) {
            NewKind::Unnameable
        } else {
            NewKind::Unnamed
        };
        return open_node(node.as_directory()?.create(b"", new(kind))?, flags);
    }
    if has(O_DIRECTORY) && node.kind() != Kind::Directory {
        return Err(NOT_A_DIRECTORY);
    }
    open_node(node, flags)
}

fn open_node(node: Node, flags: u32) -> Result<Arc<OpenFile>> {
    if flags & O_PATH != 0 {
        return Ok(OpenFile::new(node, Object::Path, flags));
    }
    let truncates = flags & O_TRUNC != 0;
    let access = match flags & O_ACCMODE {
        O_RDONLY if !truncates => Access::Read,
        O_WRONLY => Access::Write,
        _ => Access::Both,
    };
    ensure!(
        node.kind() != Kind::Symlink,
        ELOOP,
        "a link, and O_NOFOLLOW is set"
    );
    if node.kind() == Kind::Directory && (access != Access::Read || flags & O_CREAT != 0) {
        return Err(IS_A_DIRECTORY);
    }
    let object = node.clone().open(access)?;
    if truncates && node.kind() == Kind::Regular {
        open_file::resize(&object, 0)?;
    }
    Ok(OpenFile::new(node, object, flags & STATUS_FLAGS))
}
