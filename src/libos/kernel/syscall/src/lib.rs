//! The system calls: one [`table`], and handlers that turn registers into checked types, with
//! Linux's checks in Linux's order. It has no lock of its own.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

mod args;
mod buffers;
mod fs;
mod futex;
mod ipc;
mod mm;
mod net;
mod process;
mod serve;
mod signals;
mod system;
mod table;
mod time;
mod timer;
mod unsupported;

pub use self::serve::serve;
