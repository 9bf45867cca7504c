//! The TCS and host thread that a thread runs on, and the processor time that it has used there.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::page::PageRange;
use spin::Once;

use super::control::Handle;
use crate::{Mutex, clock, host};

/// A TCS with its host thread. It carries one thread at a time, which a [hand-over](super::handover)
/// can change.
pub(super) struct Carrier {
    pub tcs: usize,
    /// The TCS and the pages around it, unless the loader made them.
    pub pages: Option<PageRange>,
    /// Where it waits while its thread can be taken from it, with a guard.
    pub idle_stack: Once<PageRange>,
    pub sleeper: Mutex<Option<Sleeper>>,
}

/// A thread that is parked on a carrier, and that another can take.
pub(super) struct Sleeper {
    pub thread: Handle,
    pub stack_pointer: usize,
    /// Uptimes: when the thread's sleep ends, and when the carrier's does.
    pub deadline: Duration,
    pub alarm: Duration,
}

impl Carrier {
    pub fn new(tcs: usize, pages: Option<PageRange>) -> Arc<Self> {
        Arc::new(Self {
            tcs,
            pages,
            idle_stack: Once::new(),
            sleeper: Mutex::new(None),
        })
    }
}

/// Where a thread is, and its processor time.
///
/// The host counts that for each carrier, and asking takes an exit. So from the last question
/// before a move to the first after it, the time for which the thread was awake counts instead.
pub(super) struct Place {
    pub carrier: Arc<Carrier>,
    used: Duration,
    /// The host's count when `used` was brought up to date, unless the thread has moved since.
    host_count: Option<Duration>,
    /// For how long it has been awake since then, up to `awake_since`.
    awake: Duration,
    awake_since: Option<Duration>,
}

impl Place {
    pub fn new(carrier: Arc<Carrier>) -> Self {
        Self {
            carrier,
            used: Duration::ZERO,
            host_count: Some(Duration::ZERO),
            awake: Duration::ZERO,
            awake_since: Some(clock::uptime()),
        }
    }

    pub fn set_awake(&mut self, is_awake: bool) {
        let now = clock::uptime();
        if let Some(since) = core::mem::replace(&mut self.awake_since, is_awake.then_some(now)) {
            self.awake = self.awake.saturating_add(now.saturating_sub(since));
        }
    }

    /// Moves a thread that is asleep.
    pub fn move_to(&mut self, carrier: Arc<Carrier>) {
        self.used = self.used.saturating_add(core::mem::take(&mut self.awake));
        (self.carrier, self.host_count) = (carrier, None);
    }

    pub fn cpu_time(&mut self) -> Duration {
        let answer = host::call(
            HostCall::CpuTime {
                tcs: self.carrier.tcs,
            },
            &[],
        );
        let count = Duration::from_nanos(answer.unwrap_or(0));
        self.set_awake(self.awake_since.is_some());
        let awake = core::mem::take(&mut self.awake);
        let added = self
            .host_count
            .replace(count)
            .map_or(awake, |last| count.saturating_sub(last));
        self.used = self.used.saturating_add(added);
        self.used
    }
}
