//! Acting on signals as a thread returns to the program, and returning from handlers.

use core::ops::ControlFlow;

use bellows_abi::call::Ending;
use bellows_base::errno::{Error, INTERRUPTED, RESTART, RESTART_ALWAYS};
use bellows_base::user::address_in;
use bellows_base::wait::WaiterExt;
use bellows_rt::logging;
use bellows_rt::user::Context;
use linux_raw_sys::general::{SA_NODEFER, SA_RESETHAND, SA_RESTART};

use super::action::{Action, Effect};
use super::alt_stack::AltStack;
use super::frame;
use super::frame::Saved;
use super::lifetime::{decide_end, end_process};
use super::number::Signal;
use super::queue::Event;
use super::state::{Job, JobChange, State, with_all, with_state};
use super::tracing::Tracing;
use crate::process::FIRST_PID;
use crate::{Task, debug, process};

/// What a thread has to do next.
#[derive(Clone, Copy)]
enum Step {
    Resume,
    End(Ending),
    Stop(Signal),
    StayStopped,
    /// Take this signal, which kills or has a handler. No other thread can take it first.
    Take(Signal, Action),
    /// Stop for a debugger, and show it this signal, which stays pending.
    Pause(Option<Signal>),
    AwaitDump,
}

fn next_step(state: &mut State<'_>) -> Step {
    if state.shared.is_dumping {
        return Step::AwaitDump;
    } else if let Some(ending) = state.ending() {
        return Step::End(ending);
    } else if state.is_killed() {
        return Step::Take(Signal::KILL, Action::default());
    } else if state.shared.tracing == Tracing::Halted {
        return Step::Pause(None);
    } else if state.shared.job == Job::Stopped {
        return Step::StayStopped;
    }
    loop {
        let open = !state.blocked();
        if (state.own.pending.signals() & open).first().is_none()
            && let Some(event) = state.shared.pending.take(open)
        {
            state.own.pending.put(event);
        }
        let Some(signal) = (state.own.pending.signals() & open).first() else {
            return Step::Resume;
        };
        let action = state.action(signal);
        let is_unseen = state.shared.tracing != Tracing::Off && state.own.passed != Some(signal);
        match action.effect(signal) {
            Effect::Kill | Effect::Handle if is_unseen => return Step::Pause(Some(signal)),
            Effect::Kill | Effect::Handle => return Step::Take(signal, action),
            Effect::Ignore => _ = state.take(signal.into()),
            Effect::Stop => {
                state.take(signal.into());
                state.shared.job = Job::Stopping;
                return Step::Stop(signal);
            }
        }
    }
}

/// Deals with stops and ignored signals, which the program does not see, and gives the next step.
fn settle(task: &Task) -> Step {
    loop {
        match with_state(task, next_step) {
            Step::Stop(signal) => stop(task, signal),
            Step::StayStopped => task.blocking(|| task.kernel.io.park(&task.turn, None)),
            step => return step,
        }
    }
}

fn stop(task: &Task, signal: Signal) {
    if signal != Signal::STOP && process::is_orphaned(task) {
        return;
    }
    if task.pid() == FIRST_PID && process::living(task.kernel) == 1 {
        logging::tell_user(format_args!("stopped by {signal}"));
    }
    with_all(task, |all, wakeups| {
        if all.shared.job == Job::Stopping {
            all.change_job(task.pid(), JobChange::Stopped(signal), wakeups);
        }
    });
}

/// Whether a wait must end. It may first stay stopped for a while.
pub fn is_interrupted(task: &Task) -> bool {
    !matches!(settle(task), Step::Resume)
}

pub fn is_killed(task: &Task) -> bool {
    with_state(task, |state| state.is_killed())
}

/// Whether a call that failed with `error`, and would return to `resume`, is to be made again.
pub fn restarts(task: &Task, error: Error, resume: u64) -> bool {
    // A mask may have been set aside, which delivery puts back.
    task.has_pending_work.set(true);
    if error != RESTART && error != INTERRUPTED {
        task.cut_deadline.set(None);
        return error == RESTART_ALWAYS;
    }
    match settle(task) {
        Step::Take(_, action) => restarts_after(error, action),
        Step::Pause(_) => {
            task.rewound.set(Some((error, resume)));
            true
        }
        _ => true,
    }
}

fn restarts_after(error: Error, action: Action) -> bool {
    error == RESTART && action.has(SA_RESTART)
}

