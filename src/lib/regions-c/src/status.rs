//! Errors and panics, as C sees them.

use std::ffi::c_uint;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bellows_guest::LastError;
use regions::Error;

/// `enum region_status`.
pub type Status = c_uint;

const INTERNAL: Status = 21;

/// Runs the body of a call, and lets no panic out.
pub fn call(body: impl FnOnce() -> Result<(), Error>) -> Status {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(_) => (
            INTERNAL,
            "a fault in libregions: stop using this region".into(),
        ),
    };
    LastError::set(text);
    status
}

fn status_of(error: &Error) -> Status {
    match error {
        Error::Invalid(_) => 1,
        Error::NotInBellows => 2,
        Error::System(..) => 3,
        Error::NotFound => 4,
        Error::Exists => 5,
        Error::WrongOwner => 6,
        Error::NotShared => 7,
        Error::Full => 8,
        Error::Denied => 9,
        Error::Locked => 10,
        Error::NotHolder => 11,
        Error::NoAccessor => 12,
        Error::Ambiguous => 13,
        Error::OutOfRange { .. } => 14,
        Error::TimedOut => 15,
        Error::Tampered => 16,
        Error::Destroyed => 17,
        Error::OwnerDied => 18,
        Error::HolderDied => 19,
        Error::Forked => 20,
    }
}
