//! Waiting for children.

use bellows_abi::call::Ending;
use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, CLD_CONTINUED, CLD_EXITED, CLD_KILLED, CLD_STOPPED, P_ALL,
    P_PGID, P_PID, SIGCONT, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED,
};
use zerocopy::IntoBytes;

use super::table::{self, Entry, NO_PROCESS};
use super::thread::Usage;
use crate::args::Args;
use crate::errno::{Result, ensure, error};
use crate::signal::{self, Event, JobChange, Signal};
use crate::task::Task;
use crate::time::ResourceUsage;

const WAIT4_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;
/// The part of `siginfo_t` that `waitid` fills: up to `si_status`.
const WAITID_INFO_SIZE: usize = 28;

/// What has become of a child.
#[derive(Clone, Copy)]
pub enum Change {
    Ended(Ending),
    Job(JobChange),
}

impl Change {
    /// `si_code` and `si_status`.
    fn code_and_value(self) -> (u32, u32) {
        match self {
            Self::Ended(Ending::Exited(code)) => (CLD_EXITED, code.into()),
            Self::Ended(Ending::Killed(signal)) => (CLD_KILLED, signal.into()),
            Self::Ended(Ending::NotStarted) => unreachable!("a process has started"),
            Self::Job(JobChange::Stopped(signal)) => (CLD_STOPPED, signal.number()),
            Self::Job(JobChange::Continued) => (CLD_CONTINUED, SIGCONT),
        }
    }

    /// As `wait4` encodes it.
    fn status(self) -> u32 {
        match self.code_and_value() {
            (CLD_EXITED, code) => code << 8,
            (CLD_STOPPED, signal) => signal << 8 | 0x7f,
            (CLD_CONTINUED, _) => 0xffff,
            (_, signal) => signal,
        }
    }

    pub fn event(self, signal: Signal, child: &Entry) -> Event {
        let (code, value) = self.code_and_value();
        let sender = (child.process.pid, child.leader.credentials().real_user());
        Event::sent(signal, code.cast_signed(), sender).with_status(value, child.spent.time)
    }
}

#[derive(Clone, Copy)]
enum Which {
    Any,
    Process(u32),
    /// 0 is the caller's.
    Group(u32),
}

struct Report {
    pid: u32,
    change: Change,
    event: Event,
    usage: Usage,
}

/// Takes the first change that `options` asks for.
fn look(task: &Task, which: Which, options: u32) -> Result<Option<Report>> {
    let has = |option| options & option != 0;
    let mut table = table::lock();
    let own_group = table.entry(task.pid()).group;
    let is_wanted = |child: &&Entry| {
        let is_named = match which {
            Which::Any => true,
            Which::Process(pid) => child.process.pid == pid,
            Which::Group(0) => child.group == own_group,
            Which::Group(group) => child.group == group,
        };
        is_named
            && child.parent == task.pid()
            && (child.is_alive() || has(WEXITED))
            && (!has(__WNOTHREAD) || child.parent_thread == task.tid)
            && (has(__WALL) || has(__WCLONE) == (child.exit_signal != Some(Signal::CHLD)))
    };
    let mut children = table.processes.values().filter(is_wanted).peekable();
    ensure!(children.peek().is_some(), ECHILD, "no such child");
    let found = children.find_map(|child| {
        let change = match child.ending {
            Some(ending) => Change::Ended(ending),
            None => Change::Job(child.process.signals.with_job_change(|slot| {
                let change = slot.filter(|change| match change {
                    JobChange::Stopped(_) => has(WSTOPPED),
                    JobChange::Continued => has(WCONTINUED),
                })?;
                slot.take_if(|_| !has(WNOWAIT));
                Some(change)
            })?),
        };
        Some(Report {
            pid: child.process.pid,
            change,
            event: change.event(Signal::CHLD, child),
            usage: child.spent + child.children_spent,
        })
    });
    if let Some(report) = &found
        && matches!(report.change, Change::Ended(_))
        && !has(WNOWAIT)
    {
        table.processes.remove(&report.pid);
        let parent = table.entry(task.pid());
        parent.children_spent = parent.children_spent + report.usage;
    }
    Ok(found)
}

fn wait(task: &Task, which: Which, options: u32) -> Result<Option<Report>> {
    if options & WNOHANG != 0 {
        return look(task, which, options);
    }
    let ready = || look(task, which, options).transpose();
    let found = task.wait_for(&[&task.process.changes], None, ready);
    found.map_err(|_| signal::RESTART)?.map(Some)
}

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
    task.write_optional(args.addr(3), &ResourceUsage::from(report.usage))?;
    Ok(report.pid.into())
}

pub fn waitid(task: &Task, args: &Args) -> Result<()> {
    let options = args.uint(3);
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
        _ => return Err(error!(EINVAL, "bad id")),
    };
    let mut info = [0; WAITID_INFO_SIZE];
    if let Some(report) = wait(task, which, options)? {
        info.copy_from_slice(&report.event.info().as_bytes()[..WAITID_INFO_SIZE]);
        task.write_optional(args.addr(4), &ResourceUsage::from(report.usage))?;
    }
    task.write_optional(args.addr(2), &info)
}
