//! The table of system calls.

use bellows_rt::heap::{self, Shortage};
use bellows_rt::user::Context;
use linux_raw_sys::errno::{EAGAIN, EINTR, ENOMEM, ENOSPC, ENOSYS};
use linux_raw_sys::general as linux;

use crate::args::Args;
use crate::errno::{Error, Result, error};
use crate::task::{self, Task};
use crate::{fs, futex, mm, net, oom, process, signal, system, sysv, time, timer};

/// Serves the call in a thread's registers, and leaves its result there.
#[inline]
pub fn serve(task: &Task, context: &mut Context) {
    let saved = &context.registers;
    let number = task::low_half(saved.rax);
    let args = Args([
        saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9,
    ]);
    let result = match number {
        // Apart from the table, so that they do not pay for its stack frame.
        linux::__NR_getpid => Ok(task.pid().into()),
        linux::__NR_gettid => Ok(task.tid.into()),
        _ => serve_from_table(task, context, number, &args),
    };
    if log::max_level() >= log::Level::Warn {
        log_call(number, &args, result);
    }
    context.registers.rax = result.unwrap_or_else(|error| u64::from(error.errno).wrapping_neg());
}

#[cold]
fn log_call(number: u32, Args(args): &Args, result: Result<u64>) {
    match result {
        Ok(value) => log::trace!("call {number} {args:x?} = {value:#x}"),
        Err(Error {
            errno: ENOSYS,
            reason,
        }) => log::warn!("call {number}: {reason}"),
        Err(Error { errno, reason }) => {
            log::debug!("call {number} {args:x?} = errno {errno}: {reason}");
        }
    }
}

#[inline(never)]
fn serve_from_table(task: &Task, context: &mut Context, number: u32, args: &Args) -> Result<u64> {
    let mut attempts = oom::Attempts::default();
    let result = loop {
        let result = dispatch(task, context, number, args);
        let may_succeed = |shortage: Shortage| {
            lacked_memory(number, args, result) && attempts.make_room(shortage)
        };
        if !heap::take_refusal().is_some_and(may_succeed) {
            break result;
        }
    };
    match result {
        Err(error) if error.errno == EINTR && signal::restarts(task, error) => {
            // A patched site too has a real `syscall` just before where it resumes.
            context.registers.rip -= 2;
            Ok(number.into())
        }
        _ => result,
    }
}

/// Whether a call that was refused some memory has failed for it, and so has had no effect.
fn lacked_memory(number: u32, args: &Args, result: Result<u64>) -> bool {
    match result {
        Ok(end) => number == linux::__NR_brk && end < args.0[0],
        Err(error) => matches!(error.errno, EAGAIN | ENOMEM | ENOSPC),
    }
}

fn dispatch(task: &Task, context: &mut Context, number: u32, args: &Args) -> Result<u64> {
    mm::dispatch(task, number, args)
        .or_else(|| fs::dispatch(task, number, args))
        .or_else(|| net::dispatch(task, number, args))
        .or_else(|| with_value(task, number, args))
        .or_else(|| without_value(task, number, args).map(|result| result.map(|()| 0)))
        .or_else(|| signal::dispatch(task, context, number, args))
        .or_else(|| process::dispatch(task, context, number, args))
        .or_else(|| timer::calls::dispatch(task, number, args))
        .or_else(|| sysv::dispatch(task, number, args))
        .unwrap_or(Err(error!(ENOSYS, "not supported")))
}

/// The calls that return a number.
fn with_value(task: &Task, number: u32, args: &Args) -> Option<Result<u64>> {
    Some(match number {
        linux::__NR_futex => futex::futex(task, args),
        linux::__NR_getrandom => system::getrandom(task, args.addr(0), args.size(1), args.uint(2)),
        linux::__NR_membarrier => system::membarrier(args.uint(0), args.uint(1)),
        linux::__NR_time => time::time(task, args.addr(0)),
        linux::__NR_times => time::times(task, args.addr(0)),
        _ => return None,
    })
}

/// The calls that return 0.
fn without_value(task: &Task, number: u32, args: &Args) -> Option<Result<()>> {
    Some(match number {
        linux::__NR_clock_gettime => time::clock_gettime(task, args.int(0), args.addr(1)),
        linux::__NR_clock_getres => time::clock_getres(task, args.int(0), args.addr(1)),
        linux::__NR_gettimeofday => time::gettimeofday(task, args.addr(0), args.addr(1)),
        linux::__NR_nanosleep => time::nanosleep(task, args.addr(0), args.addr(1)),
        linux::__NR_clock_nanosleep => time::clock_nanosleep(task, args),
        linux::__NR_getrusage => time::getrusage(task, args.int(0), args.addr(1)),
        linux::__NR_uname => system::uname(task, args.addr(0)),
        linux::__NR_sysinfo => system::sysinfo(task, args.addr(0)),
        linux::__NR_sched_yield => system::sched_yield(task),
        _ => return None,
    })
}
