//! Making, moving and removing names, and the working directory.

use alloc::sync::Weak;
use core::mem;

use bellows_abi::file_call::{NewKind, Removal, RenameMode, is_plain_name};
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{FsCredentials, ensure, error, unsupported};
use bellows_fs::channel::bits_if;
use bellows_fs::inode::{
    IS_A_DIRECTORY, Kind, NAME_TAKEN, NOT_A_DIRECTORY, New, OTHER_MOUNT, Special, ancestry, same,
};
use bellows_fs::walk::{Found, Last};
use bellows_fs::{Caller, permission};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, CAP_SYS_CHROOT, IN_ATTRIB,
    IN_CREATE, IN_DELETE, IN_ISDIR, IN_MOVE_SELF, IN_MOVED_FROM, IN_MOVED_TO, RENAME_EXCHANGE,
    RENAME_NOREPLACE, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK, W_OK, X_OK,
};

use super::path::{At, Subject, read_path};
use super::{check_flags, open};

const IN_USE: Error = error!(EBUSY, "a mount point, `.` or `..`");

pub fn getcwd(task: &Task, into: UserAddr, room: usize) -> Result<u64> {
    let files = task.files();
    let path = files
        .vfs
        .mounts()
        .path_of(&files.working_directory().as_directory()?, None)?;
    let mut path = files
        .below_root(&path)
        .unwrap_or_else(|| [b"(unreachable)", &path[..]].concat());
    path.push(0);
    ensure!(path.len() <= room, ERANGE, "no room for the path");
    task.memory().write(into, &path)?;
    Ok(path.len() as u64)
}

pub fn chdir(task: &Task, subject: Subject) -> Result<()> {
    let directory = subject.node(task)?.as_directory()?;
    permission::check(&task.credentials(), &*directory, X_OK)?;
    let old = mem::replace(
        &mut *task.files().context.working_directory.lock(),
        directory,
    );
    drop(old);
    Ok(())
}

pub fn chroot(task: &Task, subject: Subject) -> Result<()> {
    let directory = subject.node(task)?.as_directory()?;
    permission::check(&task.credentials(), &*directory, X_OK)?;
    ensure!(task.has(CAP_SYS_CHROOT), EPERM, "it takes CAP_SYS_CHROOT");
    let old = mem::replace(&mut *task.files().context.root.lock(), directory);
    drop(old);
    Ok(())
}

/// Tells inotify of a change to the name that a walk ended at.
fn announce(task: &Task, found: &Found, event: u32, is_directory: bool, cookie: u32) {
    let event = event | bits_if(is_directory, IN_ISDIR);
    task.kernel
        .vfs
        .watches
        .notify_entry(&found.directory, &found.name, event, cookie);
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
    let (found, by) = (free_name(task, at, new.kind)?, task.credentials());
    let mode = permission::check_create(&by, &*found.directory, new.mode)?;
    found.directory.clone().create(
        &found.name,
        New {
            mode,
            ..new.by((&by).into())
        },
    )?;
    announce(task, &found, IN_CREATE, new.kind == NewKind::Directory, 0);
    Ok(())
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
        S_IFCHR | S_IFBLK => return Err(unsupported!(EPERM, "device node")),
        S_IFDIR => return Err(error!(EPERM, "not a kind that mknod makes")),
        _ => return Err(error!(EINVAL, "an unknown kind of file")),
    };
    let found = free_name(task, at, NewKind::File)?;
    let by = task.credentials();
    let permissions = permission::check_create(&by, &*found.directory, permissions)?;
    found
        .directory
        .create_special(&found.name, permissions, (&by).into(), special)?;
    announce(task, &found, IN_CREATE, false, 0);
    Ok(())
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
    let by = task.credentials();
    permission::check_link(&by, &*file)?;
    permission::check_create(&by, &*found.directory, 0)?;
    found
        .directory
        .clone()
        .add_link(&found.name, file.clone())?;
    task.kernel.vfs.watches.notify_self(&file, IN_ATTRIB);
    announce(task, &found, IN_CREATE, false, 0);
    Ok(())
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
        (_, name) => {
            permission::check_remove(&task.credentials(), &*found.directory, &*node)?;
            found.directory.clone().remove(name, removal)?;
            task.kernel.vfs.watches.notify_unlinked(&node);
            announce(task, &found, IN_DELETE, removal == Removal::Directory, 0);
            Ok(())
        }
    }
}

pub fn rename(task: &Task, from: At, to: At, flags: u32) -> Result<()> {
    let mode = match flags {
        0 => RenameMode::Replace,
        RENAME_NOREPLACE => RenameMode::NoReplace,
        RENAME_EXCHANGE => RenameMode::Exchange,
        _ => return Err(unsupported!(EINVAL, "flags")),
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
    if to.node.as_ref().is_some_and(|other| same(other, &moved)) {
        return Ok(());
    }
    let by = task.credentials();
    check_move(&by, &from, &to)?;
    match (&to.node, mode) {
        (_, RenameMode::Exchange) => check_move(&by, &to, &from)?,
        (Some(other), _) => permission::check_remove(&by, &*to.directory, &**other)?,
        (None, _) => _ = permission::check_create(&by, &*to.directory, 0)?,
    }
    from.directory
        .clone()
        .rename(&from.name, to.directory.clone(), &to.name, mode)?;
    announce_move(task, &from, &to);
    match &to.node {
        Some(_) if mode == RenameMode::Exchange => announce_move(task, &to, &from),
        Some(replaced) => task.kernel.vfs.watches.notify_unlinked(replaced),
        None => {}
    }
    Ok(())
}

/// A directory that gets another parent has its `..` rewritten.
fn check_move(by: &FsCredentials, from: &Found, to: &Found) -> Result<()> {
    let moved = from.existing()?;
    permission::check_remove(by, &*from.directory, &*moved)?;
    if moved.kind() == Kind::Directory && !same(&from.directory, &to.directory) {
        permission::check(by, &*moved, W_OK)?;
    }
    Ok(())
}

fn announce_move(task: &Task, from: &Found, to: &Found) {
    let watches = &task.kernel.vfs.watches;
    if let Some(moved) = from.node.as_ref().filter(|_| watches.are_in_use()) {
        let (cookie, is_directory) = (watches.new_cookie(), moved.kind() == Kind::Directory);
        announce(task, from, IN_MOVED_FROM, is_directory, cookie);
        announce(task, to, IN_MOVED_TO, is_directory, cookie);
        watches.notify_self(moved, IN_MOVE_SELF);
    }
}
