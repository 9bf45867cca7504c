//! DCAP quotes, which the host gets from the quoting enclave.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bellows_abi::attest_call::{AttestCall, MAX_QUOTE_LEN, TARGET_LEN, quote_len};
use bellows_abi::call::HostCall;
use bellows_rt::host::{self, HostError, Output};
use bellows_rt::{keys, violation};
use zerocopy::IntoBytes;

/// Where a quote holds the start of the report.
const BODY: Range<usize> = 48..432;
const EAGAIN: u16 = 11;
/// How often the quoting enclave may change under one request.
const TRIES: usize = 3;

/// The host gives no quote.
#[derive(Debug, thiserror::Error)]
#[error("the host gives no quote; run `occlum doctor`, which checks aesmd")]
pub struct NoQuote;

/// Whether the host says that it has a quoting enclave.
#[must_use]
pub fn is_available() -> bool {
    host::call(HostCall::Attest(AttestCall::HasQuotes), &[]) == Ok(1)
}

/// A quote of this enclave that vouches for `data`. Only a verifier can tell whether it is genuine.
pub fn make(data: &[u8; 64]) -> Result<Vec<u8>, NoQuote> {
    let mut attempts = (0..TRIES).map(|_| attempt(data));
    let last = attempts.find(|result| *result != Err(HostError(EAGAIN)));
    last.and_then(Result::ok).ok_or(NoQuote)
}

fn attempt(data: &[u8; 64]) -> Result<Vec<u8>, HostError> {
    let mut target = [0; TARGET_LEN];
    host::call_into(
        HostCall::Attest(AttestCall::Target),
        &[],
        Output::Whole(&mut target),
    )?;
    let report = keys::report(&target, data);
    let mut quote = vec![0; MAX_QUOTE_LEN];
    let call = HostCall::Attest(AttestCall::Quote);
    let len = host::call_into(call, report.as_bytes(), Output::Counted(&mut quote))?;
    quote.truncate(len.try_into().expect("it is within the room"));
    if quote_len(&quote) != Some(quote.len()) || quote[BODY] != report.as_bytes()[..BODY.len()] {
        violation(format_args!("a quote does not hold the enclave's report"));
    }
    Ok(quote)
}
