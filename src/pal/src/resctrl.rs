//! Confining the host's workers to a quarter of the last-level cache, through Linux's resctrl.
//!
//! Every enclave on a machine uses one group, which stays, since a processor has only a few.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

const GROUP: &str = "bellows-workers";
const SHARE_DIVISOR: u32 = 4;

/// The group's list of threads.
static TASKS: OnceLock<PathBuf> = OnceLock::new();

/// Why the workers cannot be confined.
#[derive(Debug, thiserror::Error)]
pub enum ResctrlError {
    /// The folder is not a mounted resctrl.
    #[error("resctrl is not mounted at {}; run `mount -t resctrl resctrl /sys/fs/resctrl` as root, or leave out --resctrl if the machine has no cache allocation", .0.display())]
    Missing(PathBuf),
    /// It has no L3 resource.
    #[error("resctrl at {} cannot divide this processor's last-level cache; leave out --resctrl", .0.display())]
    NoAllocation(PathBuf),
    /// A file is not as the kernel documents it.
    #[error("{} is not in resctrl's format; give --resctrl the folder where that is mounted", .0.display())]
    Malformed(PathBuf),
    /// The kernel refused a step.
    #[error("cannot use {}: {cause}; {}", path.display(), remedy(cause))]
    Refused {
        /// The file or folder.
        path: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => {
            "run once as root, and then give this user the group's files"
        }
        ErrorKind::StorageFull => "remove one of resctrl's other groups",
        _ => "resctrl's info/last_cmd_status may say more",
    }
}

fn refused(path: &Path) -> impl FnOnce(io::Error) -> ResctrlError {
    move |cause| ResctrlError::Refused {
        path: path.into(),
        cause,
    }
}

fn read(path: &Path) -> Result<String, ResctrlError> {
    fs::read_to_string(path).map_err(refused(path))
}

/// The lowest quarter of a resource's ways. Devices share the highest.
fn quarter(root: &Path, resource: &str) -> Result<u64, ResctrlError> {
    let number = |name, radix| {
        let path = root.join("info").join(resource).join(name);
        u64::from_str_radix(read(&path)?.trim(), radix).map_err(|_| ResctrlError::Malformed(path))
    };
    let (all, least) = (number("cbm_mask", 16)?, number("min_cbm_bits", 10)?);
    let ways = u64::from(all.count_ones() / SHARE_DIVISOR)
        .max(least)
        .clamp(1, u64::BITS.into());
    Ok(all & u64::MAX >> (u64::from(u64::BITS) - ways))
}

/// The group's lines for the last-level caches that the root group lists.
fn schemata(root: &Path) -> Result<String, ResctrlError> {
    let path = root.join("schemata");
    let mut lines = String::new();
    for line in read(&path)?.lines() {
        let Some((resource @ ("L3" | "L3CODE" | "L3DATA"), caches)) = line.trim().split_once(':')
        else {
            continue;
        };
        let mask = quarter(root, resource)?;
        let cache = |entry: &str| Some(format!("{}={mask:x}", entry.split_once('=')?.0));
        let caches: Option<Vec<_>> = caches.split(';').map(cache).collect();
        let caches = caches.ok_or_else(|| ResctrlError::Malformed(path.clone()))?;
        lines += &format!("{resource}:{}\n", caches.join(";"));
    }
    if lines.is_empty() {
        return Err(ResctrlError::NoAllocation(root.into()));
    }
    Ok(lines)
}

fn open_to_append(tasks: &Path) -> io::Result<fs::File> {
    OpenOptions::new().create(true).append(true).open(tasks)
}

/// Has the workers of this process's later runs confined, by the resctrl that is mounted at `root`.
pub fn confine_workers(root: &Path) -> Result<(), ResctrlError> {
    let root = &path::absolute(root).map_err(|_| ResctrlError::Missing(root.into()))?;
    if !root.join("info").is_dir() {
        return Err(ResctrlError::Missing(root.into()));
    }
    if !root.join("schemata").exists() {
        return Err(ResctrlError::NoAllocation(root.into()));
    }
    let (lines, group) = (schemata(root)?, root.join(GROUP));
    fs::create_dir_all(&group).map_err(refused(&group))?;
    let [schemata, tasks] = ["schemata", "tasks"].map(|name| group.join(name));
    fs::write(&schemata, lines).map_err(refused(&schemata))?;
    open_to_append(&tasks).map_err(refused(&tasks))?;
    TASKS.get_or_init(|| tasks);
    Ok(())
}

/// Puts the calling thread in the group, if there is one.
pub(crate) fn join() -> Result<(), ResctrlError> {
    let Some(tasks) = TASKS.get() else {
        return Ok(());
    };
    // The kernel takes each write as a whole number.
    let line = format!("{}\n", rustix::thread::gettid().as_raw_nonzero());
    let joined = open_to_append(tasks).and_then(|mut file| file.write_all(line.as_bytes()));
    joined.map_err(refused(tasks))
}
