//! `clone`, `fork` and `vfork`.

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::user::{USER_END, UserAddr, address_in, low_half};
use bellows_base::{ensure, unsupported};
use bellows_pseudo::pidfd::PidFd;
use bellows_rt::cpu;
use bellows_rt::user::Context;
use bellows_task::Task;
use bellows_task::process::Process;
use bellows_task::process::clone::{Request, make};
use linux_raw_sys::general::{
    _NSIG, CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_CLEAR_SIGHAND, CLONE_DETACHED,
    CLONE_FILES, CLONE_FS, CLONE_IO, CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_PTRACE,
    CLONE_SETTLS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_UNTRACED, CLONE_VFORK,
    CLONE_VM, CSIGNAL, O_CLOEXEC, SIGCHLD,
};

use super::spawn::Plan;
use crate::args::{Args, read_extensible};

/// Threads have both of these, and processes neither.
const THREAD_FLAGS: u32 = CLONE_THREAD | CLONE_SIGHAND;

const FREE_FLAGS: u32 = CSIGNAL
    | CLONE_VM
    | CLONE_FILES
    | CLONE_FS
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_PARENT
    | CLONE_PIDFD;

/// They concern tracing, I/O scheduling and semaphore adjustments, and change nothing here.
const IDLE_FLAGS: u32 = CLONE_DETACHED | CLONE_PTRACE | CLONE_UNTRACED | CLONE_IO | CLONE_SYSVSEM;

pub const FORK: Args = Args([SIGCHLD as u64, 0, 0, 0, 0, 0]);

pub const VFORK: Args = Args([(CLONE_VM | CLONE_VFORK | SIGCHLD) as u64, 0, 0, 0, 0, 0]);

pub fn clone(task: &Task, context: &Context, args: &Args) -> Result<u64> {
    let both = CLONE_PIDFD | CLONE_PARENT_SETTID;
    ensure!(
        args.uint(0) & both != both,
        EINVAL,
        "two results would share one address"
    );
    start(task, context, parse(args)?, args.addr(2))
}

pub fn clone3(task: &Task, context: &Context, from: UserAddr, len: usize) -> Result<u64> {
    const FIRST_LEN: usize = 64;
    let fields: [u64; 11] = read_extensible(task, from, len, FIRST_LEN)?;
    let [
        flags,
        pidfd,
        child_tid,
        parent_tid,
        signal,
        stack,
        stack_len,
        tls,
        set_tid,
        set_tid_len,
        _,
    ] = fields;
    if flags & !CLONE_CLEAR_SIGHAND > u32::MAX.into() || set_tid != 0 || set_tid_len != 0 {
        return Err(unsupported!(EINVAL, "choice of a cgroup or an id"));
    }
    let has = |bits: u32| low_half(flags) & bits != 0;
    let clears_handlers = flags & CLONE_CLEAR_SIGHAND != 0;
    let is_valid = !has(CSIGNAL | CLONE_DETACHED)
        && signal <= _NSIG.into()
        && (signal == 0 || !has(CLONE_THREAD | CLONE_PARENT))
        && (stack == 0) == (stack_len == 0)
        && !(clears_handlers && has(CLONE_SIGHAND));
    ensure!(
        is_valid,
        EINVAL,
        "contrary flags, a bad signal or a bad stack"
    );
    let args = Args([
        flags | signal,
        stack.wrapping_add(stack_len),
        parent_tid,
        child_tid,
        tls,
        0,
    ]);
    start(
        task,
        context,
        Request {
            clears_handlers,
            ..parse(&args)?
        },
        address_in(pidfd),
    )
}

fn start(task: &Task, context: &Context, request: Request, pidfd: UserAddr) -> Result<u64> {
    if request.flags & CLONE_PIDFD == 0 {
        return make(task, context, request).map(|(tid, _)| tid.into());
    }
    ensure!(
        request.flags & CLONE_THREAD == 0,
        EINVAL,
        "a thread has no pidfd"
    );
    task.memory().write_value(pidfd, &-1_i32)?;
    task.files().check_room(task)?;
    let (pid, child) = make(task, context, request)?;
    let installed = crate::fs::events::install(
        task,
        PidFd {
            pid,
            exit: child.exit.clone(),
        },
        "pidfd",
        O_CLOEXEC,
    );
    // If another thread has taken the last descriptor, the child exists all the same.
    _ = installed.and_then(|fd| task.memory().write_value(pidfd, &low_half(fd)));
    Ok(pid.into())
}

/// Makes a child that follows a plan, and waits until it has started a program or ended.
pub fn vfork_with(task: &Task, context: &Context, plan: Arc<Plan>) -> Result<Arc<Process>> {
    let request = Request {
        prologue: Some(Arc::new(move |child| plan.carry_out(child))),
        ..parse(&VFORK)?
    };
    make(task, context, request).map(|(_, process)| process)
}

fn parse(args: &Args) -> Result<Request> {
    let flags = args.uint(0);
    let sharing = flags & !(FREE_FLAGS | IDLE_FLAGS);
    if !matches!(sharing, 0 | CLONE_VFORK) && (sharing != THREAD_FLAGS || flags & CLONE_VM == 0) {
        return Err(unsupported!(EINVAL, "flags"));
    }
    let fs_base = match flags & CLONE_SETTLS {
        0 => cpu::fs_base(),
        _ => args.size(4),
    };
    ensure!(fs_base < USER_END, EPERM, "TLS is not at a user address");
    Ok(Request {
        flags,
        stack: args.0[1],
        parent_tid: args.addr(2),
        child_tid: args.addr(3),
        fs_base,
        clears_handlers: false,
        prologue: None,
    })
}
