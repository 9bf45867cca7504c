//! `clone`, `fork` and `vfork`.

use alloc::sync::Arc;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::USER_END;
use bellows_rt::cpu;
use bellows_rt::user::Context;
use bellows_task::Task;
use bellows_task::process::Process;
use bellows_task::process::clone::{Request, make};
use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_DETACHED, CLONE_FILES, CLONE_FS, CLONE_IO,
    CLONE_PARENT_SETTID, CLONE_PTRACE, CLONE_SETTLS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD,
    CLONE_UNTRACED, CLONE_VFORK, CLONE_VM, CSIGNAL, SIGCHLD,
};

use super::spawn::Plan;
use crate::args::Args;

/// Threads share all of these, and processes none.
const THREAD_FLAGS: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES | CLONE_FS;

const FREE_FLAGS: u32 = CSIGNAL
    | CLONE_VM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID;

/// They concern tracing, I/O scheduling and semaphore adjustments, and change nothing here.
const IDLE_FLAGS: u32 = CLONE_DETACHED | CLONE_PTRACE | CLONE_UNTRACED | CLONE_IO | CLONE_SYSVSEM;

pub const FORK: Args = Args([SIGCHLD as u64, 0, 0, 0, 0, 0]);

pub const VFORK: Args = Args([(CLONE_VM | CLONE_VFORK | SIGCHLD) as u64, 0, 0, 0, 0, 0]);

pub fn clone(task: &Task, context: &Context, args: &Args) -> Result<u64> {
    make(task, context, parse(args)?).map(|(tid, _)| tid.into())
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
    ensure!(
        matches!(sharing, 0 | CLONE_VFORK) || sharing == THREAD_FLAGS && flags & CLONE_VM != 0,
        EINVAL,
        "this mix of clone flags is not supported"
    );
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
        prologue: None,
    })
}
