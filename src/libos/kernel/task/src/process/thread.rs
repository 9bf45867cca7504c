//! A thread, as others see it.

use alloc::sync::{Arc, Weak};
use core::ops::Add;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use core::time::Duration;

use bellows_mm::{Turn, Waker};
use bellows_rt::thread::Handle;
use bellows_rt::{Mutex, thread};
use linux_raw_sys::general::SCHED_NORMAL;

use super::affinity::CpuSet;
use super::ids::Credentials;
use crate::Kernel;

pub const NAME_SIZE: usize = 16;
pub const DEFAULT_TIMER_SLACK_NS: u64 = 50_000;

/// It has cache lines of its own, since every system call reads `attention`.
#[repr(align(64))]
pub struct Thread {
    /// Set whenever there may be a signal to act on. It changes under its process's signal lock.
    attention: AtomicBool,
    is_blocked: AtomicBool,
    waker: Mutex<Weak<Waker>>,
    faults: AtomicU64,
    /// The address of its list of robust futexes, or 0.
    pub robust_list: AtomicUsize,
    /// Its host thread, and the processor time which that had used before.
    host: Mutex<Option<(Handle, Duration)>>,
    pub attributes: Mutex<Attributes>,
}

/// What a new thread or process inherits from the thread that makes it.
#[derive(Clone)]
pub struct Attributes {
    /// Ends with a NUL.
    pub name: [u8; NAME_SIZE],
    pub credentials: Credentials,
    pub niceness: i32,
    pub affinity: CpuSet,
    /// `SCHED_*`, and the I/O priority. Like the two above, they are only recorded.
    pub policy: u32,
    pub io_priority: u32,
    pub timer_slack_ns: u64,
    /// What its maker had, and what 0 stands for.
    pub default_timer_slack_ns: u64,
    pub no_new_privileges: bool,
}

impl Attributes {
    pub fn first(name: &[u8], kernel: &Kernel) -> Self {
        Self {
            name: padded_name(name),
            credentials: Credentials::of_user(&kernel.config.user),
            niceness: 0,
            affinity: CpuSet::all(kernel.cpus),
            policy: SCHED_NORMAL,
            io_priority: 0,
            default_timer_slack_ns: DEFAULT_TIMER_SLACK_NS,
            timer_slack_ns: DEFAULT_TIMER_SLACK_NS,
            no_new_privileges: false,
        }
    }
}

pub fn padded_name(name: &[u8]) -> [u8; NAME_SIZE] {
    let mut padded = [0; NAME_SIZE];
    let len = name.len().min(NAME_SIZE - 1);
    padded[..len].copy_from_slice(&name[..len]);
    padded
}

/// What some threads have used.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub time: Duration,
    pub faults: u64,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_add(other.time),
            faults: self.faults.saturating_add(other.faults),
        }
    }
}

impl Thread {
    pub(super) fn new(attributes: Attributes) -> Arc<Self> {
        Arc::new(Self {
            attention: AtomicBool::new(false),
            is_blocked: AtomicBool::new(false),
            waker: Mutex::default(),
            faults: AtomicU64::new(0),
            robust_list: AtomicUsize::new(0),
            host: Mutex::new(None),
            attributes: Mutex::new(attributes),
        })
    }

    /// Binds it to the calling host thread, which must check for signals afterwards.
    pub fn attach(&self) {
        let handle = thread::current();
        let before = handle.cpu_time();
        *self.host.lock() = Some((handle, before));
    }

    pub fn needs_attention(&self) -> bool {
        self.attention.load(Ordering::Acquire)
    }

    pub fn set_attention(&self, is_needed: bool) {
        self.attention.store(is_needed, Ordering::Release);
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Ordering::Relaxed);
    }

    /// One that has been woken is not blocked, although it may not have run since.
    pub(super) fn is_blocked(&self) -> bool {
        let is_queued = self.waker.lock().upgrade().is_some_and(|it| it.is_queued());
        self.is_blocked.load(Ordering::Relaxed) && !is_queued && !self.needs_attention()
    }

    pub(crate) fn set_turn(&self, turn: &Turn) {
        *self.waker.lock() = Arc::downgrade(turn.waker());
    }

    /// Brings it out of the program, or out of its sleep.
    pub fn interrupt(&self) {
        let host = self.host.lock().clone();
        if let Some((handle, _)) = host.filter(|(handle, _)| *handle != thread::current()) {
            handle.interrupt();
        }
    }

    pub fn count_fault(&self) {
        self.faults.fetch_add(1, Ordering::Relaxed);
    }

    pub fn credentials(&self) -> Credentials {
        self.attributes.lock().credentials.clone()
    }

    /// It may call the host.
    pub fn usage(&self) -> Usage {
        let host = self.host.lock().clone();
        Usage {
            time: host.map_or(Duration::ZERO, |(handle, before)| {
                handle.cpu_time().saturating_sub(before)
            }),
            faults: self.faults.load(Ordering::Relaxed),
        }
    }
}
