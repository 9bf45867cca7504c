//! The table of system calls.

use bellows_abi::call::Ending;
use bellows_rt::user::Context;
use linux_raw_sys::errno::ENOSYS;
use linux_raw_sys::general as linux;

use crate::args::Args;
use crate::errno::{Error, Result, error};
use crate::process::{INIT_PID, ids, limits, wait};
use crate::task::{self, Task};
use crate::{ending, fs, futex, mm, signal, system, time};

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
        linux::__NR_getpid => Ok(task.process.pid.into()),
        linux::__NR_gettid => Ok(task.tid.into()),
        _ => dispatch(task, context, number, &args),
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
fn dispatch(task: &Task, context: &mut Context, number: u32, args: &Args) -> Result<u64> {
    mm::dispatch(task, number, args)
        .or_else(|| fs::dispatch(task, number, args))
        .or_else(|| with_value(task, number, args))
        .or_else(|| without_value(task, number, args).map(|result| result.map(|()| 0)))
        .or_else(|| signal::dispatch(task, context, number, args))
        .unwrap_or(Err(error!(ENOSYS, "not supported")))
}

/// The calls that return a number.
fn with_value(task: &Task, number: u32, args: &Args) -> Option<Result<u64>> {
    let pid = task.process.pid.into();
    Some(match number {
        linux::__NR_exit | linux::__NR_exit_group => {
            ending::exit(task, Ending::Exited(args.uint(0).to_le_bytes()[0]))
        }
        // Only another thread could see the word cleared, so its address is not kept.
        linux::__NR_set_tid_address => Ok(task.tid.into()),
        linux::__NR_getppid => Ok(INIT_PID.into()),
        linux::__NR_getpgrp => Ok(pid),
        linux::__NR_getpgid => task.find(args.int(0)).map(|()| pid),
        linux::__NR_getsid => task.find(args.int(0)).map(|()| INIT_PID.into()),
        linux::__NR_setsid => Err(error!(EPERM, "the process leads its group")),
        linux::__NR_getuid | linux::__NR_geteuid | linux::__NR_getgid | linux::__NR_getegid => {
            Ok(ids::ROOT.into())
        }
        linux::__NR_getgroups => ids::getgroups(args.int(0)),
        linux::__NR_wait4 => wait::wait4(args.uint(2)),
        linux::__NR_waitid => wait::waitid(args.uint(0), args.int(1), args.uint(3)),
        linux::__NR_futex => futex::futex(task, args),
        linux::__NR_getrandom => system::getrandom(task, args.addr(0), args.size(1), args.uint(2)),
        linux::__NR_sched_getaffinity => {
            system::sched_getaffinity(task, args.int(0), args.uint(1), args.addr(2))
        }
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
        linux::__NR_setuid | linux::__NR_setgid => ids::set_one(args.uint(0)),
        linux::__NR_setreuid | linux::__NR_setregid => ids::set_several(args, 2),
        linux::__NR_setresuid | linux::__NR_setresgid => ids::set_several(args, 3),
        linux::__NR_getresuid | linux::__NR_getresgid => ids::get_three(task, args),
        linux::__NR_setgroups => ids::setgroups(args.int(0)),
        linux::__NR_setpgid => ids::setpgid(task, args.int(0), args.int(1)),
        linux::__NR_getrlimit => limits::getrlimit(task, args.uint(0), args.addr(1)),
        linux::__NR_setrlimit => limits::setrlimit(task, args.uint(0), args.addr(1)),
        linux::__NR_prlimit64 => {
            limits::prlimit(task, args.int(0), args.uint(1), args.addr(2), args.addr(3))
        }
        linux::__NR_prctl => task::prctl(task, args.uint(0), args.addr(1)),
        linux::__NR_arch_prctl => task::arch_prctl(task, args.uint(0), args.addr(1)),
        linux::__NR_set_robust_list => task::set_robust_list(args.size(1)),
        linux::__NR_uname => system::uname(task, args.addr(0)),
        linux::__NR_sysinfo => system::sysinfo(task, args.addr(0)),
        linux::__NR_getcpu => system::getcpu(task, args.addr(0), args.addr(1)),
        linux::__NR_sched_yield => system::sched_yield(),
        _ => return None,
    })
}
