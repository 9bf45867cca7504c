//! `capget` and `capset`.

use bellows_base::errno::Result;
use bellows_base::user::{UserAddr, low_half};
use bellows_base::{ensure, error};
use bellows_task::Task;
use bellows_task::process::table;
use linux_raw_sys::general::{
    _LINUX_CAPABILITY_VERSION_1, _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3,
};
use zerocopy::IntoBytes;

/// How many 32-bit words each set has, if the version is known, and the thread that is meant.
fn read_header(task: &Task, header: UserAddr) -> Result<(Option<usize>, u32)> {
    let [version, tid]: [u32; 2] = task.memory().read_value(header)?;
    let words = match version {
        _LINUX_CAPABILITY_VERSION_1 => Some(1),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Some(2),
        _ => {
            task.memory()
                .write_value(header, &_LINUX_CAPABILITY_VERSION_3)?;
            None
        }
    };
    Ok((words, tid))
}

pub fn capget(task: &Task, header: UserAddr, to: UserAddr) -> Result<()> {
    let (words, tid) = read_header(task, header)?;
    if to.is_null() {
        return Ok(());
    }
    let words = words.ok_or(error!(EINVAL, "unknown version"))?;
    ensure!(tid.cast_signed() >= 0, EINVAL, "negative id");
    let sets = table::named_thread(task, tid)?
        .credentials()
        .privileges
        .sets();
    let halves = [0, 32].map(|shift| sets.map(|set| low_half(set >> shift)));
    task.memory().write(to, halves[..words].as_bytes())
}

pub fn capset(task: &Task, header: UserAddr, from: UserAddr) -> Result<()> {
    let (words, tid) = read_header(task, header)?;
    let words = words.ok_or(error!(EINVAL, "unknown version"))?;
    ensure!(
        tid == 0 || tid == task.tid,
        EPERM,
        "a thread can set only its own"
    );
    let mut halves = [[0_u32; 3]; 2];
    task.memory().read(from, halves[..words].as_mut_bytes())?;
    let sets = [0, 1, 2].map(|set| u64::from(halves[1][set]) << 32 | u64::from(halves[0][set]));
    task.thread
        .attributes
        .lock()
        .credentials
        .privileges
        .set(sets)
}
