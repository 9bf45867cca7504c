//! Why a call failed.

use std::fmt::Display;
use std::io;

use bellows_abi::text::Escaped;
use bellows_instance::message;
use bellows_pal::{Error, Refusal, StoreError};
use libc::c_int;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// An errno for the program, and a message for its user.
pub(crate) struct Failure {
    pub(crate) errno: c_int,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(errno: c_int, message: impl Display) -> Self {
        Self {
            errno,
            message: Escaped(format_args!("{message:#}")).to_string(),
        }
    }

    /// For `map_err`: the errno of the system call beneath an error, or else `otherwise`.
    pub(crate) fn or(otherwise: c_int) -> impl Fn(anyhow::Error) -> Self {
        move |error| {
            let cause = error.root_cause().downcast_ref();
            Self::new(
                cause.and_then(io::Error::raw_os_error).unwrap_or(otherwise),
                error,
            )
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.errno, refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno = match &error {
            Error::Store(StoreError::InUse(_)) => libc::EBUSY,
            Error::NoSgx(_) => libc::ENODEV,
            Error::Reserve { .. } => libc::ENOMEM,
            Error::Host { error, .. }
            | Error::Create { error, .. }
            | Error::Image { error, .. } => error.raw_os_error().unwrap_or(libc::EIO),
            _ => libc::EIO,
        };
        let message = message::of(&error.into()).to_string();
        Self { errno, message }
    }
}
