//! What `fork`, `execve` and the end of a process mean to its debugger.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_abi::call::Ending;
use bellows_abi::inspect::{Cause, Stop};
use bellows_rt::thread;

use super::{Breakpoints, State, Tracee};
use crate::Task;
use crate::process::Process;
use crate::signal::Wakeups;
use crate::signal::tracing::Tracing;

/// How often, and how far apart, a process that may end the run looks whether its debugger has heard.
const LOOKS: u32 = 200;
const LOOK_PAUSE: Duration = Duration::from_millis(10);

/// Runs `work` if the process has a debugger.
fn with_tracee<T>(
    process: &Process,
    work: impl FnOnce(&Arc<Tracee>, &mut State, &mut Wakeups) -> T,
) -> Option<T> {
    let tracee = process.tracee()?;
    let mut wakeups = Wakeups::new(process.kernel);
    let mut state = tracee.state.lock();
    let value = state
        .traces(process)
        .then(|| work(&tracee, &mut state, &mut wakeups));
    drop(state);
    tracee.changes.notify_all();
    value
}

/// Traces a child that has yet to run, and lets its parent go.
fn follow(tracee: &Arc<Tracee>, state: &mut State, child: &Arc<Process>, wakeups: &mut Wakeups) {
    state.release(wakeups);
    *child.tracee.lock() = Some(tracee.clone());
    state.process = Some(child.clone());
    state.stepping = state.stepping.map(|_| child.pid);
    // Any other cause was a thread's of the parent.
    match state
        .stop
        .take()
        .filter(|stop| stop.cause == Cause::Interrupted)
    {
        Some(stop) => state.halt(stop, wakeups),
        None => {
            state.halted = None;
            state.set_tracing(Tracing::Running, wakeups);
        }
    }
}

/// Hears of a child with a copy of the memory, and gives the breakpoints that it must remove.
pub fn note_fork(task: &Task, child: &Arc<Process>) -> Breakpoints {
    let left = with_tracee(&task.process, |tracee, state, wakeups| {
        let copy = state.breakpoints.clone();
        if !state.follows_child {
            return copy;
        }
        copy.remove_all(task.kernel, task.memory());
        follow(tracee, state, child, wakeups);
        Breakpoints::default()
    });
    left.unwrap_or_default()
}

/// The same for one that borrows the memory, which has no breakpoints until it leaves.
pub fn note_vfork(task: &Task, child: &Arc<Process>) -> Breakpoints {
    with_tracee(&task.process, |tracee, state, wakeups| {
        state.breakpoints.lift(task.kernel, task.memory());
        if state.follows_child && child.pid != task.pid() {
            follow(tracee, state, child, wakeups);
        }
    });
    Breakpoints::default()
}

pub fn note_vfork_end(task: &Task) {
    with_tracee(&task.process, |_, state, _| {
        state.breakpoints.put_back(task.kernel, task.memory())
    });
}

pub fn note_exec(task: &Task) {
    with_tracee(&task.process, |_, state, wakeups| {
        state.breakpoints = Breakpoints::default();
        state.halt(
            Stop {
                tid: task.tid,
                cause: Cause::Exec,
            },
            wakeups,
        );
    });
}

pub fn note_exit(process: &Process, ending: Ending) {
    let stop = Stop {
        tid: process.pid,
        cause: Cause::Ended(ending),
    };
    let is_traced = with_tracee(process, |_, state, wakeups| state.halt(stop, wakeups)).is_some();
    if is_traced && !process.is_guest() {
        for _ in (0..LOOKS).take_while(|_| process.tracee().is_some()) {
            thread::park(Some(LOOK_PAUSE));
        }
    }
}
