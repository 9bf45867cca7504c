//! Address spaces, as Linux defines them, and the page cache, over the EDMM manager.
//!
//! This layer holds no policy: when pages are committed, cached or trimmed is the manager's
//! business. Processes that need the same addresses [`timeshare`] them.
//!
//! Locks, outermost first:
//!
//! ```text
//! merging                     only to join two groups
//!   a group                   a space that overlaps nobody has one to itself
//!     a space's maps          two only under their group
//!       a file's page cache   never two
//!         the manager's, or whatever a `Content` takes, but never both
//! ```

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

mod access;
mod advise;
mod alias;
mod area;
mod brk;
pub mod cache;
mod content;
mod debug;
pub mod describe;
#[cfg(feature = "fake")]
pub mod fake;
pub mod host_areas;
pub mod length;
mod map;
mod maps;
pub mod memory;
pub mod remap;
pub mod space;
mod stubs;
mod timeshare;

pub use self::access::FutexKey;
pub use self::advise::Advice;
pub use self::area::OnFork;
pub use self::cache::{CacheBudget, FilePages, PageCache, Position};
pub use self::content::{Content, Mappable};
pub use self::describe::MappingInfo;
pub use self::host_areas::HostAreas;
pub use self::map::{Backing, Map};
pub use self::memory::{Attempts, Interrupted, Memory, Reclaim, Settings, UserAccess};
pub use self::remap::{Original, Target};
pub use self::space::{AddressSpace, Fault};
pub use self::timeshare::{Turn, Waker};
