//! What the birth and end of threads, and `execve`, do to signals.

use alloc::sync::Arc;

use bellows_abi::call::Ending;
use bellows_base::errno::{INTERRUPTED, Result};

use super::alt_stack::AltStack;
use super::exception::LastException;
use super::number::SignalSet;
use super::queue::Queue;
use super::sending::Wakeups;
use super::state::{Own, ProcessSignals, with_all, with_state};
use crate::Task;
use crate::process::{Process, Thread};

/// What a new thread gets from the one that makes it.
#[derive(Default)]
pub struct Inherited {
    blocked: SignalSet,
    alt_stack: Option<AltStack>,
}

impl From<&Task> for Inherited {
    fn from(task: &Task) -> Self {
        with_state(task, |state| Self {
            blocked: state.blocked(),
            alt_stack: Some(state.own.alt_stack),
        })
    }
}

impl Inherited {
    /// Threads that run at once in one address space cannot share a stack.
    pub fn drop_alt_stack(&mut self) {
        self.alt_stack = None;
    }
}

impl ProcessSignals {
    pub(crate) fn is_dumping(&self) -> bool {
        self.0.lock().shared.is_dumping
    }

    pub(crate) fn end_dump(&self) {
        self.0.lock().shared.is_dumping = false;
    }

    pub fn add_thread(&self, tid: u32, thread: &Arc<Thread>, inherited: Inherited) {
        let own = Own {
            thread: thread.clone(),
            blocked: inherited.blocked,
            suspended_mask: None,
            awaited: SignalSet::EMPTY,
            alt_stack: inherited.alt_stack.unwrap_or(AltStack::DISABLED),
            last_exception: LastException::default(),
            pending: Queue::default(),
            passed: None,
            ending: None,
        };
        let mut all = self.0.lock();
        all.threads.insert(tid, own);
        thread.set_attention(all.state(tid).needs_attention());
    }
}

pub fn remove_thread(process: &Process, tid: u32) {
    let mut wakeups = Wakeups::new(process.kernel);
    let mut all = process.signals.0.lock();
    all.threads.remove(&tid);
    all.retarget(SignalSet::ALL, &mut wakeups);
}

/// Makes the calling thread end instead of returning to the program.
pub fn end_thread(task: &Task, ending: Ending) {
    with_state(task, |state| state.own.ending = Some(ending));
}

/// Makes every thread end, or gives `false` if the caller's own end is already decided.
pub fn end_process(task: &Task, ending: Ending) -> bool {
    decide_end(task, ending, false)
}

/// The same. If it `dumps`, the others wait for [`ProcessSignals::end_dump`].
pub(super) fn decide_end(task: &Task, ending: Ending, dumps: bool) -> bool {
    with_all(task, |all, wakeups| {
        let decides = all.state(task.tid).ending().is_none();
        if decides {
            all.shared.ending = Some(ending);
            all.shared.is_dumping = dumps;
            all.alert_all(wakeups);
        }
        decides
    })
}

/// Fails if the caller is itself being killed.
pub fn kill_other_threads(task: &Task) -> Result<()> {
    with_all(task, |all, wakeups| {
        if all.state(task.tid).is_killed() {
            return Err(INTERRUPTED);
        }
        all.shared.survivor = Some(task.tid);
        all.alert_all(wakeups);
        Ok(())
    })
}

/// Forgets a new child's handlers, stops it ignoring `defaults`, and gives it a mask if there is one.
pub fn reset_for_spawn(task: &Task, defaults: u64, mask: Option<u64>) {
    with_state(task, |state| {
        for action in &mut state.shared.actions {
            *action = action.after_exec();
        }
        for signal in SignalSet(defaults).iter() {
            state.reset_action(signal);
        }
        if let Some(mask) = mask {
            state.set_blocked(SignalSet(mask));
        }
    });
}

/// Forgets handlers and timers, and files the only thread under its process's id.
pub fn reset_for_exec(task: &Task) {
    let mut all = task.process.signals.0.lock();
    all.shared.survivor = None;
    all.shared.overruns.clear();
    all.shared.pending.discard_timers();
    for action in &mut all.shared.actions {
        *action = action.after_exec();
    }
    if let Some(mut own) = all.threads.remove(&task.tid) {
        own.alt_stack = AltStack::DISABLED;
        own.pending.discard_timers();
        all.threads.insert(task.pid(), own);
    }
}
