//! A thread of a program.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_rt::{Mutex, cpu};
use linux_raw_sys::general::ARCH_SET_FS;
use linux_raw_sys::prctl::{PR_GET_NAME, PR_SET_NAME};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{Result, ensure, error};
use crate::fs::Files;
use crate::mm::{AddressSpace, UserAddr};
use crate::process::Process;
use crate::signal::{self, ThreadSignals};
use crate::time;

/// The end of the addresses that Linux gives to programs.
pub const USER_END: usize = (1 << 47) - 4096;

const NAME_SIZE: usize = 16;
const ARCH_GET_FS: u32 = 0x1003;
const ROBUST_LIST_HEAD_SIZE: usize = 24;
/// The processors that a `cpu_set_t` holds.
const MAX_CPUS: u16 = 1024;

/// What a thread does not share. Its registers belong to the loop that runs it.
pub struct Task {
    pub tid: u32,
    pub process: Arc<Process>,
    pub signals: ThreadSignals,
    /// How many processors it may run on.
    pub cpus: usize,
    /// The processor time that its host thread had used before it began.
    pub cpu_time_before: Duration,
    /// Ends with a NUL.
    name: Mutex<[u8; NAME_SIZE]>,
}

impl Task {
    /// The first thread of `process`, on the calling host thread. `cpus` is the host's word.
    pub fn first(process: Arc<Process>, name: &[u8], cpus: u16) -> Self {
        let mut padded = [0; NAME_SIZE];
        let len = name.len().min(NAME_SIZE - 1);
        padded[..len].copy_from_slice(&name[..len]);
        Self {
            tid: process.pid,
            process,
            signals: ThreadSignals::new(),
            cpus: cpus.clamp(1, MAX_CPUS).into(),
            cpu_time_before: time::host_thread_time(),
            name: Mutex::new(padded),
        }
    }

    pub fn memory(&self) -> &Arc<AddressSpace> {
        &self.process.memory
    }

    pub fn files(&self) -> &Arc<Files> {
        &self.process.files
    }

    /// The resolved path of the program.
    pub fn executable_path(&self) -> Vec<u8> {
        self.process.executable.clone()
    }

    /// One more than the highest descriptor that may be opened.
    pub fn open_file_limit(&self) -> u64 {
        self.process.limits.open_files()
    }

    /// Sends this thread a standard signal, which is delivered before the program resumes.
    pub fn raise(&self, signal: u32) {
        signal::raise(self, signal);
    }

    /// Checks an id that names a thread or a process, where 0 stands for the caller.
    pub fn find(&self, id: i32) -> Result<()> {
        ensure!(
            id == 0 || id.cast_unsigned() == self.tid,
            ESRCH,
            "no such process"
        );
        Ok(())
    }

    /// Reads an argument that may be left out.
    pub fn read_optional<T>(&self, from: UserAddr) -> Result<Option<T>>
    where
        T: FromBytes + IntoBytes,
    {
        (!from.is_null())
            .then(|| self.memory().read_value(from))
            .transpose()
    }

    /// Writes a result that the caller may decline.
    pub fn write_optional<T>(&self, to: UserAddr, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable,
    {
        if to.is_null() {
            Ok(())
        } else {
            self.memory().write_value(to, value)
        }
    }
}

/// The address in a register.
pub fn address_in(register: u64) -> UserAddr {
    UserAddr(usize::try_from(register).unwrap_or(usize::MAX))
}

/// The 32-bit register within a 64-bit one.
pub fn low_half(register: u64) -> u32 {
    (register & 0xffff_ffff) as u32
}

pub fn prctl(task: &Task, option: u32, address: UserAddr) -> Result<()> {
    match option {
        PR_SET_NAME => {
            let mut name = [0; NAME_SIZE];
            for (index, byte) in name[..NAME_SIZE - 1].iter_mut().enumerate() {
                *byte = task.memory().read_value(address.add(index))?;
                if *byte == 0 {
                    break;
                }
            }
            *task.name.lock() = name;
            Ok(())
        }
        PR_GET_NAME => {
            let name = *task.name.lock();
            task.memory().write(address, &name)
        }
        _ => Err(error!(EINVAL, "this prctl option is not supported")),
    }
}

pub fn arch_prctl(task: &Task, option: u32, address: UserAddr) -> Result<()> {
    match option {
        ARCH_SET_FS => {
            ensure!(
                address.0 < USER_END,
                EPERM,
                "the FS base is not a user address"
            );
            cpu::set_fs_base(address.0);
            Ok(())
        }
        ARCH_GET_FS => task.memory().write_value(address, &cpu::fs_base()),
        _ => Err(error!(EINVAL, "only FS is the program's")),
    }
}

/// The list serves threads that outlive this one. There are none, so it is never walked.
pub fn set_robust_list(len: usize) -> Result<()> {
    ensure!(
        len == ROBUST_LIST_HEAD_SIZE,
        EINVAL,
        "wrong size of robust list head"
    );
    Ok(())
}
