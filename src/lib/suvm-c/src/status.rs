//! Errors and panics, as C sees them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bellows_guest::LastError;
use suvm::Error;

/// `enum suvm_status`.
#[repr(C)]
pub enum Status {
    Ok = 0,
    Invalid = 1,
    NotInBellows = 2,
    System = 3,
    Full = 4,
    OutOfRange = 5,
    NotAllocated = 6,
    Tampered = 7,
    AllPinned = 8,
    Busy = 9,
    Forked = 10,
    Internal = 11,
}

/// Runs the body of a call, and lets no panic out.
pub fn call(body: impl FnOnce() -> Result<(), Error>) -> Status {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(_) => (
            Status::Internal,
            "a fault in libsuvm: stop using this store".into(),
        ),
    };
    LastError::set(text);
    status
}

fn status_of(error: &Error) -> Status {
    match error {
        Error::Invalid(_) => Status::Invalid,
        Error::NotInBellows => Status::NotInBellows,
        Error::System(..) => Status::System,
        Error::Full(_) => Status::Full,
        Error::OutOfRange(..) => Status::OutOfRange,
        Error::NotAllocated(_) => Status::NotAllocated,
        Error::Tampered(_) => Status::Tampered,
        Error::AllPinned => Status::AllPinned,
        Error::Busy(_) => Status::Busy,
        Error::Forked => Status::Forked,
    }
}
