//! The text of a thread's last failure, for C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

thread_local! {
    static TEXT: RefCell<CString> = RefCell::default();
}

/// Each library has its own.
pub struct LastError;

impl LastError {
    /// A thread that is ending has nowhere to keep the text.
    pub fn set(text: String) {
        _ = TEXT.try_with(|last| last.replace(CString::new(text).unwrap_or_default()));
    }

    /// It is valid until the thread's next failure.
    #[must_use]
    pub fn get() -> *const c_char {
        TEXT.try_with(|last| last.borrow().as_ptr())
            .unwrap_or(c"".as_ptr())
    }
}
