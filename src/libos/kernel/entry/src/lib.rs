//! Linux on top of the enclave runtime: the kernel's highest layer.
//!
//! [`main`] makes the kernel, loads a program and runs it in `trap`'s loop, which hands each system
//! call to `bellows_syscall` and each exception to the address space or to a signal.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

mod boot;
mod claims;
mod launch;
mod mount;
mod permit;
mod secrets;
mod serve;
mod stack_fault;
mod trap;

pub use self::boot::{commit_after_panic, out_of_memory};
pub use self::launch::main;
