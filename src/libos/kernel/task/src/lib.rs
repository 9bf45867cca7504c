//! Processes, threads, signals, futexes, timers and the loading of programs.
//!
//! Lock order: a tracee's; the OOM killer's; a process's timers; the table of processes; a process's
//! signals; the rest, which are leaves. Threads are woken, and memory and files dropped, with none held.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

pub mod aio;
pub mod cpuid;
pub mod debug;
pub mod ending;
pub mod exec;
pub mod futex;
pub mod ipc;
mod kernel;
pub mod machine;
pub mod oom;
pub mod process;
pub mod signal;
pub mod task;
pub mod terminal;
pub mod time;
pub mod timer;
mod wait;

pub use self::kernel::{Kernel, Supervisor};
pub use self::task::Task;
