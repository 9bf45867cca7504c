//! Waiting for children.

use core::sync::atomic::Ordering;

use bellows_abi::call::Ending;
use bellows_base::ensure;
use bellows_base::errno::{RESTART, Result};
use bellows_base::wait::WaiterExt;
use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, CLD_CONTINUED, CLD_DUMPED, CLD_EXITED, CLD_KILLED, CLD_STOPPED,
    SIGCONT, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED,
};

use super::table::Entry;
use super::thread::Usage;
use crate::Task;
use crate::signal::{Event, JobChange, Signal};

/// What has become of a child.
#[derive(Clone, Copy)]
pub enum Change {
    Ended(Ending),
    /// This signal has killed it, and it has left a core file.
    Dumped(u8),
    Job(JobChange),
}

impl Change {
    pub(super) fn of_end(child: &Entry, ending: Ending) -> Self {
        match ending {
            Ending::Killed(signal) if child.process.has_dumped_core.load(Ordering::Relaxed) => {
                Self::Dumped(signal)
            }
            _ => Self::Ended(ending),
        }
    }

    /// `si_code` and `si_status`.
    fn code_and_value(self) -> (u32, u32) {
        match self {
            Self::Ended(Ending::Exited(code)) => (CLD_EXITED, code.into()),
            Self::Ended(Ending::Killed(signal)) => (CLD_KILLED, signal.into()),
            Self::Dumped(signal) => (CLD_DUMPED, signal.into()),
            Self::Ended(Ending::NotStarted) => unreachable!("a process has started"),
            Self::Job(JobChange::Stopped(signal)) => (CLD_STOPPED, signal.number()),
            Self::Job(JobChange::Continued) => (CLD_CONTINUED, SIGCONT),
        }
    }

    /// As `wait4` encodes it.
    pub fn status(self) -> u32 {
        match self.code_and_value() {
            (CLD_EXITED, code) => code << 8,
            (CLD_STOPPED, signal) => signal << 8 | 0x7f,
            (CLD_CONTINUED, _) => 0xffff,
            (CLD_DUMPED, signal) => signal | 0x80,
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
pub enum Which {
    Any,
    Process(u32),
    /// 0 is the caller's.
    Group(u32),
}

pub struct Report {
    pub pid: u32,
    pub change: Change,
    pub event: Event,
    pub usage: Usage,
}

/// Takes the first change that `options` asks for.
fn look(task: &Task, which: Which, options: u32) -> Result<Option<Report>> {
    let has = |option| options & option != 0;
    let mut table = task.kernel.processes.lock();
    let own_group = table.entry(task.pid()).group;
    let is_wanted = |child: &&Entry| {
        let is_named = match which {
            Which::Any => true,
            Which::Process(pid) => child.process.pid == pid,
            Which::Group(0) => child.group == own_group,
            Which::Group(group) => child.group == group,
        };
        is_named
            && (child.is_alive() || has(WEXITED))
            && (!has(__WNOTHREAD) || child.parent_thread == task.tid)
            && (has(__WALL) || has(__WCLONE) == (child.exit_signal != Some(Signal::CHLD)))
    };
    let mut children = table.children(task.pid()).filter(is_wanted).peekable();
    ensure!(children.peek().is_some(), ECHILD, "no such child");
    let found = children.find_map(|child| {
        let change = match child.ending {
            Some(ending) => Change::of_end(child, ending),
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
    drop(children);
    if let Some(report) = &found
        && !matches!(report.change, Change::Job(_))
        && !has(WNOWAIT)
    {
        table.remove(report.pid);
        let parent = table.entry(task.pid());
        parent.children_spent = parent.children_spent + report.usage;
    }
    Ok(found)
}

pub fn wait(task: &Task, which: Which, options: u32) -> Result<Option<Report>> {
    if options & WNOHANG != 0 {
        return look(task, which, options);
    }
    let ready = || look(task, which, options).transpose();
    let found = task.wait_for(&[&task.process.changes], None, ready);
    found.map_err(|_| RESTART)?.map(Some)
}
