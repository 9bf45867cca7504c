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
mod launch;
mod mm;
mod process;
mod signal;
mod syscall;
mod system;
mod task;
mod time;
mod trap;

pub use ending::out_of_memory;
pub use launch::main;
