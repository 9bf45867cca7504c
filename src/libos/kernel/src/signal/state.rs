//! What threads and processes keep about signals, and sleeping until one comes.

use core::sync::atomic::{AtomicU32, Ordering};

use bellows_rt::{Mutex, park};
use linux_raw_sys::general::SI_USER;

use super::action::{Action, Effect};
use super::alt_stack::AltStack;
use super::exception::LastException;
use super::number::{SIGNAL_COUNT, Signal, SignalSet};
use super::queue::{Event, Queue};
use crate::errno::{Error, Result, error};
use crate::task::Task;
use crate::time::Deadline;

pub const INTERRUPTED: Error = error!(EINTR, "a signal came");

const QUIET: u32 = 0;
const ALERTED: u32 = 1;

/// A process's actions, and the signals that any of its threads may take.
pub struct ProcessSignals(Mutex<Shared>);

pub(super) struct Shared {
    actions: [Action; SIGNAL_COUNT],
    pending: Queue,
}

impl ProcessSignals {
    pub fn new() -> Self {
        let actions = [Action::default(); SIGNAL_COUNT];
        Self(Mutex::new(Shared {
            actions,
            pending: Queue::default(),
        }))
    }
}

/// A thread's mask, its alternate stack and the signals sent to it alone.
pub struct ThreadSignals {
    own: Mutex<Own>,
    /// [`ALERTED`] whenever there may be something to deliver. The thread sleeps on it.
    attention: AtomicU32,
}

pub(super) struct Own {
    blocked: SignalSet,
    /// The mask that `rt_sigsuspend` set aside, for the next handler to return to.
    pub suspended_mask: Option<SignalSet>,
    pub alt_stack: AltStack,
    pub last_exception: LastException,
    pending: Queue,
}

impl ThreadSignals {
    pub fn new() -> Self {
        let own = Own {
            blocked: SignalSet::EMPTY,
            suspended_mask: None,
            alt_stack: AltStack::DISABLED,
            last_exception: LastException::default(),
            pending: Queue::default(),
        };
        Self {
            own: Mutex::new(own),
            attention: AtomicU32::new(QUIET),
        }
    }

    /// Whether to call [`super::deliver`] before the program resumes.
    pub fn need_attention(&self) -> bool {
        self.attention.load(Ordering::Relaxed) == ALERTED
    }
}

/// Whom a signal is for.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Thread,
    Process,
}

/// The state of the current thread and its process, locked.
pub(super) struct State<'a> {
    pub own: &'a mut Own,
    shared: &'a mut Shared,
}

/// Runs `work` under both locks, and notes whether it leaves anything to deliver.
pub(super) fn with_state<T>(task: &Task, work: impl FnOnce(&mut State<'_>) -> T) -> T {
    let mut own = task.signals.own.lock();
    let mut shared = task.process.signals.0.lock();
    let mut state = State {
        own: &mut own,
        shared: &mut shared,
    };
    let value = work(&mut state);
    let attention = if state.has_deliverable() {
        ALERTED
    } else {
        QUIET
    };
    task.signals.attention.store(attention, Ordering::Relaxed);
    value
}

impl State<'_> {
    pub fn blocked(&self) -> SignalSet {
        self.own.blocked
    }

    pub fn set_blocked(&mut self, signals: SignalSet) {
        self.own.blocked = signals & !SignalSet::FIXED;
    }

    pub fn pending(&self) -> SignalSet {
        self.own.pending.signals() | self.shared.pending.signals()
    }

    pub fn action(&self, signal: Signal) -> Action {
        self.shared.actions[signal.index()]
    }

    pub fn set_action(&mut self, signal: Signal, action: Action) {
        self.shared.actions[signal.index()] = action;
        if action.effect(signal) == Effect::Ignore {
            self.discard(signal.into());
        }
    }

    pub fn reset_action(&mut self, signal: Signal) {
        self.shared.actions[signal.index()].reset();
    }

    pub fn send(&mut self, target: Target, event: Event) -> Result<()> {
        if SignalSet::STOPS.contains(event.signal) {
            self.discard(Signal::CONT.into());
        } else if event.signal == Signal::CONT {
            self.discard(SignalSet::STOPS);
        }
        match target {
            Target::Thread => self.own.pending.push(event),
            Target::Process => self.shared.pending.push(event),
        }
    }

    /// Sends the thread a fault, which it cannot run past: blocked or ignored, it kills.
    pub fn force(&mut self, event: Event) {
        let signal = event.signal;
        if self.blocked().contains(signal) || self.action(signal).effect(signal) == Effect::Ignore {
            self.reset_action(signal);
            self.set_blocked(self.blocked() & !SignalSet::from(signal));
        }
        self.send(Target::Thread, event)
            .expect("a standard signal always has room");
    }

    pub fn take(&mut self, wanted: SignalSet) -> Option<Event> {
        self.own
            .pending
            .take(wanted)
            .or_else(|| self.shared.pending.take(wanted))
    }

    fn discard(&mut self, signals: SignalSet) {
        self.own.pending.discard(signals);
        self.shared.pending.discard(signals);
    }

    /// An ignored signal stays pending only while it is blocked, so this drops the others.
    fn has_deliverable(&mut self) -> bool {
        while let Some(signal) = (self.pending() & !self.blocked()).first() {
            if self.action(signal).effect(signal) != Effect::Ignore {
                return true;
            }
            self.discard(signal.into());
        }
        false
    }
}

/// Sends the current thread a standard signal, as if from its own process.
pub fn raise(task: &Task, number: u32) {
    Signal::new(number)
        .map(|signal| Event::sent(signal, SI_USER.cast_signed(), task.process.pid))
        .and_then(|event| with_state(task, |state| state.send(Target::Thread, event)))
        .expect("the LibOS raises only standard signals");
}

/// Why a sleep ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Woken {
    ByDeadline,
    BySignal,
}

/// Sleeps, using no processor time. The host can end a wait early, so only the clock counts.
pub fn sleep(task: &Task, deadline: Option<Deadline>) -> Woken {
    while !task.signals.need_attention() {
        let remaining = deadline.map(|deadline| deadline.remaining(task));
        if remaining.is_some_and(|time| time.is_zero()) {
            return Woken::ByDeadline;
        }
        park::wait(&task.signals.attention, QUIET, remaining);
    }
    Woken::BySignal
}
