//! Signals that are sent and not yet delivered.

use alloc::vec::Vec;

use linux_raw_sys::general::{SI_KERNEL, SI_USER};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::number::{Signal, SignalSet};
use crate::errno::{Result, ensure};
use crate::process::ids::ROOT;

/// A queue this long takes no second instance of a real-time signal.
pub const MAX_QUEUED: usize = 4096;

/// The part of `siginfo_t` that Linux carries.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Info {
    number: u32,
    errno: i32,
    code: i32,
    padding: u32,
    /// The address of a fault, or the sender's process id below its user id.
    subject: u64,
    details: [u64; 3],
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

    pub fn sent(signal: Signal, code: i32, sender: u32) -> Self {
        let subject = u64::from(ROOT) << 32 | u64::from(sender);
        Self::new(
            signal,
            Info {
                code,
                subject,
                ..Info::default()
            },
        )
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
        (1..SI_KERNEL.cast_signed())
            .contains(&self.info.code)
            .then_some(self.info.subject)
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

    /// A standard signal merges with one that is pending, and so never fails.
    pub fn push(&mut self, event: Event) -> Result<()> {
        let is_full = self.events.len() >= MAX_QUEUED;
        if event.signal.is_realtime() && is_full {
            ensure!(
                event.info.code == SI_USER.cast_signed(),
                EAGAIN,
                "too many pending signals"
            );
        }
        if !self.signals.contains(event.signal) || event.signal.is_realtime() && !is_full {
            self.events.push(event);
            self.signals = self.signals | event.signal.into();
        }
        Ok(())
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
