//! `mount` and `umount2`. All processes share one tree of mounts.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::image::ImageKey;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::channel::bits_if;
use bellows_fs::inode::{Directory, PERMISSIONS, ancestry, node_of, same};
use bellows_fs::{MemoryNode, Node, inode};
use bellows_pseudo::proc;
use bellows_task::{Kernel, Task, process};
use linux_raw_sys::general::{
    AT_SYMLINK_NOFOLLOW, CAP_SYS_ADMIN, MNT_DETACH, MNT_FORCE, MS_MGC_MSK, MS_MGC_VAL, MS_NOATIME,
    MS_NODEV, MS_NODIRATIME, MS_NOSUID, MS_RELATIME, MS_SILENT, UMOUNT_NOFOLLOW,
};

use super::check_flags;
use super::path::read_path;
use crate::args::Args;
use crate::fs::path::{At, Subject};

/// They ask for what always holds here, or concern only messages.
const IDLE_FLAGS: u32 = MS_NOSUID | MS_NODEV | MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_SILENT;

fn read_text(task: &Task, from: UserAddr) -> Result<Vec<u8>> {
    if from.is_null() {
        Ok(Vec::new())
    } else {
        read_path(task, from)
    }
}

/// The value of each of `known` among options such as `mode=755,size=1m`.
fn parse<'a, const N: usize>(data: &'a [u8], known: [&str; N]) -> Result<[Option<&'a str>; N]> {
    let mut values = [None; N];
    let text = str::from_utf8(data).map_err(|_| error!(EINVAL, "the options are not text"))?;
    for option in text.split(',').filter(|it| !it.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        values[known
            .iter()
            .position(|it| *it == name)
            .ok_or(unsupported!(EINVAL, "option"))?] = Some(value);
    }
    Ok(values)
}

fn new_root(task: &Task, kind: &[u8], data: &[u8]) -> Result<(&'static str, Arc<dyn Directory>)> {
    let vfs = task.kernel.vfs;
    Ok(match kind {
        b"tmpfs" | b"ramfs" => {
            let [mode] = parse(data, ["mode"])?;
            let mode = mode
                .map_or(Ok(0o1777), |it| u32::from_str_radix(it, 8))
                .map_err(|_| error!(EINVAL, "a bad mode"))?;
            ("tmpfs", MemoryNode::empty_root(vfs, mode & PERMISSIONS))
        }
        b"proc" => parse(data, []).map(|[]| ("proc", proc::proc_root(task.kernel)))?,
        b"sysfs" => parse(data, []).map(|[]| ("sysfs", proc::sys_root(task.kernel)))?,
        b"hostfs" => {
            let [folder] = parse(data, ["dir"])?;
            (
                "hostfs",
                bellows_fs::host::root_at(vfs, folder.ok_or(error!(EINVAL, "hostfs needs dir="))?)?,
            )
        }
        b"sefs" => {
            let [folder, key] = parse(data, ["dir", "key"])?;
            let key = key
                .map(|it| it.parse::<ImageKey>().map(|key| key.0))
                .transpose();
            let key = key.map_err(|_| error!(EINVAL, "the key is not 16 bytes in hexadecimal"))?;
            let folder = folder.ok_or(error!(EINVAL, "sefs needs dir="))?;
            (
                "sefs",
                bellows_fs::union::attach(vfs, &task.kernel.config, folder, key)?,
            )
        }
        b"unionfs" => {
            return Err(unsupported!(
                ENODEV,
                "file system unionfs: mount its upperdir as sefs"
            ));
        }
        _ => return Err(unsupported!(ENODEV, "file system")),
    })
}

pub fn mount(task: &Task, args: &Args) -> Result<()> {
    let (kind, data) = (
        read_text(task, args.addr(2))?,
        read_text(task, args.addr(4))?,
    );
    let target = || Subject::Path(At::working(args, 1), 0).node(task);
    let (covered, mounts) = (target()?, task.kernel.vfs.mounts());
    ensure!(task.has(CAP_SYS_ADMIN), EPERM, "it takes CAP_SYS_ADMIN");
    let flags = args.uint(3);
    check_flags(
        if flags & MS_MGC_MSK == MS_MGC_VAL {
            flags & !MS_MGC_MSK
        } else {
            flags
        },
        IDLE_FLAGS,
    )?;
    ensure!(
        !same(&covered, &mounts.root()),
        EPERM,
        "nothing can be mounted on /"
    );
    // A directory of a generated tree is made anew at each lookup, and could hold no mount.
    ensure!(
        same(&covered, &target()?),
        EINVAL,
        "the directory is generated"
    );
    let covered = covered.as_directory()?;
    let (kind, root) = new_root(task, &kind, &data)?;
    mounts.mount_on(covered, kind, root)
}

pub fn umount(task: &Task, at: At, flags: u32) -> Result<()> {
    check_flags(flags, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW)?;
    let root = Subject::Path(
        at,
        bits_if(flags & UMOUNT_NOFOLLOW != 0, AT_SYMLINK_NOFOLLOW),
    )
    .node(task)?;
    ensure!(task.has(CAP_SYS_ADMIN), EPERM, "it takes CAP_SYS_ADMIN");
    let mounts = task.kernel.vfs.mounts();
    ensure!(mounts.is_mounted(&root), EINVAL, "not a mount point");
    ensure!(
        flags & MNT_DETACH != 0 || !is_in_use(task.kernel, &root),
        EBUSY,
        "a process uses the file system"
    );
    mounts.unmount(&root)?;
    // So that a commit is not left to a store that no path leads to.
    root.sync_file_system()?;
    if let Some(memory) = inode::downcast::<MemoryNode>(root)
        .ok()
        .filter(|_| flags & MNT_DETACH == 0)
    {
        memory.clear();
    }
    Ok(())
}

fn is_in_use(kernel: &Kernel, root: &Node) -> bool {
    let is_inside = |node: Node| {
        let directory = node
            .clone()
            .as_directory()
            .ok()
            .or_else(|| node.last_name()?.directory);
        directory
            .and_then(|it| ancestry(it).last())
            .is_some_and(|top| same(&top, root))
    };
    process::pids(kernel)
        .into_iter()
        .filter_map(|pid| process::describe(kernel, pid))
        .any(|process| {
            let open = process.files.iter().flat_map(|files| {
                let open = files
                    .open_descriptors()
                    .into_iter()
                    .map(|(_, file)| file.node.clone());
                open.chain([files.working_directory(), files.root()])
            });
            let mapped = process
                .memory
                .iter()
                .flat_map(|it| it.mappings())
                .filter_map(|it| node_of(it.file?.0));
            open.chain(mapped).any(is_inside)
        })
}
