//! What accessors and the monitor say to each other.

use serde::{Deserialize, Serialize};

use crate::seal::Entry;
use crate::{Accessor, AccessorId, Error};

/// A region's content at one moment. Whoever has it can read all of that, and nothing later.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct State {
    /// It rises with each change.
    pub version: u64,
    pub root: Entry,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// The first, which makes its sender an accessor.
    Map,
    Unmap,
    List,
    /// Asks for the state, in order to read without the lock.
    Snapshot,
    /// Has the monitor write, for an accessor that has no lock or may not read.
    Write {
        offset: usize,
        bytes: Vec<u8>,
    },
    /// Asks for the lock, which comes as a [`Grant`]. If it `waits`, that may be later.
    Lock {
        waits: bool,
    },
    /// Stops waiting.
    Cancel,
    /// Publishes the holder's changes, and hands on or frees the lock. If `to` cannot have it, the
    /// changes still count and the lock stays.
    Release {
        root: Option<Entry>,
        to: Option<AccessorId>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Mapped { accessor: Accessor, size: usize },
    Accessors(Vec<Accessor>),
    State(State),
}

pub type Reply = Result<Answer, Refusal>;

/// The lock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Grant {
    /// Who has handed it on, unless it was free.
    pub from: Option<AccessorId>,
    /// Absent for an accessor that may not read.
    pub state: Option<State>,
}

/// The errors that the monitor gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotShared,
    Denied,
    Locked,
    NotHolder,
    NoAccessor,
    NoMemory,
    Tampered,
    Destroyed,
    OwnerDied,
    HolderDied,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotShared => Self::NotShared,
            Refusal::Denied => Self::Denied,
            Refusal::Locked => Self::Locked,
            Refusal::NotHolder => Self::NotHolder,
            Refusal::NoAccessor => Self::NoAccessor,
            Refusal::NoMemory => Self::System(
                "have the owner write",
                std::io::ErrorKind::OutOfMemory.into(),
            ),
            Refusal::Tampered => Self::Tampered,
            Refusal::Destroyed => Self::Destroyed,
            Refusal::OwnerDied => Self::OwnerDied,
            Refusal::HolderDied => Self::HolderDied,
        }
    }
}
