//! Serving one system call: its registers, retries for memory, and restarts.

use bellows_base::errno::Result;
use bellows_base::user::low_half;
use bellows_inspect::trace::Call;
use bellows_mm::memory::Attempts;
use bellows_rt::heap::Shortage;
use bellows_rt::user::Context;
use bellows_rt::{heap, logging};
use bellows_task::{Task, signal};
use linux_raw_sys::errno::{EAGAIN, EINTR, ENOMEM, ENOSPC};
use linux_raw_sys::general as linux;

use crate::args::Args;
use crate::table::dispatch;
use crate::unsupported;

/// Serves the call in a thread's registers, and leaves its result there.
#[inline]
pub fn serve(task: &Task, context: &mut Context) {
    let saved = &context.registers;
    let number = low_half(saved.rax);
    let args = Args([
        saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9,
    ]);
    let result = match number {
        // Apart from the table, so that they do not pay for its stack frame.
        linux::__NR_getpid => Ok(task.pid().into()),
        linux::__NR_gettid => Ok(task.tid.into()),
        _ => serve_from_table(task, context, number, &args),
    };
    if task.kernel.logs_calls {
        log_call(task, number, &args, result);
    }
    context.registers.rax = match result {
        Ok(value) => value,
        Err(error)
            if error.errno == EINTR && signal::restarts(task, error, context.registers.rip) =>
        {
            // A patched site too has a real `syscall` just before where it resumes.
            context.registers.rip -= 2;
            number.into()
        }
        Err(error) => u64::from(error.errno).wrapping_neg(),
    };
}

#[cold]
fn log_call(task: &Task, number: u32, args: &Args, result: Result<u64>) {
    let call = Call {
        task,
        number,
        args: args.0,
        result,
    };
    match (&task.kernel.debugging.trace, result) {
        (Some(filter), _) if call.passes(filter) => logging::tell_user(format_args!("{call}")),
        (Some(_), _) => {}
        (None, Ok(_)) => log::trace!("{call}"),
        (None, Err(_)) => log::debug!("{call}"),
    }
    if let Err(error) = result
        && error.is_unsupported()
    {
        unsupported::log_once(task, number, args, error);
    }
}

#[inline(never)]
fn serve_from_table(task: &Task, context: &mut Context, number: u32, args: &Args) -> Result<u64> {
    let mut attempts = Attempts::default();
    let result = loop {
        let result = dispatch(task, context, number, args);
        let may_succeed = |shortage: Shortage| {
            lacked_memory(number, args, result)
                && task.kernel.memory.make_room(&mut attempts, shortage)
        };
        if !heap::take_refusal().is_some_and(may_succeed) {
            break result;
        }
    };
    if !result.is_err_and(|error| error.errno == EINTR) {
        task.cut_deadline.set(None);
    }
    result
}

/// Whether a call that was refused some memory has failed for it, and so has had no effect.
fn lacked_memory(number: u32, args: &Args, result: Result<u64>) -> bool {
    match result {
        Ok(end) => number == linux::__NR_brk && end < args.0[0],
        Err(error) => matches!(error.errno, EAGAIN | ENOMEM | ENOSPC),
    }
}
