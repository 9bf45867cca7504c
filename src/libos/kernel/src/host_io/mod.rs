//! Waiting for host descriptors, and batching what is sent to them.
//!
//! Lock order: a socket's state, and then the outbox, the sources or the poller's role.

pub mod outbox;
mod poller;
mod sources;

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::SocketCall;
use bellows_rt::host;

pub use self::poller::{hand_over, park, refresh, sleep};
pub use self::sources::{Chunk, Source, Traffic, check, new_handle, unwatch, watch};

/// Returns once the host has every write that was queued.
pub fn send_queued() {
    if outbox::was_used() {
        outbox::submit();
    }
}

/// Sends all that is queued, at the end of the run.
pub fn flush() {
    if outbox::was_used() {
        outbox::submit();
        _ = host::call(HostCall::Socket(SocketCall::Drain), &[]);
    }
}
