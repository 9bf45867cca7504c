//! The host's side of debugging: [`backtrace`] names the frames of a crash report, and [`gdb`]
//! turns gdb's remote protocol into an enclave's queries.

pub mod backtrace;
mod file;
pub mod gdb;
