//! `RLIMIT_AS` and `RLIMIT_DATA`. A process that has neither pays only a look at them.

use bellows_abi::page::{PageRange, Perms};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_task::process::limits::UNLIMITED;
use bellows_task::{Task, process};
use linux_raw_sys::general::{RLIMIT_AS, RLIMIT_DATA};
/// Checks that the process may map `more` bytes, in place of what it has in `replaced`. They are data
/// if they are private and writable.
pub fn check_growth(task: &Task, more: usize, is_data: bool, replaced: PageRange) -> Result<()> {
    let limits = task.process.limits.all();
    let [space, data] = [RLIMIT_AS, RLIMIT_DATA].map(|resource| limits[resource as usize].soft);
    if space == UNLIMITED && (data == UNLIMITED || !is_data) {
        return Ok(());
    }
    let stack = process::describe(task.kernel, task.pid()).map(|it| it.stack);
    let (mut mapped, mut writable) = (more, more);
    for mapping in task.memory().mappings() {
        // Linux's stack grows as it is used, and ours is mapped whole.
        if stack.is_none_or(|stack| !stack.covers(mapping.range)) {
            let len = mapping.range.len() - mapping.range.intersect(replaced).len();
            mapped += len;
            writable +=
                len * usize::from(!mapping.is_shared && mapping.perms.contains(Perms::WRITE));
        }
    }
    ensure!(mapped as u64 <= space, ENOMEM, "RLIMIT_AS is reached");
    ensure!(
        !is_data || writable as u64 <= data,
        ENOMEM,
        "RLIMIT_DATA is reached"
    );
    Ok(())
}
