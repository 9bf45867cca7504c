//! Replacing a process's program.
//!
//! The new program is loaded beside the old, so every failure returns to the caller.

use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_fs::Files;
use bellows_mm::Turn;
use bellows_rt::user::Context;

use super::thread::padded_name;
use super::{Image, exit, own_account};
use crate::exec::Program;
use crate::signal::Signal;
use crate::{Task, debug, signal};

/// The part of `execve` that cannot fail. The caller is the only thread of its process.
pub fn switch_program(task: &mut Task, (program, files): (Program, Arc<Files>)) -> Context {
    task.files = files;
    let (process, pid) = (task.process.clone(), task.pid());
    exit::leave_memory(task);
    process.timers.lock().delete_posix();
    process.aio.lock().clear();
    process.uses_barriers.store(false, Ordering::Relaxed);
    process.locks_future.store(0, Ordering::Relaxed);
    process.is_dumpable.store(true, Ordering::Relaxed);
    let mut attributes = task.thread.attributes.lock();
    attributes.name = padded_name(&program.name);
    attributes.credentials.save_effective();
    drop(attributes);

    let mut table = task.kernel.processes.lock();
    table.remove_thread(pid, task.tid);
    table.add_thread(pid, pid, &task.thread);
    let entry = table.entry(pid);
    entry.leader = task.thread.clone();
    entry.has_executed = true;
    entry.exit_signal = Some(Signal::CHLD);
    table.change_children(pid, |child| child.parent_thread = pid);
    signal::reset_for_exec(task);
    drop(table);
    task.tid = pid;

    let old_image = process.image.lock().replace(Image {
        memory: program.memory.clone(),
        files: task.files().clone(),
        layout: program.layout.clone(),
        account: own_account(),
    });
    task.turn.release();
    task.turn = Turn::new(program.memory.clone());
    task.thread.set_turn(&task.turn);
    drop(old_image);
    task.files().close_on_exec(pid);
    process.departure.announce();
    task.turn.take();
    debug::note_exec(task);
    program.begin()
}
