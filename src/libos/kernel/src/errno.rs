//! Errors that programs see.

use bellows_rt::host::HostError;

/// An errno and, for the log, why. It needs no heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    /// One of `linux_raw_sys::errno`.
    pub errno: u32,
    pub reason: &'static str,
}

pub type Result<T> = core::result::Result<T, Error>;

impl From<HostError> for Error {
    fn from(HostError(errno): HostError) -> Self {
        Self {
            errno: errno.into(),
            reason: "the host refused",
        }
    }
}

/// `error!(EINVAL, "why")` is an [`Error`].
macro_rules! error {
    ($errno:ident, $reason:literal) => {
        $crate::errno::Error {
            errno: linux_raw_sys::errno::$errno,
            reason: $reason,
        }
    };
}

/// `ensure!(condition, EINVAL, "why")` returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $errno:ident, $reason:literal) => {
        if !$condition {
            return Err($crate::errno::error!($errno, $reason));
        }
    };
}

pub(crate) use {ensure, error};
