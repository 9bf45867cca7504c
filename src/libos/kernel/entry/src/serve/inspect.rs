//! The requests that may block, each of which gets a thread.

use alloc::vec::Vec;

use bellows_abi::call::HostCall;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::serve_call::{ServeCall, Ticket};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_rt::{heap, host, thread};
use bellows_task::Kernel;

use super::{Server, payload, refuse};

fn answer(ticket: Ticket, result: Result<Vec<u8>>) {
    let checked = result.and_then(|bytes| {
        ensure!(
            bytes.len() <= DATA_SIZE,
            EOVERFLOW,
            "the answer is over 1 MiB"
        );
        Ok(bytes)
    });
    match checked {
        Ok(bytes) => {
            _ = host::call(
                HostCall::Serve(ServeCall::Answer {
                    ticket,
                    len: bytes.len(),
                }),
                &bytes,
            )
        }
        Err(error) => refuse(ticket, error.errno, format_args!("{}", error.reason)),
    }
}

fn answer_aside(ticket: Ticket, work: impl FnOnce() -> Result<Vec<u8>> + Send + 'static) {
    let spawned = thread::spawn(move || {
        answer(ticket, work());
        // The thread's next job must not be taken for their cause.
        heap::take_refusal();
        _ = heap::take_overdraft();
    });
    if spawned.is_err() {
        answer(
            ticket,
            Err(error!(EAGAIN, "the enclave can have no more threads")),
        );
    }
}

/// Any host may ask for that, since stores are committed every few seconds anyway.
pub fn commit(kernel: &'static Kernel, ticket: Ticket) {
    answer_aside(ticket, || kernel.vfs.stores.sync_all().map(|()| Vec::new()));
}

impl Server {
    pub(super) fn inspect(&'static self, kernel: &'static Kernel, ticket: Ticket, len: usize) {
        if !bellows_rt::is_debuggable() {
            return answer(ticket, Err(error!(EPERM, "the enclave is not debuggable")));
        }
        match payload::take(kernel, len) {
            Ok(inquiry) => answer_aside(ticket, move || self.sessions.answer(kernel, inquiry)),
            Err(error) => answer(ticket, Err(error)),
        }
    }
}
