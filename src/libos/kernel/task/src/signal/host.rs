//! The signals that the host forwards.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_abi::entry::REQUEST_SIGNAL;
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_rt::{executor, host_signals};

use super::number::Signal;
use super::queue::Event;
use super::sending::notify;
use crate::process::{FIRST_PID, INIT_PID, Process, Recipients};
use crate::terminal::signal_group;
use crate::{Kernel, process};

/// How often [`end_run`] kills every process, since a child that is being forked can miss it.
const SWEEPS: u32 = 100;
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// The task that passes them on, as a terminal would.
pub async fn forward_from_host(kernel: &'static Kernel) {
    loop {
        let Ok(signal) = Signal::new(host_signals::next().await) else {
            continue;
        };
        if signal == Signal::KILL {
            return end_run(kernel).await;
        }
        if signal.number() == REQUEST_SIGNAL {
            kernel.supervisor.take_requests(kernel);
            continue;
        }
        let signal = match signal {
            Signal::TERM => stop_signal(kernel),
            _ if signal_terminal(kernel, INIT_PID, signal).is_ok() => continue,
            Signal::TSTP | Signal::WINCH if !is_listed(kernel, signal.number()) => continue,
            _ => signal,
        };
        let is_for_group =
            matches!(signal, Signal::INT | Signal::QUIT) && signal != stop_signal(kernel);
        let first = if is_for_group {
            Recipients::GroupOf(FIRST_PID)
        } else {
            Recipients::One(FIRST_PID)
        };
        let mut processes = process::recipients(kernel, first);
        if processes.is_empty() {
            processes = process::recipients(kernel, Recipients::AllBut(INIT_PID));
        }
        send_from_host(&processes, signal);
    }
}

/// Kills every process. The last to go writes its shared mappings back and commits. One that is stuck in a host
/// call must not keep the stores from that commit.
pub async fn end_run(kernel: &'static Kernel) {
    for _ in 0..SWEEPS {
        let all = process::recipients(kernel, Recipients::AllBut(INIT_PID));
        send_from_host(&all, Signal::KILL);
        executor::sleep(SWEEP_PAUSE).await;
    }
    process::finish(kernel, Signal::KILL.ending())
}

/// Sends a signal that the host is allowed to send.
pub fn send_from_host(processes: &[Arc<Process>], signal: Signal) {
    for process in processes {
        notify(process, Event::from_kernel(signal));
        // The host has no other way to continue it.
        if process.signals.is_stopped() {
            notify(process, Event::from_kernel(Signal::CONT));
        }
    }
}

/// Whether `process.host_signals` has this signal.
pub fn is_listed(kernel: &Kernel, signal: u32) -> bool {
    let mut listed = kernel.config.host_rights.signals.iter();
    listed.any(|&it| u32::from(it) == signal)
}

/// What the host's SIGTERM becomes for a program that the host started.
pub fn stop_signal(kernel: &Kernel) -> Signal {
    Signal::new(kernel.config.stop_signal.into()).unwrap_or(Signal::TERM)
}

/// Passes a signal of the host's terminal to the foreground group of the session that has it. It
/// fails for any other signal, and for a SIGTSTP that no shell would notice.
pub fn signal_terminal(kernel: &Kernel, session: u32, signal: Signal) -> Result<()> {
    const REFUSED: Error = error!(ENOTTY, "no job of a terminal takes that signal");
    let table = kernel.processes.lock();
    let terminal = table.terminals.get(&session).filter(|it| it.is_hosts());
    let group = terminal.ok_or(REFUSED)?.foreground();
    let is_meant = match signal {
        Signal::INT | Signal::QUIT | Signal::WINCH => table.members(group).next().is_some(),
        Signal::TSTP => !table.is_orphaned(group),
        _ => false,
    };
    drop(table);
    is_meant
        .then(|| signal_group(kernel, group, signal))
        .ok_or(REFUSED)
}
