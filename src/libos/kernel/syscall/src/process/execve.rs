//! `execve` and `execveat`. The new program is loaded beside the old, so every failure returns to
//! the caller.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::buffer::reserve;
use bellows_base::errno::{Error, INTERRUPTED, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::Caller;
use bellows_fs::inode::Kind;
use bellows_rt::heap;
use bellows_task::exec::{Command, Program};
use bellows_task::{Task, exec, signal};
use linux_raw_sys::errno::ENAMETOOLONG;
use linux_raw_sys::general::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, CLONE_FS, PATH_MAX};

use crate::args::Args;
use crate::fs::path::{At, Subject};

/// Linux's limits on one string, and on all of them with their pointers.
const MAX_STRING_SIZE: usize = 32 * PAGE_SIZE;

const MAX_TOTAL_SIZE: usize = 6 << 20;

const TOO_LONG: Error = error!(E2BIG, "the arguments and environment are too long");

const WORD: usize = size_of::<usize>();

pub fn execve(task: &Task, args: &Args) -> Result<()> {
    let path = read_path(task, args.addr(0))?;
    execute(task, &path, args.addr(1), args.addr(2))
}

pub fn execveat(task: &Task, args: &Args) -> Result<()> {
    let (fd, flags) = (args.int(0), args.uint(4));
    crate::fs::check_flags(flags, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)?;
    let mut path = read_path(task, args.addr(1))?;
    ensure!(
        !path.is_empty() || flags & AT_EMPTY_PATH != 0,
        ENOENT,
        "the path is empty"
    );
    if flags & AT_SYMLINK_NOFOLLOW != 0 {
        let node = Subject::Path(At::pair(args, 0), flags).node(task)?;
        ensure!(
            node.kind() != Kind::Symlink,
            ELOOP,
            "a link, and AT_SYMLINK_NOFOLLOW is set"
        );
    }
    if fd != AT_FDCWD && !path.starts_with(b"/") {
        task.files().get_any(fd)?;
        let slash = if path.is_empty() { "" } else { "/" };
        path.splice(..0, format!("/proc/self/fd/{fd}{slash}").into_bytes());
    }
    execute(task, &path, args.addr(2), args.addr(3))
}

fn read_path(task: &Task, from: UserAddr) -> Result<Vec<u8>> {
    task.memory().read_c_string(from, PATH_MAX as usize - 1)
}

/// Reads a list of strings, whose size it takes from `room`.
fn read_strings(task: &Task, list: UserAddr, room: &mut usize) -> Result<Vec<Vec<u8>>> {
    let mut strings = Vec::new();
    while let Some(address @ 1..) =
        task.read_optional::<usize>(list.offset(strings.len() * WORD))?
    {
        let string = (task.memory())
            .read_c_string(UserAddr(address), MAX_STRING_SIZE - 1)
            .map_err(|error| match error.errno {
                ENAMETOOLONG => TOO_LONG,
                _ => error,
            })?;
        *room = room.checked_sub(string.len() + 1 + WORD).ok_or(TOO_LONG)?;
        // The string may have been drawn from the reserve, and the next must not be.
        ensure!(heap::check_room(0), ENOMEM, "the LibOS heap is full");
        reserve(&mut strings, 1)?;
        strings.push(string);
    }
    Ok(strings)
}

fn load(task: &Task, path: &[u8], args: UserAddr, env: UserAddr) -> Result<Program> {
    let process = &task.process;
    let stack_size = process.limits.stack_size(&task.kernel.config);
    let mut room = MAX_TOTAL_SIZE.min(stack_size / 4);
    let mut command = Command {
        path,
        args: read_strings(task, args, &mut room)?,
        env: read_strings(task, env, &mut room)?,
        stack_size,
        credentials: task.thread.credentials(),
        by: task.credentials(),
    };
    if command.args.is_empty() {
        command.args.push(Vec::new());
    }
    Ok(exec::load(task.files(), &task.kernel.config, command)?)
}

fn execute(task: &Task, path: &[u8], args: UserAddr, env: UserAddr) -> Result<()> {
    let process = &task.process;
    // A child of `posix_spawn` comes here with no system call of its own to make again.
    let program = task
        .kernel
        .memory
        .retrying(|| load(task, path, args, env))?;
    let files = match task.files().shares_descriptors() {
        true => task.files().for_child(CLONE_FS)?,
        false => task.files().clone(),
    };
    signal::kill_other_threads(task)?;
    let is_alone = || {
        task.kernel
            .processes
            .lock()
            .entry(process.pid)
            .threads
            .len()
            == 1
    };
    task.wait_killably(&process.changes, is_alone)
        .map_err(|_| INTERRUPTED)?;
    task.next_program.set(Some(Box::new((program, files))));
    task.has_pending_work.set(true);
    Ok(())
}
