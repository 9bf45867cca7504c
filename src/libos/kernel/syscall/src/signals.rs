//! The system calls on signals.

use alloc::sync::Arc;

use bellows_base::errno::{INTERRUPTED, Result};
use bellows_base::time::{Deadline, Timespec};
use bellows_base::user::UserAddr;
use bellows_base::wait::{WaiterExt, Woken};
use bellows_base::{ensure, error};
use bellows_pseudo::pidfd;
use bellows_task::process::{Process, Recipients, groups};
use bellows_task::signal::action::Action;
use bellows_task::signal::mask::check_set_size;
use bellows_task::signal::number::{Signal, SignalSet};
use bellows_task::signal::queue::{Event, Info};
use bellows_task::signal::sending;
use bellows_task::signal::sending::{Target, sender};
use bellows_task::signal::state::{with_all, with_state};
use bellows_task::{Kernel, Task, process};
use linux_raw_sys::general::{SI_TKILL, SI_USER, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};
use zerocopy::IntoBytes;

use crate::args::Args;

pub fn sigaction(task: &Task, args: &Args) -> Result<()> {
    check_set_size(args.size(3))?;
    let new: Option<Action> = task.read_optional(args.addr(1))?;
    let signal = Signal::new(args.uint(0))?;
    ensure!(
        new.is_none() || !SignalSet::FIXED.contains(signal),
        EINVAL,
        "its action is fixed"
    );
    let old = with_all(task, |all, _| {
        let old = all.shared.actions[signal.index()];
        if let Some(new) = new {
            all.set_action(signal, new.cleaned());
        }
        old
    });
    task.write_optional(args.addr(2), &old)
}

