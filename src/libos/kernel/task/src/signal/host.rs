//! The signals that the host forwards.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_rt::{executor, host_signals};

use super::number::Signal;
use super::queue::Event;
use super::sending::notify;
use crate::process::{FIRST_PID, INIT_PID, Process, Recipients};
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
        let mut processes: Vec<_> = process::recipients(
            kernel,
            match signal {
                Signal::INT | Signal::QUIT => Recipients::GroupOf(FIRST_PID),
                _ => Recipients::One(FIRST_PID),
            },
        );
        if processes.is_empty() {
            processes = process::recipients(kernel, Recipients::AllBut(INIT_PID));
        }
        send_from_host(&processes, signal);
    }
}

/// The last process to go writes its shared mappings back and commits. One that is stuck in a host
/// call must not keep the stores from that commit.
async fn end_run(kernel: &'static Kernel) {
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
