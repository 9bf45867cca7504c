//! The debugger's side. It runs on a thread that belongs to no process.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::inspect::{Cause, FXSAVE_LEN, Registers, Resume, Stop};
use bellows_base::errno::Result;
use bellows_base::user::USER_END;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_mm::{AddressSpace, Turn};
use bellows_rt::{Mutex, clock};

use super::breakpoints::Purpose;
use super::{Breakpoints, Paused, State, Tracee};
use crate::process::Process;
use crate::process::table::NO_PROCESS;
use crate::signal::tracing::Tracing;
use crate::signal::{Signal, Wakeups};
use crate::{Kernel, process};

/// How long a stop waits for threads that cannot pause, such as the parent of a `vfork`.
const PATIENCE: Duration = Duration::from_secs(1);
const INTERRUPTED: Stop = Stop {
    tid: 0,
    cause: Cause::Interrupted,
};

impl Tracee {
    /// Traces a process, and halts it.
    pub fn attach(kernel: &'static Kernel, pid: u32) -> Result<Arc<Self>> {
        let process = process::find(kernel, pid)?;
        let tracee = Arc::new(Self {
            state: Mutex::new(State {
                process: Some(process.clone()),
                halted: None,
                stop: None,
                paused: BTreeMap::new(),
                breakpoints: Breakpoints::default(),
                stepping: None,
                follows_child: false,
            }),
            changes: WaitQueue::new(),
        });
        let mut wakeups = Wakeups::new(kernel);
        let mut state = tracee.state.lock();
        let is_own = Arc::ptr_eq(
            process.tracee.lock().get_or_insert_with(|| tracee.clone()),
            &tracee,
        );
        ensure!(is_own, EPERM, "another debugger has the process");
        // Its last thread may have looked for a debugger just before.
        if live_threads(&process).is_empty() {
            state.release(&mut wakeups);
            return Err(NO_PROCESS);
        }
        state.halt(INTERRUPTED, &mut wakeups);
        drop(state);
        Ok(tracee)
    }

    pub fn process(&self) -> Result<Arc<Process>> {
        self.state.lock().process.clone().ok_or(NO_PROCESS)
    }

    fn in_memory<T>(
        &self,
        work: impl FnOnce(&mut State, &Kernel, &AddressSpace) -> Result<T>,
    ) -> Result<T> {
        let process = self.process()?;
        let turn = Turn::new(process.memory().ok_or(NO_PROCESS)?);
        turn.take();
        let mut state = self.state.lock();
        ensure!(
            state.traces(&process) && !turn.space().is_out_of_memory(),
            ESRCH,
            "the process is gone"
        );
        work(&mut state, process.kernel, turn.space())
    }

    pub fn detach(&self) {
        while let Ok(process) = self.process() {
            let turn = process.memory().map(Turn::new).inspect(Turn::take);
            let mut wakeups = Wakeups::new(process.kernel);
            let mut state = self.state.lock();
            // It may have followed a child meanwhile.
            if state.traces(&process) {
                if let Some(turn) = &turn {
                    core::mem::take(&mut state.breakpoints)
                        .remove_all(process.kernel, turn.space());
                }
                state.release(&mut wakeups);
            }
        }
        self.changes.notify_all();
    }

    pub fn interrupt(&self) -> Result<()> {
        let mut wakeups = Wakeups::new(self.process()?.kernel);
        let mut state = self.state.lock();
        if state.halted.is_none() {
            state.halt(INTERRUPTED, &mut wakeups);
        }
        Ok(())
    }

    /// The reason for the halt, once the threads have paused.
    pub fn take_stop(&self) -> Option<Stop> {
        let mut state = self.state.lock();
        let (stop, since) = (state.stop?, state.halted?);
        if matches!(stop.cause, Cause::Ended(_)) {
            return state.stop.take();
        }
        let live = live_threads(state.process.as_ref()?);
        let waiting: Vec<_> = state.waiting().map(|(tid, _)| tid).collect();
        let tid = *waiting
            .iter()
            .find(|&&tid| tid == stop.tid)
            .or(waiting.first())?;
        let is_late = clock::uptime().abs_diff(since) > PATIENCE;
        let is_due = is_late || live.iter().all(|tid| waiting.binary_search(tid).is_ok());
        state
            .stop
            .take_if(|_| is_due)
            .map(|stop| Stop { tid, ..stop })
    }

