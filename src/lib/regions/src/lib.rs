//! Memory that enclaves share, after Elasticlave. `docs/regions.md` is the manual.
//!
//! A region lies sealed in a host file, which every accessor maps. An [`Owner`] makes it, and its
//! *monitor* decides who may do what and in which order, as Elasticlave's does. A [`Region`] is one
//! accessor's view: it decrypts the pages that it touches, and seals those that it has changed as it
//! gives up the lock.

mod bell;
mod file;
mod handshake;
mod hash;
mod identity;
mod layout;
mod link;
mod mailbox;
mod messages;
mod monitor;
mod owner;
mod pages;
mod platform;
mod region;
mod seal;
mod seats;
mod sys;
#[cfg(test)]
mod tests;
mod types;

pub use self::identity::{Identity, Name};
pub use self::owner::Owner;
pub use self::region::Region;
pub use self::types::{Accessor, AccessorId, Error, MAX_SIZE, PAGE_SIZE, Permissions, Stats};
