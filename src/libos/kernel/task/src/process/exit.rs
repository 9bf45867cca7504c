//! The end of threads and processes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_abi::call::Ending;
use bellows_base::user::UserAddr;
use bellows_mm::Turn;
use bellows_rt::heap;
use bellows_rt::memory::LimitReached;

use super::table::Table;
use super::wait::Change;
use super::{FIRST_PID, INIT_PID, Image, Process};
use crate::signal::{Event, JobChange, Signal, Target, Wakeups};
use crate::{Kernel, Task, debug, ending, futex, signal};

/// Releases the futexes of a thread that is done with its address space.
pub(super) fn leave_memory(task: &Task) {
    let robust_list = UserAddr(task.thread.robust_list.swap(0, Ordering::Relaxed));
    futex::release_robust(task, robust_list);
    let word = task.clear_tid.replace(UserAddr(0));
    if !word.is_null() && task.memory().write_value(word, &0_u32).is_ok() {
        futex::wake_one(task, word);
    }
}

/// Ends the calling thread. If it is the last of its process, that ends too, with `ending` unless
/// it was given another.
pub fn exit_thread(task: Task, ending: Ending) {
    let kernel = task.kernel;
    let (process, thread, tid) = (task.process.clone(), task.thread.clone(), task.tid);
    signal::remove_thread(&process, tid);
    leave_memory(&task);
    // The image is then the last holder of the memory and files.
    drop(task);
    kernel.io.end_neglect();
    heap::set_payer(None);
    let usage = thread.usage();

    let mut wakeups = Wakeups::new(kernel);
    let mut table = kernel.processes.lock();
    table.remove_thread(process.pid, tid);
    let entry = table.entry(process.pid);
    entry.spent = entry.spent + usage;
    let heir = entry.threads.keys().next().copied();
    table.change_children(process.pid, |child| {
        if child.parent_thread == tid {
            child.parent_thread = heir.unwrap_or(tid);
            if let Some(signal) = child.death_signal.filter(|_| heir.is_some()) {
                wakeups.notify(&child.process, Event::from_process(signal, process.pid));
            }
        }
    });
    let ends_run = heir.is_none() && !process.is_guest() && table.living() == 1;
    table.is_closed |= ends_run;
    drop(table);
    drop(wakeups);
    if heir.is_some() {
        return process.changes.notify_all();
    }

    let ending = process.signals.ending().unwrap_or(ending);
    log::info!("process {} ends: {ending:?}", process.pid);
    debug::note_exit(&process, ending);
    let timers = core::mem::take(&mut *process.timers.lock());
    drop(timers);
    let image = process.image.lock().take();
    let image = image.expect("only the last thread takes the image");
    if ends_run {
        end_run(kernel, &image, ending);
    }
    if process.is_guest() && image.memory.is_out_of_memory() {
        super::tell_owner(kernel, process.pid, format_args!("{LimitReached}"));
    }
    process.aio.lock().clear();
    kernel.ipc.undo_semaphores(process.pid);
    crate::terminal::hang_up_if_leader(kernel, process.pid);
    kernel.vfs.locks.release_process(process.pid);
    drop(image);
    kernel.unix_sockets.close_unreachable();
    process.departure.announce();
    become_zombie(&process, ending);
}

/// The memory stays mapped, so that the host reads the final EPC as the program left it.
fn end_run(kernel: &Kernel, image: &Image, last: Ending) -> ! {
    let turn = Turn::new(image.memory.clone());
    turn.take();
    image.memory.write_back_all();
    let first = kernel.processes.lock().first_ending;
    finish(kernel, first.unwrap_or(last))
}

/// Ends the enclave, which has no process left to run.
pub fn finish(kernel: &Kernel, ending: Ending) -> ! {
    kernel.vfs.stores.commit_at_end();
    kernel.io.flush();
    kernel.supervisor.note_last_commit(kernel);
    ending::report(kernel, ending)
}

