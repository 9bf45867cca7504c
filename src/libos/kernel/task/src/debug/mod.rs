//! Debuggers and crashes.
//!
//! A debugger holds a [`Tracee`]. When a thread of its process comes to a breakpoint or a signal, the
//! process is *halted*: each thread is interrupted as by a signal, leaves its registers with the
//! tracee, and waits for the debugger's verdict. A call that it was blocked in is made again.
//!
//! A tracee's lock is held while memory is written, so whoever needs both takes the turn first.

mod breakpoints;
mod control;
mod crash;
mod lifetime;
mod stops;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::time::Duration;

use bellows_abi::inspect::{Registers, Stop};
use bellows_base::wait::WaitQueue;
use bellows_rt::{Mutex, clock};

pub(crate) use self::breakpoints::{Breakpoints, CodeChanges};
pub use self::crash::Crash;
pub(crate) use self::crash::{await_dump, report_crash, wants_core};
pub(crate) use self::lifetime::{note_exec, note_exit, note_fork, note_vfork, note_vfork_end};
pub use self::stops::{is_stale_trap, stop_at_breakpoint};
pub(crate) use self::stops::{leave_unused_stub, pause};
use crate::process::Process;
use crate::signal::tracing::Tracing;
use crate::signal::{Signal, Wakeups};

/// What a debugger and the threads of its process share.
pub struct Tracee {
    state: Mutex<State>,
    /// Notified when a thread pauses or is given a verdict, and when the process ends.
    pub changes: WaitQueue,
}

struct State {
    /// `None` once the debugger has let go.
    process: Option<Arc<Process>>,
    /// The uptime at which it was halted, if it is.
    halted: Option<Duration>,
    /// Why, until the debugger has heard.
    stop: Option<Stop>,
    paused: BTreeMap<u32, Paused>,
    breakpoints: Breakpoints,
    /// The thread for which a step's breakpoints are meant.
    stepping: Option<u32>,
    follows_child: bool,
}

/// A thread that waits for the debugger.
struct Paused {
    registers: Registers,
    /// The signal that the debugger was shown.
    held: Option<Signal>,
    /// Once it may go on, the signal that it is to take.
    verdict: Option<Option<Signal>>,
}

impl Process {
    fn tracee(&self) -> Option<Arc<Tracee>> {
        self.tracee.lock().clone()
    }
}

impl State {
    fn traces(&self, process: &Process) -> bool {
        self.process
            .as_ref()
            .is_some_and(|it| core::ptr::eq(&**it, process))
    }

    fn set_tracing(&self, tracing: Tracing, wakeups: &mut Wakeups) {
        if let Some(process) = &self.process {
            process.signals.set_tracing(tracing, wakeups);
        }
    }

    fn halt(&mut self, stop: Stop, wakeups: &mut Wakeups) {
        (self.stop, self.halted) = (Some(stop), Some(clock::uptime()));
        self.set_tracing(Tracing::Halted, wakeups);
    }

    /// Lets the process run on with no debugger. Its signals are taken as if it never had one.
    fn release(&mut self, wakeups: &mut Wakeups) {
        self.set_tracing(Tracing::Off, wakeups);
        if let Some(process) = self.process.take() {
            *process.tracee.lock() = None;
        }
        for thread in self.paused.values_mut() {
            thread.verdict.get_or_insert(thread.held);
        }
    }

    /// The threads that the debugger can look at.
    fn waiting(&mut self) -> impl Iterator<Item = (u32, &mut Paused)> {
        let all = self.paused.iter_mut().map(|(&tid, thread)| (tid, thread));
        all.filter(|(_, thread)| thread.verdict.is_none())
    }
}
