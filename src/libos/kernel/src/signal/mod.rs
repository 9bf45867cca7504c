//! Signals.
//!
//! A thread's state is locked before its process's, and neither is held during a user copy.

mod action;
mod alt_stack;
mod calls;
mod delivery;
mod exception;
mod frame;
mod number;
mod queue;
mod state;

pub use self::calls::dispatch;
pub use self::delivery::deliver;
pub use self::exception::{Miss, raise_exception, raise_page_fault};
pub use self::frame::least_stack_size;
pub use self::number::Signal;
pub use self::queue::MAX_QUEUED;
pub use self::state::{INTERRUPTED, ProcessSignals, ThreadSignals, Woken, raise, sleep};
