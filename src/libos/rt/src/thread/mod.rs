//! Threads: starting them, putting them to sleep, and interrupting them.

mod carrier;
mod control;
mod handover;
mod pace;
pub(crate) mod page;
mod pool;
mod ready;
mod stack;
mod tcs;

pub(crate) use self::control::{Control, adopt_initial_thread};
pub use self::control::{Handle, current, park, park_with, shard};
pub use self::handover::park_movably;
pub(crate) use self::pace::uncounted;
pub use self::pace::{Moment, parks_soon_after};
pub use self::pool::{NoThread, end_idle, spawn};
pub(crate) use self::pool::{reap, serve, start_helper};
pub(crate) use self::ready::watch_queues;
pub use self::ready::{has_ready, release_ready};
pub use self::tcs::size;
