//! The calls on resource limits.

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_task::Task;
use bellows_task::process::table;
use linux_raw_sys::general::CAP_SYS_RESOURCE;

pub fn getrlimit(task: &Task, resource: u32, to: UserAddr) -> Result<()> {
    let limit = task.process.get_and_set_limit(task, resource, None)?;
    task.memory().write_value(to, &limit)
}

pub fn setrlimit(task: &Task, resource: u32, from: UserAddr) -> Result<()> {
    let new = task.memory().read_value(from)?;
    task.process
        .get_and_set_limit(task, resource, Some(new))
        .map(drop)
}

pub fn prlimit(task: &Task, pid: u32, resource: u32, new: UserAddr, old: UserAddr) -> Result<()> {
    let new = task.read_optional(new)?;
    let process = table::find(task.kernel, table::id_or_own(task, pid))?;
    let may = process.pid == task.pid()
        || task
            .thread
            .credentials()
            .may_inspect(&table::credentials(&process)?, CAP_SYS_RESOURCE);
    ensure!(may, EPERM, "the process is another user's");
    task.write_optional(old, &process.get_and_set_limit(task, resource, new)?)
}
