//! Making, moving and removing names, and the working directory.

use alloc::sync::Weak;
use core::mem;

use bellows_abi::file_call::{NewKind, Removal, RenameMode, is_plain_name};
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::Caller;
use bellows_fs::inode::{
    IS_A_DIRECTORY, Kind, NAME_TAKEN, NOT_A_DIRECTORY, New, OTHER_MOUNT, Special, ancestry, same,
};
use bellows_fs::walk::{Found, Last};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, RENAME_EXCHANGE,
    RENAME_NOREPLACE, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK,
};

use super::path::{At, Subject, read_path};
use super::{check_flags, open};

const IN_USE: Error = error!(EBUSY, "a mount point, `.` or `..`");

pub fn getcwd(task: &Task, into: UserAddr, room: usize) -> Result<u64> {
    let files = task.files();
    let mut path = files
        .vfs
        .mounts()
        .path_of(&files.working_directory().as_directory()?, None)?;
    path.push(0);
    ensure!(path.len() <= room, ERANGE, "no room for the path");
    task.memory().write(into, &path)?;
    Ok(path.len() as u64)
}

pub fn chdir(task: &Task, subject: Subject) -> Result<()> {
    let directory = subject.node(task)?.as_directory()?;
    let old = mem::replace(&mut *task.files().working_directory.lock(), directory);
    drop(old);
    Ok(())
}

/// Walks to a name that is free for a file of this kind.
fn free_name(task: &Task, at: At, kind: NewKind) -> Result<Found> {
    let found = at.walk(task, Last::Name)?;
    if found.node.is_some() {
        return Err(NAME_TAKEN);
    }
    ensure!(
        !found.trailing_slash || kind == NewKind::Directory,
        ENOENT,
        "no such directory"
    );
    Ok(found)
}

fn create(task: &Task, at: At, new: New<'_>) -> Result<()> {
    let found = free_name(task, at, new.kind)?;
    let new = new.by(task.credentials().into());
    found.directory.create(&found.name, new).map(drop)
}

pub fn mkdir(task: &Task, at: At, mode: u32) -> Result<()> {
    create(
        task,
        at,
        New::of(NewKind::Directory, open::masked(task, mode & 0o1777)),
    )
}

pub fn mknod(task: &Task, at: At, mode: u32) -> Result<()> {
    let permissions = open::masked(task, mode);
    let special = match mode & S_IFMT {
        0 | S_IFREG => return create(task, at, New::of(NewKind::File, permissions)),
        S_IFIFO => Special::Fifo,
        S_IFSOCK => Special::Socket(Weak::<()>::new()),
        S_IFCHR | S_IFBLK | S_IFDIR => return Err(error!(EPERM, "not a kind that mknod makes")),
        _ => return Err(error!(EINVAL, "an unknown kind of file")),
    };
    let found = free_name(task, at, NewKind::File)?;
    let owner = task.credentials().into();
    found
        .directory
        .create_special(&found.name, permissions, owner, special)
}

pub fn symlink(task: &Task, target: UserAddr, at: At) -> Result<()> {
    let target = &read_path(task, target)?;
    ensure!(!target.is_empty(), ENOENT, "the target is empty");
    create(
        task,
        at,
        New {
            target,
            ..New::of(NewKind::Symlink, 0o777)
        },
    )
}

pub fn link(task: &Task, from: At, to: At, flags: u32) -> Result<()> {
    check_flags(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
    let no_follow = if flags & AT_SYMLINK_FOLLOW == 0 {
        AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    let file = Subject::Path(from, flags & AT_EMPTY_PATH | no_follow).node(task)?;
    let found = free_name(task, to, NewKind::File)?;
    ensure!(
        file.kind() != Kind::Directory,
        EPERM,
        "a directory has one name"
    );
    found.directory.add_link(&found.name, file)
}

pub fn unlinkat(task: &Task, at: At, flags: u32) -> Result<()> {
    check_flags(flags, AT_REMOVEDIR)?;
    remove(
        task,
        at,
        if flags == 0 {
            Removal::File
        } else {
            Removal::Directory
        },
    )
}

pub fn remove(task: &Task, at: At, removal: Removal) -> Result<()> {
    let found = at.walk(task, Last::Name)?;
    let node = found.existing()?;
    match (removal, &found.name[..]) {
        (Removal::File, _) if node.kind() == Kind::Directory => Err(IS_A_DIRECTORY),
        (_, b".") => Err(error!(EINVAL, "`.` cannot be removed")),
        (_, b"..") => Err(error!(ENOTEMPTY, "`..` is not empty")),
        (_, name) if name.is_empty() || task.files().vfs.mounts().is_mounted(&node) => Err(IN_USE),
        (_, name) => found.directory.remove(name, removal),
    }
}

pub fn rename(task: &Task, from: At, to: At, flags: u32) -> Result<()> {
    let mode = match flags {
        0 => RenameMode::Replace,
        RENAME_NOREPLACE => RenameMode::NoReplace,
        RENAME_EXCHANGE => RenameMode::Exchange,
        _ => return Err(error!(EINVAL, "unknown or conflicting flags")),
    };
    let (from, to) = (from.walk(task, Last::Name)?, to.walk(task, Last::Name)?);
    let root = |found: &Found| ancestry(found.directory.clone()).last();
    if !root(&from)
        .zip(root(&to))
        .is_some_and(|(one, other)| same(&one, &other))
    {
        return Err(OTHER_MOUNT);
    }
    if !is_plain_name(&from.name) {
        return Err(IN_USE);
    }
    if !is_plain_name(&to.name) {
        return Err(if mode == RenameMode::NoReplace {
            NAME_TAKEN
        } else {
            IN_USE
        });
    }
    let moved = from.existing()?;
    match mode {
        RenameMode::Exchange => drop(to.existing()?),
        RenameMode::NoReplace if to.node.is_some() => return Err(NAME_TAKEN),
        _ if to.trailing_slash && moved.kind() != Kind::Directory => return Err(NOT_A_DIRECTORY),
        _ => {}
    }
    if to
        .node
        .iter()
        .chain([&moved])
        .any(|node| task.files().vfs.mounts().is_mounted(node))
    {
        return Err(IN_USE);
    }
    from.directory
        .rename(&from.name, to.directory, &to.name, mode)
}
