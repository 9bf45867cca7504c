//! Resource limits.

use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use bellows_abi::config::Config;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_rt::Mutex;
use linux_raw_sys::general::{
    CAP_SYS_RESOURCE, RLIM_NLIMITS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_MSGQUEUE, RLIMIT_NICE,
    RLIMIT_NOFILE, RLIMIT_RTPRIO, RLIMIT_SIGPENDING, RLIMIT_STACK,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::process::Process;
use crate::signal::{Event, MAX_QUEUED, Signal};
use crate::time::Clock;
use crate::timer::Timer;
use crate::{Kernel, Task, signal};

pub const UNLIMITED: u64 = u64::MAX;
const DEFAULT_OPEN_FILES: u64 = 1024;
/// It bounds the descriptor table, which is on the LibOS heap.
pub const MAX_OPEN_FILES: u64 = 524_288;
/// A stack does not grow, so all of it is reserved when a program starts.
const MIN_STACK_SIZE: usize = 128 << 10;
const MAX_STACK_SIZE: usize = 1 << 30;

/// `struct rlimit`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// A process's limits, by resource.
pub struct Limits(Mutex<[Limit; RLIM_NLIMITS as usize]>);

impl Limits {
    pub fn new(kernel: &Kernel) -> Self {
        let stack = kernel.config.process_stack_size as u64;
        let mut limits = [Limit {
            soft: UNLIMITED,
            hard: UNLIMITED,
        }; RLIM_NLIMITS as usize];
        for (resource, soft, hard) in [
            (RLIMIT_STACK, stack, stack),
            (RLIMIT_CORE, kernel.debugging.core_limit, UNLIMITED),
            (RLIMIT_NOFILE, DEFAULT_OPEN_FILES, MAX_OPEN_FILES),
            (RLIMIT_SIGPENDING, MAX_QUEUED as u64, MAX_QUEUED as u64),
            (RLIMIT_MSGQUEUE, 819_200, 819_200),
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

    pub fn all(&self) -> [Limit; RLIM_NLIMITS as usize] {
        *self.0.lock()
    }

    pub fn soft(&self, resource: u32) -> u64 {
        self.0.lock()[resource as usize].soft
    }
}

impl Process {
    /// Sets a limit if `new` is given, and returns what it was.
    pub fn get_and_set_limit(
        self: &Arc<Self>,
        caller: &Task,
        resource: u32,
        new: Option<Limit>,
    ) -> Result<Limit> {
        let may_raise = caller.thread.credentials().has(CAP_SYS_RESOURCE);
        let mut limits = self.limits.0.lock();
        let limit = limits
            .get_mut(resource as usize)
            .ok_or(error!(EINVAL, "no such resource"))?;
        let Some(new) = new else { return Ok(*limit) };
        ensure!(
            new.soft <= new.hard,
            EINVAL,
            "the soft limit exceeds the hard one"
        );
        ensure!(
            may_raise || new.hard <= limit.hard,
            EPERM,
            "only root may raise a hard limit"
        );
        ensure!(
            resource != RLIMIT_NOFILE || new.hard <= MAX_OPEN_FILES,
            EPERM,
            "over 524288 descriptors"
        );
        let old = mem::replace(limit, new);
        drop(limits);
        if matches!(resource, RLIMIT_CPU | RLIMIT_SIGPENDING) {
            self.follow_limits();
        }
        Ok(old)
    }

    /// Tells the signal queues and the clock of the limits that they enforce.
    pub(super) fn follow_limits(self: &Arc<Self>) {
        self.signals
            .set_queue_limit(at_most(self.limits.soft(RLIMIT_SIGPENDING), MAX_QUEUED));
        let (seconds, process) = (self.limits.soft(RLIMIT_CPU), Arc::downgrade(self));
        let timer = (seconds != UNLIMITED).then(|| {
            let timer = Timer::new(self.kernel, Clock::Process(self.pid), move |_| {
                process.upgrade().inspect(|it| it.pass_cpu_limit());
            });
            timer.set(Some(Duration::from_secs(seconds)), Duration::from_secs(1));
            timer
        });
        self.timers.lock().cpu_limit = timer;
    }

    /// As on Linux, the soft limit moves on by a second at each SIGXCPU.
    fn pass_cpu_limit(&self) {
        let mut limits = self.limits.0.lock();
        let limit = &mut limits[RLIMIT_CPU as usize];
        let signal = if limit.soft >= limit.hard {
            Signal::KILL
        } else {
            Signal::XCPU
        };
        limit.soft = limit.hard.min(limit.soft.saturating_add(1));
        drop(limits);
        signal::notify(self, Event::from_kernel(signal));
    }
}
