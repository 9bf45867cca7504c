//! Time-sharing of addresses.
//!
//! An enclave has one address space and a page has one address. So a forked child, or a second
//! program that is linked at a fixed address, is a *sibling* of the process that was there first.
//! Addresses that several spaces have claimed are *contended*. A space is *resident* while its
//! areas and pages are in place there. Code and shared memory are in place for all at once.
//!
//! Each space has a page table that gives its version of each contended private page, as a
//! [frame](frames). Siblings share the frames that neither has written. The EPC page at the
//! address is a [slot](slots), which holds one version:
//!
//! | The slot is | When | A switch |
//! |---|---|---|
//! | Read-only | Its version is shared and is not being written | Skips it, if the version is right |
//! | Writable | It was written lately | Copies it out and the right version in |
//! | Hidden, with no permissions | Its versions differ, and none was used lately | Skips it. A fault brings the right one |
//!
//! All three are permissions in the EPCM, so the host cannot show one space another's write.
//!
//! A thread holds a [`Turn`] except while it blocks. A space stops being resident only when its
//! gate is closed and each thread has released its turn, from inside the enclave. A space with no
//! sibling pays a few atomic operations for each time that a thread blocks.

mod capture;
mod claims;
mod fork;
mod frames;
mod gate;
pub mod group;
mod load;
mod pages;
mod queue;
pub mod slots;
mod switch;
mod turn;

pub use self::group::{AddressSpaces, MapsGuard, SpaceInner};
pub use self::pages::Claim;
pub use self::turn::{Turn, Waker};
