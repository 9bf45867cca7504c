//! The calls of inotify.

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_fs::channel::bits_if;
use bellows_fs::inotify::Inotify;
use bellows_fs::{Caller, permission};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_SYMLINK_NOFOLLOW, IN_ALL_EVENTS, IN_CLOEXEC, IN_DONT_FOLLOW, IN_EXCL_UNLINK, IN_IGNORED,
    IN_ISDIR, IN_MASK_ADD, IN_MASK_CREATE, IN_NONBLOCK, IN_ONESHOT, IN_ONLYDIR, IN_Q_OVERFLOW,
    IN_UNMOUNT, R_OK,
};

use super::check_flags;
use super::events::{WRONG_KIND, install};
use crate::fs::descriptor;
use crate::fs::path::{At, Subject};

const FLAGS: u32 =
    IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK | IN_MASK_CREATE | IN_MASK_ADD | IN_ONESHOT;
/// They are only ever reported, and Linux lets a mask hold them.
const REPORTED: u32 = IN_UNMOUNT | IN_Q_OVERFLOW | IN_IGNORED | IN_ISDIR;

pub fn init(task: &Task, flags: u32) -> Result<u64> {
    check_flags(flags, IN_CLOEXEC | IN_NONBLOCK)?;
    install(task, Inotify::new(task.kernel.vfs)?, "inotify", flags)
}

pub fn add_watch(task: &Task, fd: i32, at: At, mask: u32) -> Result<u64> {
    check_flags(mask, IN_ALL_EVENTS | FLAGS | REPORTED)?;
    let both = IN_MASK_ADD | IN_MASK_CREATE;
    ensure!(
        mask != 0 && mask & both != both,
        EINVAL,
        "no events, or contrary flags"
    );
    let file = task.files().get(fd)?;
    let inotify = file.channel_as::<Inotify>().ok_or(WRONG_KIND)?;
    let node =
        Subject::Path(at, bits_if(mask & IN_DONT_FOLLOW != 0, AT_SYMLINK_NOFOLLOW)).node(task)?;
    if mask & IN_ONLYDIR != 0 {
        node.clone().as_directory()?;
    }
    permission::check(&task.credentials(), &*node, R_OK)?;
    inotify.add_watch(&node, mask).map(descriptor)
}

pub fn remove_watch(task: &Task, fd: i32, id: i32) -> Result<()> {
    task.files()
        .get(fd)?
        .channel_as::<Inotify>()
        .ok_or(WRONG_KIND)?
        .remove_watch(id)
}