fn become_zombie(process: &Arc<Process>, ending: Ending) {
    let pid = process.pid;
    let mut wakeups = Wakeups::new(process.kernel);
    let mut table = process.kernel.processes.lock();
    if pid == FIRST_PID {
        table.first_ending = Some(ending);
    }
    let is_hosted = table.hosted.contains(&pid);
    let family = table.get(pid).into_iter().chain(table.children(pid));
    let anchors = family.filter(|it| table.anchors_group(it));
    let anchored: Vec<u32> = anchors.map(|entry| entry.group).collect();
    table.set_ending(pid, ending);
    let reaper = table.give_away_children(pid, &mut wakeups);
    let parent = table.announce_death(pid, &mut wakeups);
    for group in anchored {
        table.hang_up_if_stranded(group, &mut wakeups);
    }
    if table.is_run_over() && !core::mem::replace(&mut table.is_closed, true) {
        for guest in table.all() {
            wakeups.notify(&guest.process, Event::from_kernel(Signal::KILL));
        }
    }
    // Two processes that end together may each have seen the other alive.
    let last_word = table.first_ending.filter(|_| table.living() == 0);
    drop(table);

    process.exit.announce();
    drop(wakeups);
    for waiter in [parent, reaper].into_iter().flatten() {
        waiter.changes.notify_all();
    }
    process
        .kernel
        .supervisor
        .note_end(process.kernel, pid, is_hosted.then_some(ending));
    if let Some(first) = last_word {
        finish(process.kernel, first);
    }
}

/// Tells a process's parent that it has stopped or continued.
pub fn tell_parent(kernel: &Kernel, pid: u32, change: JobChange) {
    let table = kernel.processes.lock();
    let Ok(child) = table.find(pid) else { return };
    let Ok(parent) = table.find(child.parent).map(|it| it.process.clone()) else {
        return;
    };
    let event = Change::Job(change).event(Signal::CHLD, child);
    drop(table);
    if parent.signals.hears_of_stops() {
        _ = signal::send(&parent, Target::Process, event);
    }
    parent.changes.notify_all();
}

impl Table {
    /// Hands them to the nearest subreaper, which it returns, or else to `init`.
    fn give_away_children(&mut self, pid: u32, wakeups: &mut Wakeups) -> Option<Arc<Process>> {
        let ancestors = core::iter::successors(self.get(pid), |entry| self.get(entry.parent));
        let reaper = ancestors.skip(1).find(|entry| entry.is_subreaper);
        let thread = reaper.and_then(|entry| entry.threads.keys().next().copied());
        let reaper = reaper.map(|entry| entry.process.clone());
        let mut zombies = Vec::new();
        for id in self.entry(pid).children.clone() {
            self.set_parent(id, reaper.as_ref().map_or(INIT_PID, |reaper| reaper.pid));
            let child = self.entry(id);
            child.parent_thread = thread.unwrap_or(child.parent);
            child.exit_signal = Some(Signal::CHLD);
            if !child.is_alive() {
                zombies.push(id);
            } else if let Some(signal) = child.death_signal {
                wakeups.notify(&child.process, Event::from_process(signal, pid));
            }
        }
        for zombie in zombies {
            self.announce_death(zombie, wakeups);
        }
        reaper
    }

    /// Signals a zombie's parent, which it returns, and reaps it if nobody will wait for it.
    fn announce_death(&mut self, pid: u32, wakeups: &mut Wakeups) -> Option<Arc<Process>> {
        let child = self.get(pid)?;
        let Some(parent) = self.get(child.parent) else {
            self.remove(pid);
            return None;
        };
        let parent = parent.process.clone();
        let is_ordinary = child.exit_signal == Some(Signal::CHLD);
        if let Some((signal, ending)) = child.exit_signal.zip(child.ending)
            && !(is_ordinary && parent.signals.ignores_children())
        {
            wakeups.notify(&parent, Change::of_end(child, ending).event(signal, child));
        }
        if is_ordinary && !parent.signals.keeps_zombies() {
            self.remove(pid);
        }
        Some(parent)
    }

    /// Nobody is left to continue the stopped members of an orphaned group.
    fn hang_up_if_stranded(&self, group: u32, wakeups: &mut Wakeups) {
        let mut members = self.members(group);
        if self.is_orphaned(group) && members.any(|it| it.process.signals.is_stopped()) {
            for member in self.members(group) {
                wakeups.notify(&member.process, Event::from_kernel(Signal::HUP));
                wakeups.notify(&member.process, Event::from_kernel(Signal::CONT));
            }
        }
    }
}
