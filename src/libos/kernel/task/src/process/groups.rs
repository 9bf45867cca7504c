//! Process groups and sessions.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::ensure;
use bellows_base::errno::Result;

use super::table::{Entry, NO_PROCESS, Table};
use super::{Process, table};
use crate::{Kernel, Task};

/// The processes that a signal is for.
#[derive(Clone, Copy)]
pub enum Recipients {
    One(u32),
    Group(u32),
    /// The group of this process.
    GroupOf(u32),
    AllBut(u32),
}

pub fn recipients(kernel: &Kernel, which: Recipients) -> Vec<Arc<Process>> {
    let table = kernel.processes.lock();
    let entries: Vec<&Entry> = match which {
        Recipients::One(id) => table.find(id).into_iter().collect(),
        Recipients::Group(group) => table.members(group).collect(),
        Recipients::GroupOf(id) => (table.find(id).into_iter())
            .flat_map(|entry| table.members(entry.group))
            .collect(),
        Recipients::AllBut(pid) => (table.all())
            .filter(|entry| entry.process.pid != pid)
            .collect(),
    };
    entries.iter().map(|entry| entry.process.clone()).collect()
}

/// Whether no shell could continue the caller's group if it stopped.
pub fn is_orphaned(task: &Task) -> bool {
    let mut table = task.kernel.processes.lock();
    let group = table.entry(task.pid()).group;
    table.is_orphaned(group)
}

impl Table {
    /// Whether its parent is in another group of the same session.
    pub fn anchors_group(&self, entry: &Entry) -> bool {
        let parent = self.get(entry.parent);
        entry.is_alive()
            && parent.is_some_and(|it| it.group != entry.group && it.session == entry.session)
    }

    pub fn is_orphaned(&self, group: u32) -> bool {
        !self.members(group).any(|entry| self.anchors_group(entry))
    }
}

/// One of the ids that a process has in the table.
pub fn related_id(task: &Task, id: u32, pick: fn(&Entry) -> u32) -> Result<u64> {
    Ok(pick(
        task.kernel
            .processes
            .lock()
            .find(table::id_or_own(task, id))?,
    )
    .into())
}

pub fn setsid(task: &Task) -> Result<u64> {
    let (mut table, pid) = (task.kernel.processes.lock(), task.pid());
    ensure!(
        table.members(pid).next().is_none(),
        EPERM,
        "a group has the process's id"
    );
    table.set_group(pid, pid, pid);
    Ok(pid.into())
}

pub fn setpgid(task: &Task, pid: u32, group: u32) -> Result<()> {
    let pid = if pid == 0 { task.pid() } else { pid };
    let group = if group == 0 { pid } else { group };
    ensure!(group.cast_signed() > 0, EINVAL, "negative process group");
    let mut table = task.kernel.processes.lock();
    let session = table.entry(task.pid()).session;
    let entry = table.find(pid)?;
    ensure!(entry.process.pid == pid, EINVAL, "the id names a thread");
    if entry.parent == task.pid() {
        ensure!(entry.session == session, EPERM, "it is in another session");
        ensure!(!entry.has_executed, EACCES, "the child has called execve");
    } else if pid != task.pid() {
        return Err(NO_PROCESS);
    }
    ensure!(entry.session != pid, EPERM, "it leads a session");
    ensure!(
        group == pid || table.members(group).any(|it| it.session == session),
        EPERM,
        "the session has no such group"
    );
    table.set_group(pid, group, session);
    Ok(())
}
