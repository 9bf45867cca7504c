//! A process's interval timers and POSIX timers.

use alloc::collections::BTreeMap;

use bellows_base::errno::{Error, Result};
use bellows_base::error;

use super::Timer;

pub const NO_TIMER: Error = error!(EINVAL, "no such timer");

/// The timers of a process. A child inherits none.
#[derive(Default)]
pub struct Timers {
    pub interval: [Option<Timer>; 3],
    pub posix: BTreeMap<u32, Timer>,
    pub cpu_limit: Option<Timer>,
    pub next_id: u32,
}

impl Timers {
    /// Only interval timers outlast `execve`.
    pub fn delete_posix(&mut self) {
        self.posix.clear();
    }

    pub fn posix(&self, id: u32) -> Result<&Timer> {
        self.posix.get(&id).ok_or(NO_TIMER)
    }
}
