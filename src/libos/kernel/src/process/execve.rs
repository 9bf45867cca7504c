//! Replacing a process's program.
//!
//! The new program is loaded beside the old, so every failure returns to the caller.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_abi::page::PAGE_SIZE;
use bellows_rt::heap;
use bellows_rt::user::Context;
use linux_raw_sys::errno::ENAMETOOLONG;
use linux_raw_sys::general::{AT_EMPTY_PATH, AT_FDCWD, PATH_MAX};

use super::thread::padded_name;
use super::{Image, exit, own_account, table};
use crate::args::Args;
use crate::errno::{Error, Result, ensure, error};
use crate::exec::{self, Command, Program};
use crate::mm::{Turn, UserAddr};
use crate::signal::{self, Signal};
use crate::task::Task;
use crate::{fs, oom};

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
    ensure!(flags & !AT_EMPTY_PATH == 0, EINVAL, "unsupported flags");
    let mut path = read_path(task, args.addr(1))?;
    ensure!(!path.is_empty() || flags != 0, ENOENT, "the path is empty");
    if fd != AT_FDCWD && !path.starts_with(b"/") {
        task.files().get(fd)?;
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
    while let Some(address @ 1..) = task.read_optional::<usize>(list.add(strings.len() * WORD))? {
        let string = (task.memory())
            .read_c_string(UserAddr(address), MAX_STRING_SIZE - 1)
            .map_err(|error| match error.errno {
                ENAMETOOLONG => TOO_LONG,
                _ => error,
            })?;
        *room = room.checked_sub(string.len() + 1 + WORD).ok_or(TOO_LONG)?;
        // The string may have been drawn from the reserve, and the next must not be.
        ensure!(heap::check_room(0), ENOMEM, "the LibOS heap is full");
        fs::reserve(&mut strings, 1)?;
        strings.push(string);
    }
    Ok(strings)
}

fn load(task: &Task, path: &[u8], args: UserAddr, env: UserAddr) -> Result<Program> {
    let process = &task.process;
    let stack_size = process.limits.stack_size(&process.config);
    let mut room = MAX_TOTAL_SIZE.min(stack_size / 4);
    let mut command = Command {
        path,
        args: read_strings(task, args, &mut room)?,
        env: read_strings(task, env, &mut room)?,
        stack_size,
        credentials: task.thread.credentials(),
    };
    if command.args.is_empty() {
        command.args.push(Vec::new());
    }
    Ok(exec::load(task.files(), &process.config, command)?)
}

fn execute(task: &Task, path: &[u8], args: UserAddr, env: UserAddr) -> Result<()> {
    let process = &task.process;
    // A child of `posix_spawn` comes here with no system call of its own to make again.
    let program = oom::retrying(|| load(task, path, args, env))?;
    signal::kill_other_threads(task)?;
    let is_alone = || table::lock().entry(process.pid).threads.len() == 1;
    task.wait_killably(&process.changes, is_alone)
        .map_err(|_| signal::INTERRUPTED)?;
    task.next_program.set(Some(Box::new(program)));
    task.detour.set(true);
    Ok(())
}

/// The part of `execve` that cannot fail. The caller is the only thread of its process.
pub fn switch_program(task: &mut Task, program: Program) -> Context {
    let (process, pid) = (task.process.clone(), task.pid());
    exit::leave_memory(task);
    process.timers.lock().delete_posix();
    process.is_dumpable.store(true, Ordering::Relaxed);
    let mut attributes = task.thread.attributes.lock();
    attributes.name = padded_name(&program.name);
    attributes.credentials.save_effective();
    drop(attributes);

    let mut table = table::lock();
    table.remove_thread(pid, task.tid);
    table.add_thread(pid, pid, &task.thread);
    let entry = table.entry(pid);
    entry.leader = task.thread.clone();
    entry.has_executed = true;
    entry.exit_signal = Some(Signal::CHLD);
    for child in table.processes.values_mut().filter(|it| it.parent == pid) {
        child.parent_thread = pid;
    }
    signal::reset_for_exec(task);
    drop(table);
    task.tid = pid;

    let old_image = process.image.lock().replace(Image {
        memory: program.memory.clone(),
        files: task.files().clone(),
        layout: program.layout.clone(),
        account: own_account(),
    });
    task.turn.give_up();
    task.turn = Turn::new(program.memory.clone());
    drop(old_image);
    task.files().close_on_exec(pid);
    process.departure.announce();
    task.turn.take();
    program.begin()
}
