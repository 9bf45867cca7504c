//! `wait4` and `waitid`.

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::channel::{WOULD_BLOCK, bits_if};
use bellows_pseudo::pidfd::PidFd;
use bellows_task::Task;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::process::wait::{Which, wait};
use bellows_task::time::ResourceUsage;
use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, O_NONBLOCK, P_ALL, P_PGID, P_PID, P_PIDFD, WCONTINUED, WEXITED,
    WNOHANG, WNOWAIT, WSTOPPED,
};
use zerocopy::IntoBytes;

use crate::args::Args;

const WAIT4_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

/// The part of `siginfo_t` that `waitid` fills: up to `si_status`.
const WAITID_INFO_SIZE: usize = 28;

pub fn wait4(task: &Task, args: &Args) -> Result<u64> {
    let options = args.uint(2);
    ensure!(options & !WAIT4_OPTIONS == 0, EINVAL, "unknown option");
    let which = match args.int(0) {
        i32::MIN => return Err(NO_PROCESS),
        -1 => Which::Any,
        id @ ..=0 => Which::Group(id.unsigned_abs()),
        id => Which::Process(id.unsigned_abs()),
    };
    let Some(report) = wait(task, which, options | WEXITED)? else {
        return Ok(0);
    };
    task.write_optional(args.addr(1), &report.change.status())?;
    task.write_optional(args.addr(3), &ResourceUsage::new(task.kernel, report.usage))?;
    Ok(report.pid.into())
}

pub fn waitid(task: &Task, args: &Args) -> Result<()> {
    let mut options = args.uint(3);
    let mut is_nonblocking = false;
    ensure!(
        options & !(WAIT4_OPTIONS | WEXITED | WNOWAIT) == 0,
        EINVAL,
        "unknown option"
    );
    ensure!(
        options & (WEXITED | WSTOPPED | WCONTINUED) != 0,
        EINVAL,
        "no event to wait for"
    );
    let which = match (args.uint(0), args.int(1)) {
        (P_ALL, _) => Which::Any,
        (P_PID, 1..) => Which::Process(args.uint(1)),
        (P_PGID, 0..) => Which::Group(args.uint(1)),
        (P_PIDFD, fd @ 0..) => {
            let file = task.files().get(fd)?;
            is_nonblocking = file.flags() & O_NONBLOCK != 0 && options & WNOHANG == 0;
            options |= bits_if(is_nonblocking, WNOHANG);
            Which::Process(
                file.channel_as::<PidFd>()
                    .ok_or(error!(EBADF, "the file is not a process"))?
                    .pid,
            )
        }
        _ => return Err(error!(EINVAL, "bad id")),
    };
    let mut info = [0; WAITID_INFO_SIZE];
    if let Some(report) = wait(task, which, options)? {
        info.copy_from_slice(&report.event.info().as_bytes()[..WAITID_INFO_SIZE]);
        task.write_optional(args.addr(4), &ResourceUsage::new(task.kernel, report.usage))?;
    } else if is_nonblocking {
        return Err(WOULD_BLOCK);
    }
    task.write_optional(args.addr(2), &info)
}
