//! Linux on top of the enclave runtime.
//!
//! [`main`] loads a program and runs it in `trap`'s loop, which hands each system call to
//! `syscall` and each exception to `mm` or `signal`.

#![no_std]

extern crate alloc;

mod args;
mod cpuid;
mod ending;
mod errno;
mod exec;
mod fs;
mod futex;
mod host_io;
mod launch;
mod mm;
mod net;
mod oom;
mod process;
mod serve;
mod signal;
mod syscall;
mod system;
mod sysv;
mod task;
mod time;
mod timer;
mod trap;
mod wait;

pub use ending::out_of_memory;
pub use launch::main;
