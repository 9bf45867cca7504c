//! Sockets. Unix sockets live in the enclave, and Internet sockets on the host.
//!
//! Lock order: a socket's own locks, as [`unix`] and [`inet`] give them; then those of `fs` or `base`.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

pub mod endpoint;
pub mod inet;
pub mod interfaces;
pub mod netlink;
pub mod socket;
pub mod unix;

pub use self::socket::{Address, Identity, Outgoing, Received, Socket};
pub use self::unix::UnixSockets;