pub fn sigprocmask(task: &Task, args: &Args) -> Result<()> {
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

pub fn sigpending(task: &Task, to: UserAddr, size: usize) -> Result<()> {
    let pending = with_state(task, |state| state.pending() & state.blocked());
    let bytes = pending.as_bytes().get(..size);
    task.memory().write(
        to,
        bytes.ok_or(error!(EINVAL, "the signal set is too large"))?,
    )
}

pub fn sigaltstack(task: &Task, args: &Args, stack_pointer: u64) -> Result<()> {
    let new = task.read_optional(args.addr(0))?;
    let old = with_state(task, |state| {
        let stack = &mut state.own.alt_stack;
        let old = stack.report(stack_pointer);
        new.map_or(Ok(()), |new| stack.set(new, stack_pointer))
            .map(|()| old)
    })?;
    task.write_optional(args.addr(1), &old)
}

pub fn pause(task: &Task) -> Result<()> {
    task.sleep(None);
    Err(INTERRUPTED)
}

pub fn sigsuspend(task: &Task, from: UserAddr, size: usize) -> Result<()> {
    check_set_size(size)?;
    ensure!(!from.is_null(), EFAULT, "no mask");
    task.with_signal_mask(from, size, || pause(task))
}

pub fn sigtimedwait(task: &Task, args: &Args) -> Result<u64> {
    check_set_size(args.size(3))?;
    let wanted = task.memory().read_value::<SignalSet>(args.addr(0))? & !SignalSet::FIXED;
    let timeout = task
        .read_optional(args.addr(2))?
        .map(Timespec::duration)
        .transpose()?;
    let taken = task.wait_for(&[], timeout.map(Deadline::after), || {
        with_state(task, |state| {
            state.own.awaited = wanted;
            state.take(wanted)
        })
    });
    with_all(task, |all, wakeups| {
        all.state(task.tid).own.awaited = SignalSet::EMPTY;
        all.retarget(wanted, wakeups);
    });
    let event = taken.map_err(|woken| match woken {
        Woken::ByDeadline => error!(EAGAIN, "no signal came"),
        Woken::BySignal => INTERRUPTED,
    })?;
    task.write_optional(args.addr(1), &event.info())?;
    Ok(event.signal.number().into())
}

/// Signal 0 only asks whether the target exists, and may be signalled.
fn send(
    task: &Task,
    process: &Process,
    to: Target,
    number: u32,
    event: impl Fn(Signal) -> Event,
) -> Result<()> {
    let signal = (number != 0).then(|| Signal::new(number)).transpose()?;
    if process.pid != task.pid() {
        let session = |pid| groups::related_id(task, pid, |entry| entry.session);
        let may = task
            .thread
            .credentials()
            .may_signal(&process::credentials(process)?)
            || (signal == Some(Signal::CONT) && session(process.pid) == session(0));
        ensure!(may, EPERM, "the process is another user's");
    }
    signal.map_or(Ok(()), |signal| sending::send(process, to, event(signal)))
}

pub fn kill(task: &Task, pid: i32, number: u32) -> Result<()> {
    let processes = process::recipients(
        task.kernel,
        match pid {
            1.. => Recipients::One(pid.unsigned_abs()),
            0 => Recipients::GroupOf(task.pid()),
            -1 => Recipients::AllBut(task.pid()),
            _ => Recipients::Group(pid.unsigned_abs()),
        },
    );
    ensure!(!processes.is_empty(), ESRCH, "no such process");
    let event = |signal| Event::sent(signal, SI_USER.cast_signed(), sender(task));
    let results = processes
        .iter()
        .map(|process| send(task, process, Target::Process, number, event));
    // One that takes it is enough.
    results.reduce(Result::or).unwrap_or(Ok(()))
}

fn find_thread(kernel: &Kernel, pid: Option<i32>, tid: i32) -> Result<(Arc<Process>, Target)> {
    ensure!(
        pid.unwrap_or(tid) > 0 && tid > 0,
        EINVAL,
        "ids are positive"
    );
    let process = process::find(kernel, tid.cast_unsigned())?;
    ensure!(
        pid.is_none_or(|pid| pid.cast_unsigned() == process.pid),
        ESRCH,
        "the thread is in another process"
    );
    Ok((process, Target::Thread(tid.cast_unsigned())))
}

pub fn tgkill(task: &Task, pid: Option<i32>, tid: i32, number: u32) -> Result<()> {
    let (process, to) = find_thread(task.kernel, pid, tid)?;
    send(task, &process, to, number, |signal| {
        Event::sent(signal, SI_TKILL, sender(task))
    })
}

/// Reads the details of a signal that is bound for the thread or process `id`.
fn read_info(task: &Task, from: UserAddr, id: i32) -> Result<Info> {
    let info: Info = task.memory().read_value(from)?;
    ensure!(
        !info.is_reserved() || id.cast_unsigned() == task.tid,
        EPERM,
        "that code is the kernel's to give"
    );
    Ok(info)
}

pub fn sigqueueinfo(task: &Task, args: &Args) -> Result<()> {
    let info = read_info(task, args.addr(2), args.int(0))?;
    let process = process::find(task.kernel, args.uint(0))?;
    send(task, &process, Target::Process, args.uint(1), |signal| {
        Event::new(signal, info)
    })
}

pub fn tgsigqueueinfo(task: &Task, args: &Args) -> Result<()> {
    ensure!(
        args.int(0) > 0 && args.int(1) > 0,
        EINVAL,
        "ids are positive"
    );
    let info = read_info(task, args.addr(3), args.int(1))?;
    let (process, to) = find_thread(task.kernel, Some(args.int(0)), args.int(1))?;
    send(task, &process, to, args.uint(2), |signal| {
        Event::new(signal, info)
    })
}

pub fn pidfd_send_signal(task: &Task, args: &Args) -> Result<()> {
    let (number, from) = (args.uint(1), args.addr(2));
    ensure!(args.uint(3) == 0, EINVAL, "unknown flags");
    let process = pidfd::process_of(task.kernel, &*task.files().get(args.int(0))?)?;
    let info = (!from.is_null())
        .then(|| read_info(task, from, process.pid.cast_signed()))
        .transpose()?;
    ensure!(
        info.is_none_or(|info| info.number == number),
        EINVAL,
        "the details are of another signal"
    );
    send(
        task,
        &process,
        Target::Process,
        number,
        |signal| match info {
            Some(info) => Event::new(signal, info),
            None => Event::sent(signal, SI_USER.cast_signed(), sender(task)),
        },
    )
}
