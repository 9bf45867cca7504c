//! Errors that programs see.

use bellows_store::Error as StoreError;
use linux_raw_sys::errno::EROFS;

use crate::rt::host::HostError;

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
#[macro_export]
macro_rules! error {
    ($errno:ident, $reason:literal) => {
        $crate::errno::Error {
            errno: $crate::numbers::$errno,
            reason: $reason,
        }
    };
}

/// `ensure!(condition, EINVAL, "why")` returns that error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $errno:ident, $reason:literal) => {
        if !$condition {
            return Err($crate::error!($errno, $reason));
        }
    };
}

/// The error of a call that fails if a handler runs.
pub const INTERRUPTED: Error = error!(EINTR, "a signal came");

/// The error of a call that starts again after a handler that has `SA_RESTART`.
pub const RESTART: Error = error!(EINTR, "a signal came, and the call may restart");

/// The error of a call that starts again after any handler.
pub const RESTART_ALWAYS: Error = error!(EINTR, "a signal came, and the call will restart");

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Damaged => error!(EIO, "the store is damaged"),
            StoreError::Full => error!(ENOSPC, "the store or the host's disk is full"),
            StoreError::NoMemory => error!(ENOMEM, "no memory for the file cache"),
            StoreError::Host(errno) if u32::from(errno) == EROFS => {
                error!(EROFS, "the store is read-only on the host")
            }
            // The host must not choose an errno, such as ENOENT, that speaks of the store's files.
            StoreError::Host(_) => error!(EIO, "the host failed to serve the store"),
            StoreError::Stopped => error!(EIO, "the store takes no more changes"),
            StoreError::TooLarge => error!(EFBIG, "too large for the store"),
            StoreError::Missing => error!(EIO, "the store lacks an inode"),
        }
    }
}

/// `unsupported!(EINVAL, "flags")` is the error for something that Linux has and Bellows lacks.
#[macro_export]
macro_rules! unsupported {
    ($errno:ident, $what:literal) => {
        $crate::errno::Error {
            errno: $crate::numbers::$errno,
            reason: concat!("unsupported ", $what),
        }
    };
}

impl Error {
    /// Whether [`unsupported!`] made it.
    pub fn is_unsupported(self) -> bool {
        self.reason.starts_with("unsupported ")
    }
}
