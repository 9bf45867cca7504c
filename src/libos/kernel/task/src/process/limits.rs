//! Resource limits. One that would have to be enforced, and is not, cannot be lowered.

use bellows_abi::config::Config;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_rt::Mutex;
use linux_raw_sys::general::{
    RLIM_NLIMITS, RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NICE,
    RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_RTPRIO, RLIMIT_SIGPENDING, RLIMIT_STACK,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Task;
use crate::signal::MAX_QUEUED;

const UNLIMITED: u64 = u64::MAX;
const DEFAULT_OPEN_FILES: u64 = 1024;
/// It bounds the descriptor table, which is on the LibOS heap.
const MAX_OPEN_FILES: u64 = 524_288;
/// A stack does not grow, so all of it is reserved when a program starts.
const MIN_STACK_SIZE: usize = 128 << 10;
const MAX_STACK_SIZE: usize = 1 << 30;

/// `struct rlimit`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Limit {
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

    pub fn duplicate(&self) -> Self {
        Self(Mutex::new(*self.0.lock()))
    }

    /// Soft and hard.
    pub fn open_files(&self) -> (u64, u64) {
        let Limit { soft, hard } = self.0.lock()[RLIMIT_NOFILE as usize];
        (soft, hard)
    }

    /// How many threads there may be before one that is not root can make no more.
    pub fn threads(&self) -> u64 {
        self.0.lock()[RLIMIT_NPROC as usize].soft
    }

    /// That of the next program. No limit gives the configured size.
    pub fn stack_size(&self, config: &Config) -> usize {
        let configured = config.process_stack_size;
        match usize::try_from(self.0.lock()[RLIMIT_STACK as usize].soft) {
            Ok(usize::MAX) | Err(_) => configured,
            Ok(size) => size
                .clamp(
                    MIN_STACK_SIZE.min(configured),
                    MAX_STACK_SIZE.max(configured),
                )
                .next_multiple_of(PAGE_SIZE),
        }
    }

    /// Sets a limit if `new` is given, and returns what it was.
    pub fn get_and_set(&self, caller: &Task, resource: u32, new: Option<Limit>) -> Result<Limit> {
        let is_root = caller.thread.credentials().is_root();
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
        ensure!(
            is_root || new.hard <= limit.hard,
            EPERM,
            "only root may raise a hard limit"
        );
        match resource {
            RLIMIT_NOFILE => ensure!(new.hard <= MAX_OPEN_FILES, EPERM, "over 524288 descriptors"),
            RLIMIT_AS | RLIMIT_CPU | RLIMIT_DATA | RLIMIT_FSIZE => {
                ensure!(
                    new.soft >= limit.soft,
                    EPERM,
                    "nothing would enforce the new limit"
                );
            }
            RLIMIT_SIGPENDING => ensure!(
                new.soft >= MAX_QUEUED as u64,
                EPERM,
                "the queue has a fixed size"
            ),
            // They are enforced, or limit what never happens here, such as writing a core.
            _ => {}
        }
        Ok(core::mem::replace(limit, new))
    }
}
