//! Making signals pending, and choosing the thread that takes each.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::errno::Result;
use bellows_base::error;
use linux_raw_sys::general::SI_USER;

use super::action::Effect;
use super::number::{Signal, SignalSet};
use super::queue::Event;
use super::state::{All, Job, JobChange, Own};
use crate::process::{Process, Thread};
use crate::{Kernel, Task, process};

/// Whom in a process a signal is for.
#[derive(Clone, Copy)]
pub enum Target {
    Thread(u32),
    Process,
}

/// Those to wake for what was done under locks. Dropping it wakes them, so it outlives the locks.
pub struct Wakeups {
    kernel: &'static Kernel,
    threads: Vec<Arc<Thread>>,
    job_changes: Vec<(u32, JobChange)>,
    has_arrival: bool,
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        for &(pid, change) in &self.job_changes {
            process::tell_parent(self.kernel, pid, change);
        }
        for thread in &self.threads {
            thread.interrupt();
        }
        if self.has_arrival {
            self.kernel.signal_arrivals.notify_all();
        }
    }
}

impl Wakeups {
    pub fn new(kernel: &'static Kernel) -> Self {
        Self {
            kernel,
            threads: Vec::new(),
            job_changes: Vec::new(),
            has_arrival: false,
        }
    }

    /// Sends a process a signal that is lost if its queue is full.
    pub fn notify(&mut self, process: &Process, event: Event) {
        _ = self.send(process, Target::Process, event);
    }

    fn send(&mut self, process: &Process, target: Target, event: Event) -> Result<()> {
        let mut all = process.signals.0.lock();
        all.post(process.pid, target, event, self)
    }

    fn alert(&mut self, own: &Own) {
        own.thread.set_attention(true);
        self.threads.push(own.thread.clone());
    }
}

pub fn send(process: &Process, target: Target, event: Event) -> Result<()> {
    Wakeups::new(process.kernel).send(process, target, event)
}

/// Sends a process a signal that is lost if its queue is full.
pub fn notify(process: &Process, event: Event) {
    Wakeups::new(process.kernel).notify(process, event);
}

/// Sends the current thread a standard signal, as if from its own process.
pub fn raise(task: &Task, number: u32) {
    Signal::new(number)
        .map(|signal| Event::sent(signal, SI_USER.cast_signed(), sender(task)))
        .and_then(|event| send(&task.process, Target::Thread(task.tid), event))
        .expect("the LibOS raises only standard signals");
}

/// The process and user that a signal from `task` names.
pub fn sender(task: &Task) -> (u32, u32) {
    (task.pid(), task.thread.credentials().real_user())
}

impl All {
    fn post(&mut self, pid: u32, to: Target, event: Event, wakeups: &mut Wakeups) -> Result<()> {
        let (signal, limit) = (event.signal, self.shared.queue_limit);
        if let Target::Thread(tid) = to
            && !self.threads.contains_key(&tid)
            && tid != pid
        {
            return Err(error!(ESRCH, "no such thread"));
        }
        if self.shared.ending.is_some() || self.threads.is_empty() {
            return Ok(());
        }
        if signal == Signal::KILL {
            self.alert_all(wakeups);
            return self.shared.pending.push(event, limit);
        } else if SignalSet::STOPS.contains(signal) {
            self.discard(Signal::CONT.into());
        } else if signal == Signal::CONT {
            self.discard(SignalSet::STOPS);
            if self.shared.job == Job::Stopped {
                self.change_job(pid, JobChange::Continued, wakeups);
            }
            self.shared.job = Job::Running;
        }

        let is_ignored = self.shared.actions[signal.index()].effect(signal) == Effect::Ignore;
        let is_addressed = |tid: u32| !matches!(to, Target::Thread(only) if only != tid);
        let mut addressed = self.threads.iter().filter(|(tid, _)| is_addressed(**tid));
        // Its action may change before it is unblocked.
        if is_ignored && !addressed.any(|(_, own)| (own.blocked | own.awaited).contains(signal)) {
            return Ok(());
        }
        match to {
            Target::Process => {
                self.shared.pending.push(event, limit)?;
                self.choose_thread(pid, signal, wakeups);
            }
            Target::Thread(tid) => {
                // A first thread that has ended keeps its id, and takes nothing.
                if let Some(own) = self.threads.get_mut(&tid) {
                    own.pending.push(event, limit)?;
                    if own.wants(signal) {
                        wakeups.alert(own);
                    }
                }
            }
        }
        wakeups.has_arrival = true;
        Ok(())
    }

    /// Alerts a thread that would take `signal`: `preferred`, if that one would.
    fn choose_thread(&self, preferred: u32, signal: Signal, wakeups: &mut Wakeups) {
        let threads = self.threads.get(&preferred).into_iter();
        if let Some(own) = (threads.chain(self.threads.values())).find(|own| own.wants(signal)) {
            wakeups.alert(own);
        }
    }

    /// Finds other threads for those of `signals` that are pending, since one will not take them.
    pub fn retarget(&self, signals: SignalSet, wakeups: &mut Wakeups) {
        for signal in (signals & self.shared.pending.signals()).iter() {
            self.choose_thread(0, signal, wakeups);
        }
    }

    pub fn alert_all(&self, wakeups: &mut Wakeups) {
        self.threads.values().for_each(|own| wakeups.alert(own));
    }

    pub fn change_job(&mut self, pid: u32, change: JobChange, wakeups: &mut Wakeups) {
        self.shared.job = match change {
            JobChange::Stopped(_) => Job::Stopped,
            JobChange::Continued => Job::Running,
        };
        self.shared.job_change = Some(change);
        wakeups.job_changes.push((pid, change));
        self.alert_all(wakeups);
    }
}

impl Own {
    fn wants(&self, signal: Signal) -> bool {
        (!self.blocked | self.awaited).contains(signal)
    }
}
