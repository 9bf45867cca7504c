//! Resource limits. One that nothing enforces cannot be changed.

use bellows_abi::config::Config;
use bellows_rt::Mutex;
use linux_raw_sys::general::{
    RLIM_NLIMITS, RLIMIT_CORE, RLIMIT_NICE, RLIMIT_NOFILE, RLIMIT_RTPRIO, RLIMIT_SIGPENDING,
    RLIMIT_STACK,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{Result, ensure, error};
use crate::mm::UserAddr;
use crate::signal::MAX_QUEUED;
use crate::task::Task;

const UNLIMITED: u64 = u64::MAX;
const DEFAULT_OPEN_FILES: u64 = 1024;
/// It bounds the descriptor table, which is on the LibOS heap.
const MAX_OPEN_FILES: u64 = 65536;

/// `struct rlimit`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Limit {
    soft: u64,
    hard: u64,
}

/// A process's limits, by resource.
pub struct Limits(Mutex<[Limit; RLIM_NLIMITS as usize]>);

impl Limits {
    pub fn new(config: &Config) -> Self {
        let stack = config.process_stack_size as u64;
        let mut limits = [Limit {
            soft: UNLIMITED,
            hard: UNLIMITED,
        }; RLIM_NLIMITS as usize];
        for (resource, soft, hard) in [
            (RLIMIT_STACK, stack, stack),
            (RLIMIT_CORE, 0, UNLIMITED),
            (RLIMIT_NOFILE, DEFAULT_OPEN_FILES, MAX_OPEN_FILES),
            (RLIMIT_SIGPENDING, MAX_QUEUED as u64, MAX_QUEUED as u64),
            (RLIMIT_NICE, 0, 0),
            (RLIMIT_RTPRIO, 0, 0),
        ] {
            limits[resource as usize] = Limit { soft, hard };
        }
        Self(Mutex::new(limits))
    }

    pub fn open_files(&self) -> u64 {
        self.0.lock()[RLIMIT_NOFILE as usize].soft
    }

    /// Sets a limit if `new` is given, and returns what it was.
    fn exchange(&self, resource: u32, new: Option<Limit>) -> Result<Limit> {
        let mut limits = self.0.lock();
        let limit = limits
            .get_mut(resource as usize)
            .ok_or(error!(EINVAL, "no such resource"))?;
        let new = new.unwrap_or(*limit);
        ensure!(
            new.soft <= new.hard,
            EINVAL,
            "the soft limit exceeds the hard one"
        );
        match resource {
            RLIMIT_NOFILE => ensure!(new.hard <= MAX_OPEN_FILES, EPERM, "over 65536 descriptors"),
            // No core is ever written, which meets every limit.
            RLIMIT_CORE => {}
            _ => ensure!(new == *limit, EPERM, "nothing would enforce the new limit"),
        }
        Ok(core::mem::replace(limit, new))
    }
}

pub fn getrlimit(task: &Task, resource: u32, to: UserAddr) -> Result<()> {
    let limit = task.process.limits.exchange(resource, None)?;
    task.memory().write_value(to, &limit)
}

pub fn setrlimit(task: &Task, resource: u32, from: UserAddr) -> Result<()> {
    let new = task.memory().read_value(from)?;
    task.process.limits.exchange(resource, Some(new)).map(drop)
}

pub fn prlimit(task: &Task, pid: i32, resource: u32, new: UserAddr, old: UserAddr) -> Result<()> {
    let new = task.read_optional(new)?;
    task.find(pid)?;
    task.write_optional(old, &task.process.limits.exchange(resource, new)?)
}
