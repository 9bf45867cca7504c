//! Signals, and with them the stopping and killing of threads.
//!
//! One lock in each process guards its signals and its threads'. It is not held during a user copy
//! or while a thread is woken.

pub mod action;
mod alt_stack;
pub mod delivery;
mod exception;
mod frame;
mod host;
pub mod io;
mod lifetime;
pub mod mask;
pub mod number;
pub mod queue;
pub mod sending;
pub mod state;
pub(crate) mod tracing;

pub use self::delivery::{deliver, is_interrupted, is_killed, restarts};
pub use self::exception::{Miss, raise_exception, raise_page_fault};
pub use self::frame::{SELECTORS, least_stack_size};
pub use self::host::{
    end_run, forward_from_host, is_listed, send_from_host, signal_terminal, stop_signal,
};
pub use self::lifetime::{
    Inherited, end_process, end_thread, kill_other_threads, remove_thread, reset_for_exec,
    reset_for_spawn,
};
pub use self::number::Signal;
pub use self::queue::{Event, MAX_QUEUED};
pub use self::sending::{Target, Wakeups, notify, raise, send};
pub use self::state::{JobChange, ProcessSignals};
