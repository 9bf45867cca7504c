//! What threads and processes keep about signals.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use bellows_abi::call::Ending;
use bellows_rt::Mutex;
use linux_raw_sys::general::{SA_NOCLDSTOP, SA_NOCLDWAIT};

use super::action::{Action, Effect};
use super::alt_stack::AltStack;
use super::exception::LastException;
use super::number::{SIGNAL_COUNT, Signal, SignalSet};
use super::queue::{Event, Queue};
use super::sending::Wakeups;
use super::tracing::Tracing;
use crate::Task;
use crate::process::Thread;
use crate::signal::queue::MAX_QUEUED;

/// The signals of a process and of its threads.
pub struct ProcessSignals(pub(super) Mutex<All>);

pub struct All {
    pub shared: Shared,
    pub threads: BTreeMap<u32, Own>,
}

pub struct Shared {
    pub actions: [Action; SIGNAL_COUNT],
    /// Those that any thread may take. SIGKILL is always here.
    pub pending: Queue,
    /// How many real-time signals each queue takes.
    pub queue_limit: usize,
    pub job: Job,
    pub tracing: Tracing,
    /// Whether its threads must wait for a core file to be written before they end.
    pub is_dumping: bool,
    /// What its parent has yet to wait for.
    pub job_change: Option<JobChange>,
    /// Once it is set, every thread ends.
    pub ending: Option<Ending>,
    /// The thread that is in `execve`, for which the others end.
    pub survivor: Option<u32>,
    /// For each POSIX timer, that of its signal that was taken last.
    pub overruns: BTreeMap<u32, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Running,
    /// A thread has taken a signal to stop, which SIGCONT can still cancel.
    Stopping,
    Stopped,
}

#[derive(Clone, Copy)]
pub enum JobChange {
    Stopped(Signal),
    Continued,
}

/// A thread's mask, its alternate stack and the signals sent to it alone.
pub struct Own {
    pub thread: Arc<Thread>,
    pub blocked: SignalSet,
    /// The mask that a wait has set aside, for the next handler to return to.
    pub suspended_mask: Option<SignalSet>,
    /// Those that it waits for in `rt_sigtimedwait`.
    pub awaited: SignalSet,
    pub alt_stack: AltStack,
    pub last_exception: LastException,
    pub pending: Queue,
    /// Set by `exit`.
    pub ending: Option<Ending>,
    /// One that a debugger has seen, and lets it take.
    pub passed: Option<Signal>,
}

impl Default for ProcessSignals {
    fn default() -> Self {
        Self::with_actions([Action::default(); SIGNAL_COUNT])
    }
}

impl ProcessSignals {
    /// What a child starts with.
    pub fn duplicate(&self) -> Self {
        Self::with_actions(self.0.lock().shared.actions)
    }

    fn with_actions(actions: [Action; SIGNAL_COUNT]) -> Self {
        Self(Mutex::new(All {
            shared: Shared {
                actions,
                pending: Queue::default(),
                queue_limit: MAX_QUEUED,
                job: Job::Running,
                tracing: Tracing::Off,
                is_dumping: false,
                job_change: None,
                ending: None,
                survivor: None,
                overruns: BTreeMap::new(),
            },
            threads: BTreeMap::new(),
        }))
    }

    /// How the process ends, if it was told to as a whole.
    pub fn ending(&self) -> Option<Ending> {
        self.0.lock().shared.ending
    }

    pub fn set_queue_limit(&self, limit: usize) {
        self.0.lock().shared.queue_limit = limit;
    }

    pub fn is_stopped(&self) -> bool {
        self.0.lock().shared.job == Job::Stopped
    }

    pub fn with_job_change<T>(&self, work: impl FnOnce(&mut Option<JobChange>) -> T) -> T {
        work(&mut self.0.lock().shared.job_change)
    }

    fn child_action(&self) -> Action {
        self.0.lock().shared.actions[Signal::CHLD.index()]
    }

    pub fn ignores_children(&self) -> bool {
        self.child_action().is_set_to_ignore()
    }

    pub fn keeps_zombies(&self) -> bool {
        !self.ignores_children() && !self.child_action().has(SA_NOCLDWAIT)
    }

    pub fn hears_of_stops(&self) -> bool {
        !self.ignores_children() && !self.child_action().has(SA_NOCLDSTOP)
    }

    pub fn overrun(&self, timer: u32) -> Option<u32> {
        self.0.lock().shared.overruns.get(&timer).copied()
    }

    pub fn reset_overrun(&self, timer: u32) {
        self.0.lock().shared.overruns.insert(timer, 0);
    }

    pub fn forget_timer(&self, timer: u32) {
        self.0.lock().shared.overruns.remove(&timer);
    }

