//! `process.crash_folder`, which keeps the newest reports.

use alloc::format;
use alloc::vec::Vec;

use bellows_abi::file_call::{NewKind, Removal};
use bellows_base::errno::Result;
use bellows_fs::inode::New;
use bellows_fs::listing::Listing;
use bellows_fs::{Age, Caller, FileOwner, OpenFile};
use bellows_rt::clock;
use bellows_task::Task;
use linux_raw_sys::general::O_WRONLY;

use super::core_file::{PRIVATE, check_private, write_all};

const PREFIX: &str = "crash-";
const MAX_REPORTS: usize = 32;

pub fn keep(task: &Task, path: &str, report: &[u8]) -> Result<()> {
    let folder = task.kernel.vfs.mounts().make_directories(path)?;
    check_private(&*folder)?;
    let mut listing = Listing::default();
    folder.clone().list(&mut listing)?;
    let mut older: Vec<_> = listing
        .names()
        .filter(|it| it.starts_with(PREFIX.as_bytes()))
        .collect();
    older.sort_unstable();
    for name in older.iter().rev().skip(MAX_REPORTS - 1) {
        _ = folder.clone().remove(name, Removal::File);
    }

    let name = format!(
        "{PREFIX}{:013}-{}",
        clock::realtime().as_millis(),
        task.pid()
    );
    let new = New::of(NewKind::File, PRIVATE).by(FileOwner::from(&task.credentials()));
    let node = folder.create(name.as_bytes(), new)?;
    let file = OpenFile::open(task, node, O_WRONLY, Age::New)?;
    write_all(task, &file, 0, report)?;
    file.sync()
}
