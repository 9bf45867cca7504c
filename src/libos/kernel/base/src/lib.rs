//! The kernel's lowest layer: errors, user addresses, waiting and deadlines.
//!
//! Lock order: the locks of any higher layer; those of [`host_io`]; a wait queue's.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

pub mod buffer;
pub mod errno;
pub mod host_io;
pub mod time;
pub mod user;
pub mod wait;

mod credentials;

/// The services of the calling thread. Tests put a stand-in in the enclave's place.
#[cfg(feature = "fake")]
pub use bellows_fake::rt;
#[cfg(not(feature = "fake"))]
pub use bellows_rt as rt;
#[doc(hidden)]
pub use linux_raw_sys::errno as numbers;

pub use self::credentials::FsCredentials;
