//! Acting on signals as a thread returns to the program, and returning from handlers.

use core::sync::atomic::AtomicU32;

use bellows_rt::user::Context;
use bellows_rt::{logging, park};
use linux_raw_sys::general::{SA_NODEFER, SA_RESETHAND};

use super::action::{Action, Effect};
use super::alt_stack::AltStack;
use super::frame::{self, Saved};
use super::number::Signal;
use super::queue::Event;
use super::state::{State, with_state};
use crate::ending;
use crate::task::Task;

/// Takes every signal that is not blocked. Handlers nest, so the last one taken runs first.
pub fn deliver(task: &Task, context: &mut Context) {
    while let Some((event, action)) = with_state(task, take_next) {
        match action.effect(event.signal) {
            Effect::Ignore => {}
            Effect::Stop => stop(),
            Effect::Kill => die(task, context, event),
            Effect::Handle => enter_handler(task, context, event, action),
        }
    }
}

fn take_next(state: &mut State<'_>) -> Option<(Event, Action)> {
    let Some(event) = state.take(!state.blocked()) else {
        if let Some(mask) = state.own.suspended_mask.take() {
            state.set_blocked(mask);
            return take_next(state);
        }
        return None;
    };
    let action = state.action(event.signal);
    if action.has(SA_RESETHAND) && action.effect(event.signal) == Effect::Handle {
        state.reset_action(event.signal);
    }
    Some((event, action))
}

fn enter_handler(task: &Task, context: &mut Context, event: Event, action: Action) {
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
            ending::exit(task, Signal::KILL.ending());
        }
        if event.signal == Signal::SEGV {
            die(task, context, event);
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
    with_state(task, |state| {
        state.set_blocked(saved.mask);
        // As on Linux, a stack that `sigaltstack` would refuse leaves the present one in place.
        _ = state
            .own
            .alt_stack
            .set(saved.alt_stack, context.registers.rsp);
    });
    context.registers.rax
}

fn force_segv(task: &Task) {
    with_state(task, |state| state.force(Event::from_kernel(Signal::SEGV)));
}

/// No other process exists to send SIGCONT, so only the host can end this.
fn stop() -> ! {
    logging::tell_user(format_args!("stopped by {}", Signal::STOP));
    let never = AtomicU32::new(0);
    loop {
        park::wait(&never, 0, None);
    }
}

fn die(task: &Task, context: &Context, event: Event) -> ! {
    let (signal, rip) = (event.signal, context.registers.rip);
    // The host reads the line, and an address can give away a secret.
    match event
        .fault_address()
        .filter(|_| task.process.config.log_allowed)
    {
        _ if matches!(signal, Signal::PIPE | Signal::INT) => {}
        Some(address) => logging::tell_user(format_args!(
            "killed by {signal} (address {address:#x}, instruction {rip:#x})"
        )),
        None => logging::tell_user(format_args!("killed by {signal}")),
    }
    ending::exit(task, signal.ending())
}