    /// The signals that a thread has pending, blocks, ignores and catches.
    pub fn summary(&self, tid: u32) -> [u64; 4] {
        let all = self.0.lock();
        let (pending, blocked) = (all.threads.get(&tid))
            .map(|own| (own.pending.signals(), own.blocked))
            .unwrap_or_default();
        let those = |test: fn(Action) -> bool| {
            let signals = SignalSet::ALL.iter();
            let chosen = signals.filter(|signal| test(all.shared.actions[signal.index()]));
            chosen.fold(SignalSet::EMPTY, |set, signal| set | signal.into())
        };
        [
            pending | all.shared.pending.signals(),
            blocked,
            those(Action::is_set_to_ignore),
            those(Action::has_handler),
        ]
        .map(|set| set.0)
    }
}

/// The state of one thread and its process, locked.
pub struct State<'a> {
    pub tid: u32,
    pub own: &'a mut Own,
    pub shared: &'a mut Shared,
}

impl All {
    pub fn state(&mut self, tid: u32) -> State<'_> {
        let own = self.threads.get_mut(&tid);
        State {
            tid,
            own: own.expect("a thread has signals until it ends"),
            shared: &mut self.shared,
        }
    }

    pub fn set_action(&mut self, signal: Signal, action: Action) {
        self.shared.actions[signal.index()] = action;
        if action.effect(signal) == Effect::Ignore {
            self.discard(signal.into());
        }
    }

    pub fn discard(&mut self, signals: SignalSet) {
        self.shared.pending.discard(signals);
        for own in self.threads.values_mut() {
            own.pending.discard(signals);
        }
    }
}

/// Runs `work` under the lock, and notes whether it leaves the caller anything to act on.
pub fn with_all<T>(task: &Task, work: impl FnOnce(&mut All, &mut Wakeups) -> T) -> T {
    let mut wakeups = Wakeups::new(task.kernel);
    let mut all = task.process.signals.0.lock();
    let was_open = !all.state(task.tid).blocked();
    let value = work(&mut all, &mut wakeups);
    let state = all.state(task.tid);
    task.thread.set_attention(state.needs_attention());
    let closed = was_open & state.blocked();
    all.retarget(closed, &mut wakeups);
    drop(all);
    value
}

/// The same, for work that concerns no other thread.
pub fn with_state<T>(task: &Task, work: impl FnOnce(&mut State<'_>) -> T) -> T {
    with_all(task, |all, _| work(&mut all.state(task.tid)))
}

impl State<'_> {
    pub fn blocked(&self) -> SignalSet {
        self.own.blocked
    }

    pub fn set_blocked(&mut self, signals: SignalSet) {
        self.own.blocked = signals & !SignalSet::FIXED;
    }

    /// Puts back the mask that a wait set aside, and says whether there was one.
    pub fn restore_mask(&mut self) -> bool {
        let mask = self.own.suspended_mask.take();
        mask.map(|mask| self.set_blocked(mask)).is_some()
    }

    pub fn pending(&self) -> SignalSet {
        self.own.pending.signals() | self.shared.pending.signals()
    }

    pub fn action(&self, signal: Signal) -> Action {
        self.shared.actions[signal.index()]
    }

    pub fn reset_action(&mut self, signal: Signal) {
        self.shared.actions[signal.index()].reset();
    }

    /// Sends the thread a fault, which it cannot run past: blocked or ignored, it kills.
    pub fn force(&mut self, event: Event) {
        let signal = event.signal;
        if self.blocked().contains(signal) || self.action(signal).effect(signal) == Effect::Ignore {
            self.reset_action(signal);
            self.set_blocked(self.blocked() & !SignalSet::from(signal));
        }
        (self.own.pending.push(event, usize::MAX)).expect("a standard signal always has room");
    }

    pub fn take(&mut self, wanted: SignalSet) -> Option<Event> {
        let event = (self.own.pending.take(wanted)).or_else(|| self.shared.pending.take(wanted))?;
        if let Some((timer, overrun)) = event.timer()
            && let Some(last) = self.shared.overruns.get_mut(&timer)
        {
            *last = overrun;
        }
        Some(event)
    }

    /// How the thread ends, if it has been told to.
    pub fn ending(&self) -> Option<Ending> {
        let is_displaced = self.shared.survivor.is_some_and(|tid| tid != self.tid);
        let displaced = is_displaced.then_some(Ending::Exited(0));
        self.shared.ending.or(self.own.ending).or(displaced)
    }

    pub fn is_killed(&self) -> bool {
        self.ending().is_some() || self.pending().contains(Signal::KILL)
    }

    pub fn needs_attention(&self) -> bool {
        self.is_killed()
            || self.shared.job == Job::Stopped
            || self.shared.tracing == Tracing::Halted
            || self.pending() & !self.blocked() != SignalSet::EMPTY
    }
}
