//! What a debugger changes about signals.

use super::number::Signal;
use super::queue::Event;
use super::sending::Wakeups;
use super::state::{ProcessSignals, with_state};
use crate::Task;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracing {
    Off,
    /// A thread stops before it takes a signal.
    Running,
    /// Every thread stops.
    Halted,
}

impl ProcessSignals {
    pub(crate) fn is_traced(&self) -> bool {
        self.0.lock().shared.tracing != Tracing::Off
    }

    pub(crate) fn set_tracing(&self, tracing: Tracing, wakeups: &mut Wakeups) {
        let mut all = self.0.lock();
        all.shared.tracing = tracing;
        if tracing == Tracing::Halted {
            all.alert_all(wakeups);
        }
    }
}

/// Has a thread take the signal that a debugger has `given`, in place of the one that it `held`.
pub fn pass(task: &Task, held: Option<Signal>, given: Option<Signal>) {
    with_state(task, |state| {
        if held != given {
            held.and_then(|signal| state.take(signal.into()));
            if let Some(signal) = given {
                _ = state
                    .own
                    .pending
                    .push(Event::from_kernel(signal), usize::MAX);
            }
        }
        state.own.passed = given.or(state.own.passed);
    });
}
