//! Time-sharing of addresses.
//!
//! An enclave has one address space and a page has one address. So a forked child, or a second
//! program that is linked at a fixed address, is a *sibling* of the process that was there first.
//! Where siblings' areas overlap, only one has its pages in place, and the others' are saved in the
//! LibOS heap. Areas that cannot differ, such as code and shared memory, are in place for all.
//!
//! A thread holds a [`Turn`] except while it blocks. A space is swapped out only when its gate is
//! closed and each thread has released its turn, from inside the enclave. A space with no sibling
//! pays two atomic operations for each time that a thread blocks.

mod claims;
mod fork;
mod gate;
pub mod group;
mod schedule;
mod swap;

pub use self::fork::Forked;
pub use self::group::{AddressSpaces, MapsGuard, SpaceInner};
pub use self::schedule::Turn;
