//! Errors and panics, as C sees them.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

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

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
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
    // A thread that is ending has nowhere to keep the text.
    LAST_ERROR
        .try_with(|last| last.replace(CString::new(text).unwrap_or_default()))
        .ok();
    status
}

pub fn last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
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
