//! The system calls on signals.

use bellows_rt::user::Context;
use linux_raw_sys::general::{
    self as linux, SI_TKILL, SI_USER, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK,
};
use zerocopy::IntoBytes;

use super::action::Action;
use super::delivery;
use super::number::{Signal, SignalSet};
use super::queue::{Event, Info};
use super::state::{INTERRUPTED, Target, Woken, sleep, with_state};
use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::mm::UserAddr;
use crate::task::Task;
use crate::time::{Deadline, Timespec};

/// Serves a call, or gives `None` if it is not about signals.
pub fn dispatch(
    task: &Task,
    context: &mut Context,
    number: u32,
    args: &Args,
) -> Option<Result<u64>> {
    let pid = task.process.pid.cast_signed();
    let done = match number {
        linux::__NR_rt_sigreturn => return Some(Ok(delivery::leave_handler(task, context))),
        linux::__NR_rt_sigtimedwait => return Some(sigtimedwait(task, args)),
        linux::__NR_rt_sigaction => sigaction(task, args),
        linux::__NR_rt_sigprocmask => sigprocmask(task, args),
        linux::__NR_rt_sigpending => sigpending(task, args.addr(0), args.size(1)),
        linux::__NR_rt_sigsuspend => sigsuspend(task, args.addr(0), args.size(1)),
        linux::__NR_sigaltstack => sigaltstack(task, args, context.registers.rsp),
        linux::__NR_pause => pause(task),
        linux::__NR_kill => kill(task, args.int(0), args.uint(1)),
        linux::__NR_tkill => tgkill(task, pid, args.int(0), args.uint(1)),
        linux::__NR_tgkill => tgkill(task, args.int(0), args.int(1), args.uint(2)),
        linux::__NR_rt_sigqueueinfo => sigqueueinfo(task, args),
        linux::__NR_rt_tgsigqueueinfo => tgsigqueueinfo(task, args),
        _ => return None,
    };
    Some(done.map(|()| 0))
}

fn check_set_size(size: usize) -> Result<()> {
    ensure!(
        size == size_of::<SignalSet>(),
        EINVAL,
        "wrong size of signal set"
    );
    Ok(())
}

fn sigaction(task: &Task, args: &Args) -> Result<()> {
    check_set_size(args.size(3))?;
    let new: Option<Action> = task.read_optional(args.addr(1))?;
    let signal = Signal::new(args.uint(0))?;
    ensure!(
        new.is_none() || !SignalSet::FIXED.contains(signal),
        EINVAL,
        "its action is fixed"
    );
    let old = with_state(task, |state| {
        let old = state.action(signal);
        if let Some(new) = new {
            state.set_action(signal, new.cleaned());
        }
        old
    });
    task.write_optional(args.addr(2), &old)
}

fn sigprocmask(task: &Task, args: &Args) -> Result<()> {
    check_set_size(args.size(3))?;
    let given: Option<SignalSet> = task.read_optional(args.addr(1))?;
    let old = with_state(task, |state| {
        let old = state.blocked();
        state.set_blocked(match (given, args.uint(0)) {
            (None, _) => old,
            (Some(set), SIG_BLOCK) => old | set,
            (Some(set), SIG_UNBLOCK) => old & !set,
            (Some(set), SIG_SETMASK) => set,
            _ => return Err(error!(EINVAL, "unknown way to change the mask")),
        });
        Ok(old)
    })?;
    task.write_optional(args.addr(2), &old)
}

fn sigpending(task: &Task, to: UserAddr, size: usize) -> Result<()> {
    let pending = with_state(task, |state| state.pending() & state.blocked());
    let bytes = pending.as_bytes().get(..size);
    task.memory().write(
        to,
        bytes.ok_or(error!(EINVAL, "the signal set is too large"))?,
    )
}

fn sigaltstack(task: &Task, args: &Args, stack_pointer: u64) -> Result<()> {
    let new = task.read_optional(args.addr(0))?;
    let old = with_state(task, |state| {
        let stack = &mut state.own.alt_stack;
        let old = stack.report(stack_pointer);
        new.map_or(Ok(()), |new| stack.set(new, stack_pointer))
            .map(|()| old)
    })?;
    task.write_optional(args.addr(1), &old)
}

fn pause(task: &Task) -> Result<()> {
    sleep(task, None);
    Err(INTERRUPTED)
}

fn sigsuspend(task: &Task, from: UserAddr, size: usize) -> Result<()> {
    check_set_size(size)?;
    let mask = task.memory().read_value(from)?;
    with_state(task, |state| {
        state.own.suspended_mask = Some(state.blocked());
        state.set_blocked(mask);
    });
    pause(task)
}

fn sigtimedwait(task: &Task, args: &Args) -> Result<u64> {
    check_set_size(args.size(3))?;
    let wanted = task.memory().read_value::<SignalSet>(args.addr(0))? & !SignalSet::FIXED;
    let timeout = task
        .read_optional(args.addr(2))?
        .map(Timespec::duration)
        .transpose()?;
    // Only the thread itself sends signals, so one that is not pending yet never will be.
    let Some(event) = with_state(task, |state| state.take(wanted)) else {
        return Err(match sleep(task, timeout.map(Deadline::after)) {
            Woken::ByDeadline => error!(EAGAIN, "no signal came"),
            Woken::BySignal => INTERRUPTED,
        });
    };
    task.write_optional(args.addr(1), &event.info())?;
    Ok(event.signal.number().into())
}

/// Signal 0 only asks whether the target exists.
fn send(task: &Task, to: Target, number: u32, event: impl FnOnce(Signal) -> Event) -> Result<()> {
    if number == 0 {
        return Ok(());
    }
    let event = event(Signal::new(number)?);
    with_state(task, |state| state.send(to, event))
}

fn kill(task: &Task, pid: i32, number: u32) -> Result<()> {
    // A negative id names a group, and the process is alone in the one that has its id.
    task.find(pid.wrapping_abs())?;
    let event = |signal| Event::sent(signal, SI_USER.cast_signed(), task.process.pid);
    send(task, Target::Process, number, event)
}

fn find_thread(task: &Task, pid: i32, tid: i32) -> Result<()> {
    ensure!(pid > 0 && tid > 0, EINVAL, "ids are positive");
    task.find(pid).and(task.find(tid))
}

fn tgkill(task: &Task, pid: i32, tid: i32, number: u32) -> Result<()> {
    find_thread(task, pid, tid)?;
    send(task, Target::Thread, number, |signal| {
        Event::sent(signal, SI_TKILL, task.process.pid)
    })
}

fn sigqueueinfo(task: &Task, args: &Args) -> Result<()> {
    let info: Info = task.memory().read_value(args.addr(2))?;
    ensure!(args.uint(0) == task.process.pid, ESRCH, "no such process");
    send(task, Target::Process, args.uint(1), |signal| {
        Event::new(signal, info)
    })
}

fn tgsigqueueinfo(task: &Task, args: &Args) -> Result<()> {
    let info: Info = task.memory().read_value(args.addr(3))?;
    find_thread(task, args.int(0), args.int(1))?;
    send(task, Target::Thread, args.uint(2), |signal| {
        Event::new(signal, info)
    })
}
