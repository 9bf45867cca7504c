//! `flock`, and the commands of `fcntl` that lock ranges.

use alloc::sync::Arc;

use bellows_abi::file_call::Seek;
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::descriptors::NOT_OPEN;
use bellows_fs::inode::MAX_FILE_SIZE;
use bellows_fs::locks::{Lock, Mode, OnConflict, Owner};
use bellows_fs::open_file::OpenFile;
use bellows_task::Task;
use linux_raw_sys::general::{
    F_GETLK, F_OFD_GETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK, LOCK_EX,
    LOCK_NB, LOCK_SH, LOCK_UN, SEEK_CUR, SEEK_END, SEEK_SET,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::non_negative;

/// The end of a lock that covers all that a file may grow to.
const NO_END: u64 = MAX_FILE_SIZE + 1;
const TOO_FAR: Error = error!(EOVERFLOW, "the range is past the largest offset");
const UNKNOWN_KIND: Error = error!(EINVAL, "an unknown kind of lock");
const MODES: [(u32, Mode); 3] = [
    (F_RDLCK, Mode::Shared),
    (F_WRLCK, Mode::Exclusive),
    (F_UNLCK, Mode::Unlocked),
];

/// `struct flock`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Record {
    kind: u16,
    whence: u16,
    gap: u32,
    start: i64,
    len: i64,
    pid: i32,
    tail: u32,
}

impl Record {
    fn lock(&self, file: &OpenFile, owner: Owner) -> Result<Lock> {
        let base = match self.whence.into() {
            SEEK_SET => 0,
            SEEK_CUR => file.seek(Seek::Current(0)).unwrap_or(0),
            SEEK_END => file.node.status()?.size,
            _ => return Err(error!(EINVAL, "an unknown origin")),
        };
        let at = base.cast_signed().checked_add(self.start).ok_or(TOO_FAR)?;
        let start = non_negative(at)?;
        let (start, end) = match self.len {
            0 => (start, NO_END),
            len @ 1.. => (start, start + len.unsigned_abs()),
            len => (non_negative(at + len)?, start),
        };
        if end > NO_END {
            return Err(TOO_FAR);
        }
        let known = MODES.iter().find(|(kind, _)| *kind == u32::from(self.kind));
        let mode = known.ok_or(UNKNOWN_KIND)?.1;
        Ok(Lock {
            owner,
            mode,
            start,
            end,
        })
    }

    fn describe(&mut self, blocker: Option<Lock>) {
        let mode = blocker.map_or(Mode::Unlocked, |lock| lock.mode);
        for (kind, _) in MODES.iter().filter(|(_, other)| *other == mode) {
            self.kind = (kind & 0xffff) as u16;
        }
        if let Some(Lock {
            owner, start, end, ..
        }) = blocker
        {
            self.whence = 0;
            self.start = start.cast_signed();
            self.len = if end == NO_END {
                0
            } else {
                (end - start).cast_signed()
            };
            self.pid = match owner {
                Owner::Process(pid) => pid.cast_signed(),
                _ => -1,
            };
        }
    }
}

pub fn flock(task: &Task, fd: i32, operation: u32) -> Result<()> {
    let mode = match operation & !LOCK_NB {
        LOCK_SH => Mode::Shared,
        LOCK_EX => Mode::Exclusive,
        LOCK_UN => Mode::Unlocked,
        _ => return Err(UNKNOWN_KIND),
    };
    let file = task.files().get(fd)?;
    let wanted = Lock {
        owner: Owner::whole(&file),
        mode,
        start: 0,
        end: NO_END,
    };
    // As on Linux, a conversion that meets a conflict loses the old lock, so two cannot deadlock.
    if task.kernel.vfs.locks.test(&file, &wanted).is_some() {
        task.kernel.vfs.locks.release(&file, wanted.owner);
    }
    let on_conflict = if operation & LOCK_NB == 0 {
        OnConflict::Wait
    } else {
        OnConflict::Fail
    };
    task.kernel.vfs.locks.set(task, &file, wanted, on_conflict)
}

pub fn lock_range(task: &Task, fd: i32, command: u32, address: UserAddr) -> Result<()> {
    let file = task.files().get(fd)?;
    let mut record: Record = task.memory().read_value(address)?;
    let is_for_process = matches!(command, F_GETLK | F_SETLK | F_SETLKW);
    ensure!(
        is_for_process || record.pid == 0,
        EINVAL,
        "the lock of an open file has no process"
    );
    let owner = if is_for_process {
        Owner::Process(task.pid())
    } else {
        Owner::description(&file)
    };
    let wanted = record.lock(&file, owner)?;
    let on_conflict = match command {
        F_GETLK | F_OFD_GETLK => {
            ensure!(wanted.mode != Mode::Unlocked, EINVAL, "no lock to test");
            record.describe(task.kernel.vfs.locks.test(&file, &wanted));
            return task.memory().write_value(address, &record);
        }
        F_SETLKW | F_OFD_SETLKW => OnConflict::Wait,
        _ => OnConflict::Fail,
    };
    let is_allowed = match wanted.mode {
        Mode::Unlocked => true,
        Mode::Shared => file.is_readable(),
        Mode::Exclusive => file.is_writable(),
    };
    ensure!(is_allowed, EBADF, "not open for that kind of lock");
    task.kernel
        .vfs
        .locks
        .set(task, &file, wanted, on_conflict)?;
    // Another thread's close came too early to release this lock.
    if is_for_process
        && !task
            .files()
            .get(fd)
            .is_ok_and(|now| Arc::ptr_eq(&now, &file))
    {
        task.kernel.vfs.locks.release(&file, owner);
        return Err(NOT_OPEN);
    }
    Ok(())
}
