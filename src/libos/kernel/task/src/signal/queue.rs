//! Signals that are sent and not yet delivered.

use alloc::vec::Vec;
use core::time::Duration;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::low_half;
use linux_raw_sys::general::{SI_KERNEL, SI_TIMER, SI_TKILL, SI_USER};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::number::{Signal, SignalSet};
use crate::time;

/// A queue this long takes no second instance of a real-time signal.
pub const MAX_QUEUED: usize = 4096;
const MAX_OVERRUN: u64 = i32::MAX as u64;

/// The part of `siginfo_t` that Linux carries.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Info {
    pub number: u32,
    errno: i32,
    code: i32,
    padding: u32,
    /// The address of a fault, the sender's process id below its user id, or a timer's id below
    /// its overrun.
    subject: u64,
    details: [u64; 3],
}

impl Info {
    /// Whether it claims to come from the kernel, `kill` or `tgkill`.
    pub fn is_reserved(&self) -> bool {
        self.code >= 0 || self.code == SI_TKILL
    }
}

/// `siginfo_t`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct PaddedInfo(Info, [u64; 10]);

/// One sending of a signal.
#[derive(Clone, Copy)]
pub struct Event {
    pub signal: Signal,
    info: Info,
}

impl Event {
    pub fn new(signal: Signal, info: Info) -> Self {
        Self {
            signal,
            info: Info {
                number: signal.number(),
                ..info
            },
        }
    }

    pub fn sent(signal: Signal, code: i32, (pid, user): (u32, u32)) -> Self {
        let subject = u64::from(user) << 32 | u64::from(pid);
        Self::new(
            signal,
            Info {
                code,
                subject,
                ..Info::default()
            },
        )
    }

    /// As `kill` by root sends it.
    pub fn from_process(signal: Signal, pid: u32) -> Self {
        Self::sent(signal, SI_USER.cast_signed(), (pid, 0))
    }

    pub fn from_timer(signal: Signal, id: u32, overrun: u64, value: u64) -> Self {
        let mut event = Self::sent(signal, SI_TIMER, (id, low_half(overrun.min(MAX_OVERRUN))));
        event.info.details[0] = value;
        event
    }

    /// Says that a descriptor is ready. `code` is a `POLL_*`.
    pub fn from_file(signal: Signal, code: u32, band: u32, fd: i32) -> Self {
        let mut event = Self::fault(signal, code, band.into());
        event.info.details[0] = fd.cast_unsigned().into();
        event
    }

    /// Adds the value that its receiver asked for.
    pub fn with_value(mut self, value: u64) -> Self {
        self.info.details[0] = value;
        self
    }

    /// Adds what a parent is told of its child.
    pub fn with_status(mut self, status: u32, time: Duration) -> Self {
        self.info.details = [status.into(), time::ticks(time), 0];
        self
    }

    /// The id and overrun of the timer that sent it.
    pub fn timer(self) -> Option<(u32, u32)> {
        let Info { code, subject, .. } = self.info;
        (code == SI_TIMER).then_some((low_half(subject), low_half(subject >> 32)))
    }

    /// `struct signalfd_siginfo`.
    pub fn for_descriptor(self) -> [u8; 128] {
        let Info {
            number,
            errno,
            code,
            subject,
            details,
            ..
        } = self.info;
        let mut record = [0; 128];
        let mut put = |at: usize, bytes: &[u8]| record[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, [number.cast_signed(), errno, code].as_bytes());
        if let Some((id, overrun)) = self.timer() {
            put(24, id.as_bytes());
            put(32, overrun.as_bytes());
        } else if self.fault_address().is_some() {
            put(72, subject.as_bytes());
        } else if self.signal != Signal::CHLD && (1..SI_KERNEL.cast_signed()).contains(&code) {
            put(20, low_half(details[0]).as_bytes());
            put(28, low_half(subject).as_bytes());
        } else {
            put(12, subject.as_bytes());
        }
        if code < 0 {
            put(44, low_half(details[0]).as_bytes());
            put(48, details[0].as_bytes());
        } else if self.signal == Signal::CHLD {
            put(40, low_half(details[0]).as_bytes());
            put(56, details[1..].as_bytes());
        }
        record
    }

    pub fn fault(signal: Signal, code: u32, address: u64) -> Self {
        Self::new(
            signal,
            Info {
                code: code.cast_signed(),
                subject: address,
                ..Info::default()
            },
        )
    }

    /// A fault of which Linux gives no details.
    pub fn from_kernel(signal: Signal) -> Self {
        Self::fault(signal, SI_KERNEL, 0)
    }

    pub fn fault_address(self) -> Option<u64> {
        let is_fault = SignalSet::SYNCHRONOUS.contains(self.signal)
            && (1..SI_KERNEL.cast_signed()).contains(&self.info.code);
        is_fault.then_some(self.info.subject)
    }

    pub fn info(self) -> PaddedInfo {
        PaddedInfo(self.info, [0; 10])
    }
}

/// Events in the order of their sending.
#[derive(Default)]
pub struct Queue {
    events: Vec<Event>,
    signals: SignalSet,
}

impl Queue {
    pub fn signals(&self) -> SignalSet {
        self.signals
    }

    /// A standard signal merges with one that is pending, and so never fails. A timer's merges
    /// only with that timer's own, as an overrun.
    pub fn push(&mut self, event: Event, limit: usize) -> Result<()> {
        if let Some((id, overrun)) = event.timer() {
            for queued in &mut self.events {
                if let Some((_, before)) = queued.timer().filter(|&(other, _)| other == id) {
                    let total = u64::from(before) + u64::from(overrun) + 1;
                    *queued = Event::from_timer(queued.signal, id, total, queued.info.details[0]);
                    return Ok(());
                }
            }
        }
        let is_full = self.events.len() >= limit;
        if event.signal.is_realtime() && is_full {
            ensure!(
                event.info.code == SI_USER.cast_signed(),
                EAGAIN,
                "too many pending signals"
            );
        }
        let queues = event.signal.is_realtime() || event.timer().is_some();
        if !self.signals.contains(event.signal) || queues && !is_full {
            self.put(event);
        }
        Ok(())
    }

    /// Adds an event that has already been admitted to another queue.
    pub fn put(&mut self, event: Event) {
        self.events.push(event);
        self.signals = self.signals | event.signal.into();
    }

    pub fn discard_timers(&mut self) {
        let events = core::mem::take(self).events.into_iter();
        for event in events.filter(|event| event.timer().is_none()) {
            self.put(event);
        }
    }

    pub fn take(&mut self, wanted: SignalSet) -> Option<Event> {
        let signal = (self.signals & wanted).first()?;
        let is_same = |event: &Event| event.signal == signal;
        let event = self.events.remove(self.events.iter().position(is_same)?);
        if !self.events.iter().any(is_same) {
            self.signals = self.signals & !SignalSet::from(signal);
        }
        Some(event)
    }

    pub fn discard(&mut self, signals: SignalSet) {
        if self.signals & signals != SignalSet::EMPTY {
            self.events.retain(|event| !signals.contains(event.signal));
            self.signals = self.signals & !signals;
        }
    }
}
