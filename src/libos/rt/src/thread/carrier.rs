//! The TCS and host thread that a thread runs on, and the processor time that it has used there.

use super::ready::ReadyQueue;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::page::PageRange;
use spin::Once;

use super::control::Handle;
use crate::{Mutex, clock, host};

/// Less than the host is likely to keep a thread off its processor for.
const SHORT_NS: u64 = 1_000_000;

/// A TCS with its host thread. It carries one thread at a time, which a [hand-over](super::handover)
/// can change.
pub(super) struct Carrier {
    pub tcs: usize,
    /// The TCS and the pages around it, unless the loader made them.
    pub pages: Option<PageRange>,
    /// Where it waits while its thread can be taken from it, with a guard.
    pub idle_stack: Once<PageRange>,
    pub sleeper: Mutex<Option<Sleeper>>,
    pub ready: Mutex<ReadyQueue>,
    /// How much of the host's count of its processor time has been put down to threads.
    counted_ns: AtomicU64,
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
            ready: Mutex::default(),
            counted_ns: AtomicU64::new(0),
        })
    }
}

/// Where a thread is, and its processor time.
///
/// The host counts that for each carrier, and asking takes an exit. So a short time for which the
/// thread was awake counts as it is, and the host is asked only about longer ones.
pub(super) struct Place {
    pub carrier: Arc<Carrier>,
    used_ns: u64,
    /// For how long it has been awake since that was brought up to date, up to `awake_since_ns`.
    awake_ns: u64,
    awake_since_ns: Option<u64>,
}

impl Place {
    pub fn new(carrier: Arc<Carrier>) -> Self {
        Self {
            carrier,
            used_ns: 0,
            awake_ns: 0,
            awake_since_ns: Some(clock::uptime_ns()),
        }
    }

    pub fn set_awake(&mut self, is_awake: bool) {
        let now = clock::uptime_ns();
        if let Some(since) = core::mem::replace(&mut self.awake_since_ns, is_awake.then_some(now)) {
            self.awake_ns = self.awake_ns.saturating_add(now.saturating_sub(since));
        }
    }

    /// Moves a thread that is asleep.
    pub fn move_to(&mut self, carrier: Arc<Carrier>) {
        self.settle();
        self.carrier = carrier;
    }

    pub fn cpu_time(&mut self) -> Duration {
        self.set_awake(self.awake_since_ns.is_some());
        self.settle();
        Duration::from_nanos(self.used_ns)
    }

    fn settle(&mut self) {
        let (awake, tcs) = (core::mem::take(&mut self.awake_ns), self.carrier.tcs);
        let counted = self.carrier.counted_ns.load(Relaxed);
        let count = if awake < SHORT_NS {
            counted.saturating_add(awake)
        } else {
            host::call(HostCall::CpuTime { tcs }, &[]).unwrap_or(0)
        };
        self.carrier.counted_ns.store(count, Relaxed);
        self.used_ns = self
            .used_ns
            .saturating_add(count.saturating_sub(counted).min(awake));
    }
}
