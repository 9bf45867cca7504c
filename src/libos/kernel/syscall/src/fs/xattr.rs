//! The calls on extended attributes. After the file, their arguments are a name, a buffer, its size
//! and flags.

use alloc::vec::Vec;

use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::{Caller, xattr};
use bellows_task::Task;
use linux_raw_sys::errno::ENAMETOOLONG;
use linux_raw_sys::general::{
    IN_ATTRIB, XATTR_CREATE, XATTR_NAME_MAX, XATTR_REPLACE, XATTR_SIZE_MAX,
};

use super::check_flags;
use crate::args::Args;
use crate::fs::path::Subject;

fn read_name(task: &Task, from: UserAddr) -> Result<Vec<u8>> {
    const BAD_NAME: Error = error!(ERANGE, "a name has 1 to 255 bytes");
    match task.memory().read_c_string(from, XATTR_NAME_MAX as usize) {
        Err(error) if error.errno == ENAMETOOLONG => Err(BAD_NAME),
        Ok(name) if name.is_empty() => Err(BAD_NAME),
        result => result,
    }
}

/// With no room it only tells the length.
fn give(task: &Task, bytes: &[u8], to: UserAddr, room: usize) -> Result<usize> {
    if room > 0 {
        ensure!(bytes.len() <= room, ERANGE, "the buffer is too small");
        task.memory().write(to, bytes)?;
    }
    Ok(bytes.len())
}

pub fn get(task: &Task, subject: Subject, args: &Args) -> Result<usize> {
    let (node, name) = (subject.node(task)?, read_name(task, args.addr(1))?);
    give(
        task,
        &xattr::get(&task.credentials(), &*node, &name)?,
        args.addr(2),
        args.size(3),
    )
}

pub fn list(task: &Task, subject: Subject, args: &Args) -> Result<usize> {
    give(
        task,
        &xattr::list(&task.credentials(), &*subject.node(task)?)?,
        args.addr(1),
        args.size(2),
    )
}

pub fn set(task: &Task, subject: Subject, args: &Args) -> Result<()> {
    check_flags(args.uint(4), XATTR_CREATE | XATTR_REPLACE)?;
    let name = read_name(task, args.addr(1))?;
    ensure!(
        args.size(3) <= XATTR_SIZE_MAX as usize,
        E2BIG,
        "a value has at most 64 KiB"
    );
    let mut value = zeroed(args.size(3))?;
    task.memory().read(args.addr(2), &mut value)?;
    change(task, subject, &name, Some(&value), args.uint(4))
}

pub fn remove(task: &Task, subject: Subject, args: &Args) -> Result<()> {
    change(task, subject, &read_name(task, args.addr(1))?, None, 0)
}

fn change(
    task: &Task,
    subject: Subject,
    name: &[u8],
    value: Option<&[u8]>,
    flags: u32,
) -> Result<()> {
    let node = subject.node(task)?;
    xattr::set(&task.credentials(), &*node, name, value, flags)?;
    task.kernel.vfs.watches.notify(&node, IN_ATTRIB);
    Ok(())
}
