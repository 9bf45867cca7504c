//! Files that show the kernel itself: `/proc`, `/sys`, devices, and descriptors for events.
//!
//! Each lock here is a leaf, except that the numbers of pseudo-terminals are locked before `/dev/pts`.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

pub mod attestation;
pub mod devices;
pub mod eventfd;
pub mod pidfd;
pub mod proc;
pub mod pty;
pub mod sgx;
pub mod signalfd;
pub mod timerfd;
