//! What the enclave tells the host. It needs no heap, and a host that does not listen only keeps
//! its own users waiting.

use core::fmt::Arguments;

use bellows_abi::call::HostCall;
use bellows_abi::serve_call::{ServeCall, Ticket};
use bellows_rt::{host, logging};

pub(super) fn notice(call: ServeCall) {
    _ = host::call(HostCall::Serve(call), &[]);
}

fn notice_with(text: Arguments<'_>, call: impl FnOnce(usize) -> ServeCall) {
    let line = logging::line(text);
    _ = host::call(HostCall::Serve(call(line.len())), line.as_bytes());
}

/// Answers a request with a failure.
pub fn refuse(ticket: Ticket, errno: u32, why: Arguments<'_>) {
    notice_with(why, |len| ServeCall::Refuse { ticket, errno, len });
}
