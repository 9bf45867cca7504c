//! The enclave runtime: entry, exceptions, threads, heap, host calls and the executor.
//!
//! It gives the kernel a safe machine to run on. [`user::Context::run`] runs program code until
//! its next system call or exception, [`host::call`] leaves the enclave, and [`memory`] holds the
//! EDMM manager. Nothing here knows whether the processor is silicon or the emulator.

#![no_std]

extern crate alloc;

mod background;
mod boot;
pub mod clock;
pub mod copy;
pub mod cpu;
mod edmm;
mod enclu;
mod entry;
mod exception;
pub mod executor;
mod fatal;
pub mod gauges;
pub mod heap;
pub mod host;
pub mod host_signals;
pub mod keys;
pub mod logging;
pub mod memory;
pub mod park;
pub mod stall;
pub mod thread;
pub mod user;
pub mod vdso;

pub use bellows_vm::sync::{Mutex, Padded, RwLock, SHARDS, acquisitions};
pub use boot::{Boot, start};
pub use fatal::{bug, halt, violation};
pub use keys::is_debuggable;
