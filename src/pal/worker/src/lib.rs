//! The EDMM worker, which reads the pages on the ring so that the driver adds them with no exit.
//!
//! Bellows's own runtime runs one, and so does the library for Intel SGX SDK enclaves.

pub mod futex;
mod probe;
mod worker;

pub use self::probe::Probe;
pub use self::worker::Worker;
