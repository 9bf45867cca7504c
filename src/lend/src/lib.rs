//! Lends idle EPC to an ordinary program. It protects nothing; `docs/lend.md` is the manual.
//!
//! The *supervisor* is the program's parent. It watches the memory, and stops the program's threads when they
//! are to move in. The *runtime* is a second copy of this executable, with a C library of its own, in the
//! program's process. It runs on the program's threads, outside the enclave, and so does the manager. They
//! meet in the control block.

mod control;
mod layout;
mod proc;
mod restart;
mod runtime;
mod supervisor;

pub use supervisor::{Machine, Options, Outcome, Request, request, run};
