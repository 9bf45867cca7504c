//! The runtime, in the program's process.
//!
//! While the program is outside, nothing of it runs but [`hooks`]. A *stay* lasts from a move in to the next
//! move out. During one, each thread loops in [`thread`]: into the enclave by the [`gate`], and back for each
//! system call, fault and signal. Whatever it cannot do rightly, it leaves to Linux, by moving out first.
//!
//! Lock order: a futex queue, then the memory, then the manager's locks. The roll and the actions come last.

mod arrange;
mod background;
mod calls;
mod carrier;
mod clock;
mod engine;
mod forward;
mod frame;
mod futex;
mod gate;
mod hooks;
mod mapping;
mod memory;
mod rest;
mod shapes;
mod signals;
mod sites;
mod start;
mod stay;
mod sys;
mod thread;

pub use self::gate::blueprint;
use crate::control::Cause;

/// What is asked cannot be done inside, and nothing of it has been done.
#[derive(Clone, Copy, Debug)]
struct Leave(Cause);

impl Leave {
    const CALL: Self = Self(Cause::Call);

    fn unless(condition: bool) -> Result<(), Self> {
        condition.then_some(()).ok_or(Self::CALL)
    }
}

impl From<bellows_vm::Error> for Leave {
    fn from(error: bellows_vm::Error) -> Self {
        Self(if error == bellows_vm::Error::CommitLimit {
            Cause::NoEpc
        } else {
            Cause::Exception
        })
    }
}