/// Takes every signal that is not blocked, and breaks if the thread must end. Handlers nest, so
/// the last one taken runs first.
pub fn deliver(task: &Task, context: &mut Context) -> ControlFlow<Ending> {
    loop {
        match settle(task) {
            Step::End(ending) => return ControlFlow::Break(ending),
            Step::Take(signal, _) => take(task, context, signal),
            Step::Pause(signal) => debug::pause(task, context, signal),
            Step::AwaitDump => debug::await_dump(task, context),
            _ if with_state(task, |state| state.restore_mask()) => {}
            _ => {
                task.rewound.set(None);
                return ControlFlow::Continue(());
            }
        }
    }
}

fn take(task: &Task, context: &mut Context, signal: Signal) {
    let taken = with_state(task, |state| {
        let (event, action) = (state.take(signal.into())?, state.action(signal));
        state.own.passed.take_if(|passed| *passed == signal);
        if action.has(SA_RESETHAND) && action.has_handler() {
            state.reset_action(signal);
        }
        Some((event, action))
    });
    // Another thread may have changed the action, or discarded the signal.
    let Some((event, action)) = taken else { return };
    match action.effect(signal) {
        Effect::Kill => die(task, context, event),
        Effect::Handle => enter_handler(task, context, event, action),
        Effect::Ignore | Effect::Stop => {}
    }
}

fn enter_handler(task: &Task, context: &mut Context, event: Event, action: Action) {
    task.cut_deadline.set(None);
    if let Some((error, resume)) = task.rewound.take()
        && !restarts_after(error, action)
    {
        context.registers.rip = resume;
        context.registers.rax = u64::from(error.errno).wrapping_neg();
    }
    let (saved, exception) = with_state(task, |state| {
        let mask = state.own.suspended_mask.unwrap_or(state.blocked());
        (
            Saved {
                mask,
                alt_stack: state.own.alt_stack,
            },
            state.own.last_exception,
        )
    });
    if let Err(error) = frame::push(task.memory(), context, event, action, &saved, exception) {
        log::debug!("no frame for {}: {}", event.signal, error.reason);
        if task.memory().is_out_of_memory() {
            end_process(task, Signal::KILL.ending());
            return;
        }
        if event.signal == Signal::SEGV {
            return die(task, context, event);
        }
        // Its handler may have a stack that works.
        return force_segv(task);
    }
    with_state(task, |state| {
        state.own.suspended_mask = None;
        state.set_blocked(state.blocked() | action.mask);
        if !action.has(SA_NODEFER) {
            state.set_blocked(state.blocked() | event.signal.into());
        }
        if saved.alt_stack.disarms() {
            state.own.alt_stack = AltStack::DISABLED;
        }
    });
}

/// `rt_sigreturn`. It returns the restored RAX, which a call's result would overwrite.
pub fn leave_handler(task: &Task, context: &mut Context) -> u64 {
    let Ok(saved) = frame::pop(task.memory(), context) else {
        force_segv(task);
        return 0;
    };
    let tracing = with_state(task, |state| {
        state.set_blocked(saved.mask);
        // As on Linux, a stack that `sigaltstack` would refuse leaves the present one in place.
        _ = state
            .own
            .alt_stack
            .set(saved.alt_stack, context.registers.rsp);
        state.shared.tracing
    });
    if tracing != Tracing::Off {
        debug::leave_unused_stub(task, context);
    }
    context.registers.rax
}

fn force_segv(task: &Task) {
    with_state(task, |state| state.force(Event::from_kernel(Signal::SEGV)));
}

fn die(task: &Task, context: &Context, event: Event) {
    let dumps = debug::wants_core(task, event.signal);
    if decide_end(task, event.signal.ending(), dumps) {
        let rip = task
            .memory()
            .original_address(address_in(context.registers.rip).0);
        tell_of_death(task, event, rip);
        debug::report_crash(task, context, event, dumps);
    }
}

fn tell_of_death(task: &Task, event: Event, rip: usize) {
    let signal = event.signal;
    // The host reads the line, and an address can give away a secret.
    match event
        .fault_address()
        .filter(|_| task.kernel.config.log_allowed)
    {
        _ if matches!(signal, Signal::PIPE | Signal::INT) => {}
        Some(address) => process::tell_owner(
            task.kernel,
            task.pid(),
            format_args!("killed by {signal} (address {address:#x}, instruction {rip:#x})"),
        ),
        None => process::tell_owner(task.kernel, task.pid(), format_args!("killed by {signal}")),
    }
}
