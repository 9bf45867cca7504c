//! Holding a process still after a fatal signal, so that it can be described.

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use bellows_abi::inspect::Registers;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::time::Deadline;
use bellows_base::wait::WaiterExt;
use bellows_rt::thread;
use bellows_rt::user::Context;
use linux_raw_sys::general::RLIMIT_CORE;

use super::control::live_threads;
use super::stops::registers_of;
use crate::Task;
use crate::signal::number::SignalSet;
use crate::signal::{Event, Signal};

/// How long a core file waits for the registers of a thread that is in a host call.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// The death of a process by a signal that can leave a core file.
pub struct Crash {
    pub event: Event,
    /// The thread that took the signal, and then the others if a core file is wanted.
    pub threads: Vec<(u32, Registers)>,
    pub wants_core: bool,
}

pub fn wants_core(task: &Task, signal: Signal) -> bool {
    SignalSet::DUMPING.contains(signal)
        && task.process.limits.soft(RLIMIT_CORE) >= PAGE_SIZE as u64
        && task.process.is_dumpable.load(Relaxed)
}

/// No signal ends this wait, since every thread is already ending.
fn poll_while(task: &Task, must_wait: impl Fn() -> bool) {
    task.blocking(|| {
        while must_wait() {
            thread::park(Some(POLL));
        }
    });
}

/// Leaves the calling thread's registers for a core file, and waits until that is written.
#[cold]
pub fn await_dump(task: &Task, context: &Context) {
    let registers = registers_of(task, context);
    task.process
        .last_registers
        .lock()
        .push((task.tid, registers));
    poll_while(task, || task.process.signals.is_dumping());
}

/// For the thread whose signal ends the process.
pub fn report_crash(task: &Task, context: &Context, event: Event, wants_core: bool) {
    if !SignalSet::DUMPING.contains(event.signal) {
        return;
    }
    let process = &task.process;
    let mut threads = vec![(task.tid, registers_of(task, context))];
    if wants_core {
        let deadline = Deadline::after(PATIENCE);
        poll_while(task, || {
            let others = live_threads(process).len() - 1;
            process.last_registers.lock().len() < others && !deadline.remaining().is_zero()
        });
        threads.append(&mut process.last_registers.lock());
    }
    let has_dumped = task.kernel.supervisor.note_crash(
        task,
        &Crash {
            event,
            threads,
            wants_core,
        },
    );
    process.has_dumped_core.store(has_dumped, Relaxed);
    process.signals.end_dump();
}
