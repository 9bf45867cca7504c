//! Opening and creating files.

use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_abi::file_call::NewKind;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_fs::channel::bits_if;
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{
    Directory, IS_A_DIRECTORY, Kind, NAME_TAKEN, NOT_A_DIRECTORY, New, Object, PERMISSIONS,
};
use bellows_fs::open_file::OpenFile;
use bellows_fs::opening::Age;
use bellows_fs::walk::Last;
use bellows_fs::{Caller, permission, pipe};
use bellows_task::Task;
use linux_raw_sys::errno::EEXIST;
use linux_raw_sys::general::{
    __O_SYNC, __O_TMPFILE, FASYNC, IN_CREATE, O_ACCMODE, O_APPEND, O_CLOEXEC, O_CREAT, O_DIRECT,
    O_DIRECTORY, O_DSYNC, O_EXCL, O_LARGEFILE, O_NOATIME, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, O_PATH,
    O_RDONLY, O_SYNC, O_TMPFILE, O_TRUNC, RESOLVE_BENEATH, RESOLVE_CACHED, RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
};

use super::path::{At, read_path};
use super::{check_flags, descriptor};
use crate::args::read_extensible;

/// The flags that `O_PATH` does not cancel.
const PATH_FLAGS: u32 = O_PATH | O_DIRECTORY | O_NOFOLLOW;
const KNOWN_FLAGS: u32 = PATH_FLAGS
    | O_CREAT
    | O_EXCL
    | O_NOCTTY
    | O_TRUNC
    | O_CLOEXEC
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
        .context
        .umask
        .swap(mask & 0o777, Ordering::Relaxed)
        .into()
}

/// The permissions of a new file for which `mode` was asked.
pub fn masked(task: &Task, mode: u32) -> u32 {
    mode & PERMISSIONS & !task.files().context.umask.load(Ordering::Relaxed)
}

pub fn open(task: &Task, at: At, flags: u32, mode: u32) -> Result<u64> {
    open_within(task, at, flags & KNOWN_FLAGS, mode, 0)
}

pub fn openat2(task: &Task, at: At, how: UserAddr, len: usize) -> Result<u64> {
    const KNOWN: u32 = RESOLVE_NO_XDEV
        | RESOLVE_NO_MAGICLINKS
        | RESOLVE_NO_SYMLINKS
        | RESOLVE_BENEATH
        | RESOLVE_IN_ROOT
        | RESOLVE_CACHED;
    const SCOPES: u32 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
    let how: [u64; 3] = read_extensible(task, how, len, size_of::<[u64; 3]>())?;
    let [flags, mode, resolve] = how.map(|word| u32::try_from(word).unwrap_or(u32::MAX));
    check_flags(
        flags,
        if flags & O_PATH == 0 {
            KNOWN_FLAGS
        } else {
            PATH_FLAGS | O_CLOEXEC
        },
    )?;
    check_flags(resolve, KNOWN)?;
    let creates = flags & (O_CREAT | __O_TMPFILE) != 0;
    ensure!(
        mode & !bits_if(creates, PERMISSIONS) == 0 && resolve & SCOPES != SCOPES,
        EINVAL,
        "a bad mode, or two scopes"
    );
    ensure!(
        resolve & RESOLVE_CACHED == 0,
        EAGAIN,
        "any lookup may have to read"
    );
    open_within(task, at, flags, mode, resolve)
}

fn open_within(task: &Task, at: At, flags: u32, mode: u32, resolve: u32) -> Result<u64> {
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
        match open_path(task, at, &path, [flags, masked(task, mode), resolve]) {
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

fn open_path(
    task: &Task,
    at: At,
    path: &[u8],
    [flags, mode, resolve]: [u32; 3],
) -> Result<Arc<OpenFile>> {
    let has = |bits| flags & bits == bits;
    let last = match (has(O_CREAT | O_EXCL), has(O_NOFOLLOW)) {
        (true, _) => Last::Name,
        (false, true) => Last::NoFollow,
        (false, false) => Last::Follow,
    };
    let found = at.resolve(task, path, last, resolve)?;
    let create = |directory: Arc<dyn Directory>, name, kind| {
        let by = task.credentials();
        let mode = permission::check_create(&by, &*directory, mode)?;
        directory.create(name, New::of(kind, mode).by((&by).into()))
    };
    if has(O_CREAT) {
        if found.trailing_slash {
            return Err(IS_A_DIRECTORY);
        }
        if found.node.is_none() {
            let node = create(found.directory.clone(), &found.name, NewKind::File)?;
            task.kernel
                .vfs
                .watches
                .notify_entry(&found.directory, &found.name, IN_CREATE, 0);
            return OpenFile::open(task, node, flags, Age::New);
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
        return OpenFile::open(
            task,
            create(node.as_directory()?, b"", kind)?,
            flags,
            Age::New,
        );
    }
    if has(O_DIRECTORY) && node.kind() != Kind::Directory {
        return Err(NOT_A_DIRECTORY);
    }
    if has(O_PATH) {
        return Ok(OpenFile::new(node, Object::Path, flags));
    }
    OpenFile::open(task, node, flags, Age::Existing)
}
