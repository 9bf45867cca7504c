//! Waiting for host descriptors, and batching what is sent to them.
//!
//! Lock order: a socket's state, and then the outbox, the sources or the poller's role.

mod outbox;
mod poller;
mod sources;

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::SocketCall;
use core::sync::atomic::AtomicU32;

use self::outbox::Outbox;
use self::poller::Role;
pub use self::poller::{Alone, Sibling, Sleeper};
use self::sources::Sources;
pub use self::sources::{Chunk, Source, Traffic, check};
use crate::rt::{Mutex, host};

/// The enclave's side of the host's one epoll set.
#[derive(Default)]
pub struct HostIo {
    outbox: Outbox,
    role: Mutex<Role>,
    /// While threads need a poller and none has been woken: 1, plus the flusher's looks since.
    neglected: AtomicU32,
    sources: Sources,
}

impl HostIo {
    /// Returns once the host has every write that was queued.
    pub fn send_queued(&self) {
        if self.was_used() {
            self.submit();
        }
    }

    /// Sends all that is queued, at the end of the run.
    pub fn flush(&self) {
        if self.was_used() {
            self.submit();
            _ = host::call(HostCall::Socket(SocketCall::Drain), &[]);
        }
    }
}
