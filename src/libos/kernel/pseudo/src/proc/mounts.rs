//! The file systems, as one process sees them.

use alloc::vec::Vec;
use core::iter;

use bellows_base::errno::Result;
use bellows_fs::Files;
use bellows_fs::attributes::major_and_minor;
use bellows_task::Kernel;
use bellows_task::process::INIT_PID;

use super::process::files;
use crate::proc::text::Text;

const SPECIAL: &[u8] = b" \t\n\\";

/// The path, type and device number of each.
fn visible(kernel: &Kernel, id: u32) -> Result<Vec<(Vec<u8>, &'static str, u64)>> {
    let files = if id == INIT_PID {
        Files::new(kernel.vfs)
    } else {
        files(kernel, id)?
    };
    let mut all = Vec::new();
    for (path, kind, root) in kernel.vfs.mounts().list() {
        let device = root.status()?.device;
        let cgroup = (kind == "sysfs").then(|| ([&path[..], b"/fs/cgroup"].concat(), "cgroup2"));
        let both = iter::once((path, kind)).chain(cgroup);
        all.extend(both.filter_map(|(path, kind)| Some((files.below_root(&path)?, kind, device))));
    }
    Ok(all)
}

/// No program gets its file's user or group.
fn options(kind: &str) -> &'static str {
    if matches!(kind, "sysfs" | "cgroup2") {
        "ro,nosuid"
    } else {
        "rw,nosuid"
    }
}

pub fn mounts(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    for (path, kind, _) in visible(kernel, id)? {
        write!(text, "{kind} ")?;
        text.push_escaped(&path, SPECIAL)?;
        writeln!(text, " {kind} {} 0 0", options(kind))?;
    }
    Ok(text.0)
}

pub fn mountinfo(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let (mut text, all) = (Text::default(), visible(kernel, id)?);
    for (index, (path, kind, device)) in all.iter().enumerate() {
        let holds = |above: &[u8]| {
            above == b"/"
                || path
                    .strip_prefix(above)
                    .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
        };
        let parent = all[..index]
            .iter()
            .rposition(|(above, ..)| holds(above))
            .unwrap_or(index);
        let [major, minor] = major_and_minor(*device);
        write!(text, "{} {} {major}:{minor} / ", index + 1, parent + 1)?;
        text.push_escaped(path, SPECIAL)?;
        writeln!(text, " {} - {kind} {kind} rw", options(kind))?;
    }
    Ok(text.0)
}
