//! Who may do what to a file, by its mode and owner.

use bellows_abi::file_call::{Change, NewTime};
use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, ensure, error};
use linux_raw_sys::general::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, R_OK, S_ISGID,
    S_ISUID, S_ISVTX, S_IXGRP, W_OK, X_OK,
};

use crate::channel::bits_if;
use crate::inode::{ANY_EXECUTE, Inode, Kind, PERMISSIONS};
const DENIED: Error = error!(EACCES, "the file's mode forbids it");
const NOT_OWNER: Error = error!(EPERM, "the file is another user's");

/// `wanted` is a sum of `R_OK`, `W_OK` and `X_OK`.
pub fn check(by: &FsCredentials, node: &dyn Inode, wanted: u32) -> Result<()> {
    let is_directory = node.kind() == Kind::Directory;
    if wanted & X_OK != 0 && !is_directory {
        ensure!(
            node.status()?.mode & ANY_EXECUTE != 0,
            EACCES,
            "no execute bit"
        );
    }
    let only_looks = wanted & W_OK == 0 && (is_directory || wanted == R_OK);
    if by.has(CAP_DAC_OVERRIDE)
        || (only_looks && by.has(CAP_DAC_READ_SEARCH))
        || !node.has_permissions()
    {
        return Ok(());
    }
    let status = node.status()?;
    by.is_granted([status.user, status.group], status.mode, wanted)
        .then_some(())
        .ok_or(DENIED)
}

pub fn check_owner(by: &FsCredentials, node: &dyn Inode) -> Result<()> {
    let is_owner = by.has(CAP_FOWNER) || !node.has_permissions() || node.status()?.user == by.user;
    is_owner.then_some(()).ok_or(NOT_OWNER)
}

/// Checks that a directory may get a name, and returns the mode that the new file may have.
pub fn check_create(by: &FsCredentials, directory: &dyn Inode, mode: u32) -> Result<u32> {
    check(by, directory, W_OK | X_OK)?;
    if mode & (S_ISGID | S_IXGRP) != S_ISGID | S_IXGRP || by.has(CAP_FSETID) {
        return Ok(mode);
    }
    let parent = directory.status()?;
    let is_foreign = parent.mode & S_ISGID != 0 && !by.is_in(parent.group);
    Ok(if is_foreign { mode & !S_ISGID } else { mode })
}

/// Checks that `node` may lose its name in a directory.
pub fn check_remove(by: &FsCredentials, directory: &dyn Inode, node: &dyn Inode) -> Result<()> {
    check(by, directory, W_OK | X_OK)?;
    if check_owner(by, directory).is_err() && directory.status()?.mode & S_ISVTX != 0 {
        check_owner(by, node)?;
    }
    Ok(())
}

/// Checks that `node` may get a further name, as under Linux's `protected_hardlinks`.
pub fn check_link(by: &FsCredentials, node: &dyn Inode) -> Result<()> {
    check_owner(by, node).or_else(|error| {
        let is_plain = node.kind() == Kind::Regular && set_id_bits(node.status()?.mode) == 0;
        (is_plain && check(by, node, R_OK | W_OK).is_ok())
            .then_some(())
            .ok_or(error)
    })
}

/// Checks a change of attributes, and returns what is to be done.
pub fn check_change(by: &FsCredentials, node: &dyn Inode, change: Change) -> Result<Change> {
    if !node.has_permissions() {
        return Ok(change);
    }
    match change {
        Change::Mode(mode) => {
            check_owner(by, node)?;
            if mode & S_ISGID != 0 && !by.has(CAP_FSETID) && !by.is_in(node.status()?.group) {
                return Ok(Change::Mode(mode & !S_ISGID));
            }
        }
        Change::Owner(..) if by.has(CAP_CHOWN) => {}
        Change::Owner(user, group) => {
            let old = node.status()?;
            let is_own = old.user == by.user;
            let may = user.is_none_or(|user| is_own && user == old.user)
                && group.is_none_or(|group| is_own && (group == old.group || by.is_in(group)));
            ensure!(may, EPERM, "it takes CAP_CHOWN");
        }
        Change::Times(NewTime::Now, NewTime::Now) => {
            check_owner(by, node).or_else(|_| check(by, node, W_OK))?
        }
        Change::Times(..) => check_owner(by, node)?,
    }
    Ok(change)
}

/// The bits of `mode` that would lend a program its file's user or group.
fn set_id_bits(mode: u32) -> u32 {
    mode & (S_ISUID | bits_if(mode & S_IXGRP != 0, S_ISGID))
}

/// Takes those bits from a file whose content is to change.
pub fn clear_set_id(node: &dyn Inode) -> Result<()> {
    let mode = node.status()?.mode;
    match set_id_bits(mode) {
        0 => Ok(()),
        bits => node.change(Change::Mode(mode & PERMISSIONS & !bits)),
    }
}
