//! Threads: starting them, putting them to sleep, and interrupting them.

mod carrier;
mod control;
mod handover;
pub(crate) mod page;
mod pool;
mod tcs;

pub(crate) use self::control::{Control, adopt_initial_thread};
pub use self::control::{Handle, current, park, park_with};
pub use self::handover::park_movably;
pub use self::pool::{NoThread, end_idle, spawn};
pub(crate) use self::pool::{reap, serve};
pub use self::tcs::size;
