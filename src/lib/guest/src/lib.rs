//! What the libraries that programs link have in common.

mod last_error;
mod sys;

pub use self::last_error::LastError;
pub use self::sys::{HOST_MEMORY_CALL, Mapping, Origin};
