//! What comes with a request.

use alloc::vec;

use bellows_abi::call::HostCall;
use bellows_abi::serve_call::{MAX_PAYLOAD_LEN, ServeCall};
use bellows_abi::untrusted;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_rt::host::Output;
use bellows_rt::{heap, host, violation};
use bellows_task::Kernel;
use serde::de::DeserializeOwned;

/// How many copies of its arguments a load may hold at once, with their growth.
const COPIES: usize = 8;

/// That of the last request.
pub fn take<T: DeserializeOwned>(kernel: &Kernel, len: usize) -> Result<T> {
    if len > MAX_PAYLOAD_LEN {
        violation(format_args!("a request is said to be {len} bytes long"));
    }
    untrusted::fence();
    kernel.memory.retrying(|| check_room(len))?;
    let mut encoded = vec![0; len];
    host::require_into(
        HostCall::Serve(ServeCall::Payload),
        Output::Whole(&mut encoded),
    );
    Ok(postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| violation(format_args!("bad payload of a request: {error}"))))
}

/// Fails unless the copies of `len` bytes of arguments will fit, since they cannot fail gracefully.
pub fn check_room(len: usize) -> Result<()> {
    ensure!(
        heap::check_room(len * COPIES),
        ENOMEM,
        "the LibOS heap is full"
    );
    Ok(())
}
