//! Threads: starting them, putting them to sleep, and interrupting them.

mod control;
pub(crate) mod page;
mod pool;
mod tcs;

pub(crate) use self::control::{Control, adopt_initial_thread};
pub use self::control::{Handle, current, park, park_with};
pub use self::pool::{NoThread, end_idle, spawn};
pub(crate) use self::pool::{reap, serve};
pub use self::tcs::size;
