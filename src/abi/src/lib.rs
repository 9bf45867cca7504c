//! What crosses the enclave boundary: host calls, rings, the manifest and the image format.
//!
//! Both sides compile this crate, and neither trusts the other to have used it.

#![no_std]

extern crate alloc;

pub use bellows_untrusted as untrusted;
pub mod area_call;

pub mod attest_call;
pub mod call;
pub mod call_ring;
pub mod command;
pub mod config;
pub mod crash;
pub mod entry;
pub mod file_call;
pub mod image;
pub mod inspect;
pub mod layout;
pub mod netlink;
pub mod network;
pub mod page;
pub mod patch;
pub mod policy;
pub mod ring;
pub mod sdk;
pub mod seal;
pub mod serve_call;
pub mod socket_call;
pub mod store_call;
pub mod text;
pub mod xattr;

/// The version of everything in this crate that a signed enclave and its host must agree on.
pub const VERSION: u32 = 9;
