//! Sleeping on a word.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Sleeps while `word` holds `seen`, for at most `timeout`. It may return early.
pub fn wait(word: &AtomicU32, seen: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // A changed word, a signal and a timeout all mean the same: look again.
    let _ = futex::wait(word, Flags::PRIVATE, seen, timeout.as_ref());
}

/// Wakes every thread that sleeps on `word`.
pub fn wake(word: &AtomicU32) {
    // Waking fails only for a bad address, which a reference is not.
    let _ = futex::wake(word, Flags::PRIVATE, i32::MAX.unsigned_abs());
}
