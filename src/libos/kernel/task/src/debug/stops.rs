//! How a traced thread stops, and goes on.

use core::sync::atomic::Ordering::SeqCst;

use bellows_abi::inspect::{Cause, FXSAVE_LEN, Registers, Stop};
use bellows_base::user::address_in;
use bellows_rt::cpu;
use bellows_rt::cpu::VectorState;
use bellows_rt::user::Context;
use zerocopy::transmute;

use super::breakpoints::Purpose;
use super::{Paused, Tracee};
use crate::Task;
use crate::signal::{Signal, Wakeups, tracing};

/// Why a thread comes to pause.
#[derive(Clone, Copy)]
enum Occasion {
    /// The process was halted.
    Halt,
    Signal(Signal),
    Int3,
}

/// The calling thread's, as a debugger sees them.
pub(super) fn registers_of(task: &Task, context: &Context) -> Registers {
    let mut general: [usize; 18] = transmute!(context.registers);
    general[Registers::RIP] = task.memory().original_address(general[Registers::RIP]);
    Registers {
        general,
        fs_base: cpu::fs_base(),
        fxsave: VectorState::capture(context).0[..FXSAVE_LEN].to_vec(),
    }
}

fn install(registers: &Registers, context: &mut Context) {
    context.registers = transmute!(registers.general);
    cpu::set_fs_base(registers.fs_base);
    let mut vectors = VectorState::capture(context);
    vectors.0[..FXSAVE_LEN].copy_from_slice(&registers.fxsave);
    vectors.install(context);
}

/// Moves a thread out of a stub whose site is no longer patched, and so may have a breakpoint, or
/// into one whose site is.
pub fn leave_unused_stub(task: &Task, context: &mut Context) {
    let (memory, rip) = (task.memory(), address_in(context.registers.rip).0);
    context.registers.rip = memory.running_address(memory.original_address(rip)) as u64;
}

/// Pauses because the process is halted, or to show the debugger a signal.
#[cold]
pub fn pause(task: &Task, context: &mut Context, signal: Option<Signal>) {
    if let Some(tracee) = task.process.tracee() {
        tracee.pause(
            task,
            context,
            signal.map_or(Occasion::Halt, Occasion::Signal),
        );
    }
}

/// Pauses if the `int3` that the thread is at is a debugger's, and says whether it was.
pub fn stop_at_breakpoint(task: &Task, context: &mut Context) -> bool {
    let tracee = task.process.tracee();
    tracee.is_some_and(|it| it.pause(task, context, Occasion::Int3))
}

/// Whether a debugger may have changed the instruction that has just trapped. If so, it is run again.
pub fn is_stale_trap(task: &Task) -> bool {
    let changes = &task.kernel.code_changes;
    let (under_way, done) = (changes.under_way.load(SeqCst), changes.done.load(SeqCst));
    task.code_changes.replace(done) != done || under_way > 0
}

impl Tracee {
    /// Says whether there was still a reason to.
    fn pause(&self, task: &Task, context: &mut Context, occasion: Occasion) -> bool {
        let registers = registers_of(task, context);
        if !self.enrol(task, &registers, occasion) {
            return false;
        }
        self.changes.notify_all();
        let has_verdict = || {
            self.state
                .lock()
                .paused
                .get(&task.tid)
                .is_none_or(|it| it.verdict.is_some())
        };
        _ = task.wait_killably(&self.changes, has_verdict);
        let Some(paused) = self.state.lock().paused.remove(&task.tid) else {
            return true;
        };
        if paused.registers.general != registers.general {
            task.rewound.set(None);
            task.cut_deadline.set(None);
        }
        install(&paused.registers, context);
        leave_unused_stub(task, context);
        tracing::pass(task, paused.held, paused.verdict.flatten());
        true
    }

    /// A thread that finds the process halted keeps its own cause, and comes upon it again later.
    fn enrol(&self, task: &Task, registers: &Registers, occasion: Occasion) -> bool {
        let mut wakeups = Wakeups::new(task.kernel);
        let mut state = self.state.lock();
        let cause = match occasion {
            _ if !state.traces(&task.process) => return false,
            Occasion::Halt if state.halted.is_none() => return false,
            Occasion::Halt => None,
            Occasion::Signal(signal) => Some(Cause::Signal(signal.byte())),
            Occasion::Int3 => match state.breakpoints.purpose(registers.general[Registers::RIP]) {
                None => return false,
                Some(Purpose::Asked) => Some(Cause::Breakpoint),
                Some(Purpose::Step) => (state.stepping == Some(task.tid)).then_some(Cause::Step),
            },
        };
        let mut held = None;
        if let Some(cause) = cause.filter(|_| state.halted.is_none()) {
            state.halt(
                Stop {
                    tid: task.tid,
                    cause,
                },
                &mut wakeups,
            );
            if let Occasion::Signal(signal) = occasion {
                held = Some(signal);
            }
        }
        let registers = registers.clone();
        state.paused.insert(
            task.tid,
            Paused {
                registers,
                held,
                verdict: None,
            },
        );
        true
    }
}
