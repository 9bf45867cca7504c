//! Stand-ins for the processor, the host and the enclave runtime, so that the manager and the
//! kernel's lower layers run under `cargo test`.
//!
//! With the `shuttle` feature, threads and locks are under a scheduler that forces interleavings.

#[cfg(feature = "shuttle")]
mod explore;
mod host;
mod machine;
mod rig;
pub mod rt;

#[cfg(not(feature = "shuttle"))]
pub use std::thread;

#[cfg(feature = "shuttle")]
pub use shuttle::{self, thread};

#[cfg(feature = "shuttle")]
pub use self::explore::explore;
pub use self::host::Host;
pub use self::machine::{Closing, Counts, FIXED_PAGES, Fake, Frame, State, Worker, switch};
pub use self::rig::{
    Access, FLOOR, File, PROGRAM_START, RESERVE_PAGES, Rig, SYSTEM_SPAN, pages, plain,
};