    pub fn threads(&self) -> Vec<u32> {
        self.state.lock().waiting().map(|(tid, _)| tid).collect()
    }

    fn with_thread<T>(&self, tid: u32, work: impl FnOnce(&mut Paused) -> T) -> Result<T> {
        let mut state = self.state.lock();
        let thread = state.paused.get_mut(&tid).filter(|it| it.verdict.is_none());
        thread
            .map(work)
            .ok_or(error!(ESRCH, "no such thread is stopped"))
    }

    pub fn registers(&self, tid: u32) -> Result<Registers> {
        self.with_thread(tid, |thread| thread.registers.clone())
    }

    pub fn set_registers(&self, tid: u32, registers: Registers) -> Result<()> {
        let is_valid = registers.fs_base < USER_END && registers.fxsave.len() == FXSAVE_LEN;
        ensure!(is_valid, EINVAL, "no thread can have such registers");
        self.with_thread(tid, |thread| thread.registers = registers)
    }

    /// Has `read` fill `into` from `address`, hides the breakpoints there, and returns its count.
    pub fn read(
        &self,
        address: usize,
        into: &mut [u8],
        read: fn(&AddressSpace, usize, &mut [u8]) -> usize,
    ) -> Result<usize> {
        self.in_memory(|state, _, memory| {
            let count = read(memory, address, into);
            state.breakpoints.hide(address, &mut into[..count]);
            Ok(count)
        })
    }

    pub fn write(&self, address: usize, mut bytes: Vec<u8>) -> Result<()> {
        self.in_memory(|state, kernel, memory| {
            state.breakpoints.write(kernel, memory, address, &mut bytes)
        })
    }

    pub fn set_breakpoint(&self, address: usize) -> Result<()> {
        self.in_memory(|state, kernel, memory| {
            state
                .breakpoints
                .set(kernel, memory, address, Purpose::Asked)
        })
    }

    pub fn clear_breakpoint(&self, address: usize) -> Result<()> {
        self.in_memory(|state, kernel, memory| {
            state
                .breakpoints
                .remove(kernel, memory, |at, _| at == address);
            Ok(())
        })
    }

    pub fn follow_child(&self, follows: bool) {
        self.state.lock().follows_child = follows;
    }

    /// It does nothing if the process has ended meanwhile, which the debugger hears next.
    pub fn resume(&self, resume: &Resume) -> Result<()> {
        let mut wakeups = Wakeups::new(self.process()?.kernel);
        let prepared = self.in_memory(|state, kernel, memory| {
            state
                .breakpoints
                .remove(kernel, memory, |_, purpose| purpose == Purpose::Step);
            state.stepping = resume.step.as_ref().map(|&(tid, _)| tid);
            for &target in resume.step.iter().flat_map(|(_, targets)| targets) {
                // A jump to where there is no code stops by its signal.
                _ = state.breakpoints.set(kernel, memory, target, Purpose::Step);
            }
            Ok(())
        });
        let mut state = self.state.lock();
        if prepared.is_err() || state.stop.is_some() {
            return Ok(());
        }
        state.halted = None;
        state.set_tracing(Tracing::Running, &mut wakeups);
        for (tid, thread) in state.waiting() {
            thread.verdict = match resume.threads.iter().find(|&&(named, _)| named == tid) {
                Some((_, signal)) => Some(signal.and_then(|it| Signal::new(it.into()).ok())),
                None => resume.others.then_some(None),
            };
        }
        drop(state);
        self.changes.notify_all();
        Ok(())
    }
}

pub(super) fn live_threads(process: &Process) -> Vec<u32> {
    let table = process.kernel.processes.lock();
    let entry = table.get(process.pid).into_iter();
    entry.flat_map(|it| it.threads.keys().copied()).collect()
}
