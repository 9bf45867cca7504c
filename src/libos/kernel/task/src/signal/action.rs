//! What a process does with a signal.

use linux_raw_sys::general::{
    SA_EXPOSE_TAGBITS, SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND,
    SA_RESTART, SA_RESTORER, SA_SIGINFO,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::number::{Signal, SignalSet};

const SIG_DFL: u64 = 0;
const SIG_IGN: u64 = 1;
const KNOWN_FLAGS: u32 = SA_NOCLDSTOP
    | SA_NOCLDWAIT
    | SA_SIGINFO
    | SA_EXPOSE_TAGBITS
    | SA_RESTORER
    | SA_ONSTACK
    | SA_RESTART
    | SA_NODEFER
    | SA_RESETHAND;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    flags: u64,
    pub restorer: u64,
    pub mask: SignalSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Ignore,
    Stop,
    Kill,
    Handle,
}

impl Action {
    /// As Linux stores it. Programs probe for a flag by whether it reads back.
    pub fn cleaned(self) -> Self {
        let flags = self.flags & u64::from(KNOWN_FLAGS);
        Self {
            flags,
            mask: self.mask & !SignalSet::FIXED,
            ..self
        }
    }

    pub fn has(self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn is_set_to_ignore(self) -> bool {
        self.handler == SIG_IGN
    }

    pub fn has_handler(self) -> bool {
        !matches!(self.handler, SIG_DFL | SIG_IGN)
    }

    /// A new program inherits only that a signal is ignored.
    pub fn after_exec(self) -> Self {
        let handler = if self.has_handler() {
            SIG_DFL
        } else {
            self.handler
        };
        Self {
            handler,
            ..Self::default()
        }
    }

    pub fn reset(&mut self) {
        self.handler = SIG_DFL;
    }

    pub fn effect(self, signal: Signal) -> Effect {
        match self.handler {
            SIG_IGN => Effect::Ignore,
            SIG_DFL if SignalSet::IGNORED_BY_DEFAULT.contains(signal) => Effect::Ignore,
            SIG_DFL if SignalSet::STOPS.contains(signal) => Effect::Stop,
            SIG_DFL => Effect::Kill,
            _ => Effect::Handle,
        }
    }
}
