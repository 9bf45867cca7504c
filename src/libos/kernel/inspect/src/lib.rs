//! Looking at programs from outside: traces, crash reports, core files, and the queries of
//! `occlum gdb`, `mount` and `top`.
//!
//! Whatever goes to the host from here is for a debuggable enclave only, which the host can read
//! anyway. The layer above checks that for queries and traces, and [`Crashes`] for itself.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

mod crash;
mod debugger;
mod files;
mod inspector;
mod memory;
mod sessions;
pub mod trace;

pub use self::crash::Crashes;
pub use self::sessions::Sessions;
