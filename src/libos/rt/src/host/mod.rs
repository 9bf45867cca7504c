//! Host calls.
//!
//! A call copies its input to the thread's block in host memory, exits, and copies the answer
//! back, all in one step. It needs no heap. What an answer may be is for its caller to check.

mod area;
mod block;
mod exitless;
mod memory;
mod presence;

use bellows_abi::call::HostCall;
use zerocopy::{FromBytes, IntoBytes};

pub use self::area::HostArea;
pub use self::block::Output;
use self::block::{Carrier, transact};
pub(crate) use self::exitless::enable as enable_exitless;
pub use self::exitless::is_exitless;
pub use self::memory::{HostBytes, image};
pub(crate) use self::memory::{attach, shared};
pub(crate) use self::presence::{idle_mark, note_program_entry};
use crate::fatal;

const MAX_ERRNO: u16 = 4095;

/// An errno from the host, between 1 and 4095.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostError(pub u16);

/// Makes a call with `input` as its data, and returns the host's number.
///
/// # Panics
/// If `input` is longer than [`bellows_abi::entry::DATA_SIZE`].
pub fn call(request: HostCall, input: &[u8]) -> Result<u64, HostError> {
    call_into(request, input, Output::Nothing)
}

/// Like [`call`], for one that gives data.
pub fn call_into(request: HostCall, input: &[u8], output: Output<'_>) -> Result<u64, HostError> {
    checked(request, transact(request, input, output, Carrier::Exit))
}

/// Like [`call_into`], for a file or socket call that cannot block for long. It may take no exit.
pub fn call_short(request: HostCall, input: &[u8], output: Output<'_>) -> Result<u64, HostError> {
    let result = exitless::with_carrier(|carrier| transact(request, input, output, carrier));
    checked(request, result)
}

fn checked(request: HostCall, result: i64) -> Result<u64, HostError> {
    u64::try_from(result).map_err(|_| match u16::try_from(result.unsigned_abs()) {
        Ok(errno @ ..=MAX_ERRNO) => HostError(errno),
        _ => fatal::violation(format_args!(
            "{request:?} returned {result}, which is no errno"
        )),
    })
}

/// Makes a short call that returns the length of its output, and puts that output at the start of
/// `output`. A longer one is a violation.
pub fn call_for_bytes(
    request: HostCall,
    input: &[u8],
    output: &mut [u8],
) -> Result<usize, HostError> {
    let count = call_short(request, input, Output::Counted(output))?;
    Ok(usize::try_from(count).expect("usize has 64 bits"))
}

/// Makes a call that an honest host never fails.
pub fn require(request: HostCall) -> u64 {
    require_into(request, Output::Nothing)
}

/// Like [`require`], for one that gives data.
pub fn require_into(request: HostCall, output: Output<'_>) -> u64 {
    call_into(request, &[], output).unwrap_or_else(|HostError(errno)| {
        fatal::violation(format_args!("{request:?} failed with errno {errno}"))
    })
}

/// Makes a call that an honest host never fails, and that gives a `T`.
pub fn query<T: FromBytes + IntoBytes>(request: HostCall) -> T {
    let mut value = T::new_zeroed();
    require_into(request, Output::Whole(value.as_mut_bytes()));
    value
}

/// Makes a call whose effect is only ever a hint, so that its failure changes nothing.
pub(crate) fn hint(request: HostCall) {
    _ = call(request, &[]);
}
