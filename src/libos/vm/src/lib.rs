//! The EDMM manager. It knows pages, not processes or files.
//!
//! A [`Space`] records which addresses are reserved and for what. The [`Manager`] records the
//! state of each page, moves pages between states, and does the background [`Job`]s. Policies are
//! values of [`bellows_abi::policy::Tuning`], and hardware is behind [`Machine`].
//!
//! It runs in fault handlers and beneath the LibOS heap, so it never allocates. It serves three
//! runtimes: the LibOS, the Intel SGX SDK's through `bellows-sgx-mm`, and `bellows-lend`.
//!
//! Locks, outermost first:
//!
//! ```text
//! a space's regions           never held across `Source::read`
//!   the record pool
//!     trimming                one trim at a time, as in the driver
//!       a chunk               never two; its holder owns every page that is not trimming
//!         the ring's lanes, a shard of the chunk lists or of a space's streams
//! ```

#![no_std]

pub mod contents;
mod engine;
mod machine;
mod pages;
mod records;
mod space;
pub mod sync;

pub use engine::{Job, Manager, Next, RingState, Usage};
pub use machine::{Machine, Page, RecordPage, Source};
pub use space::{Announce, Kind, Placement, Request, Reservation, Space, Tag};

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// No free range is long enough, or the addresses are outside the space.
    NoSpace,
    /// The addresses are reserved already.
    InUse,
    /// Nothing is mapped there, or the mapping does not allow the access.
    Denied,
    /// The page is pinned, and its owner has not allowed the access.
    Pinned,
    /// The [`Source`] has no content for the page.
    Unreadable,
    /// The pages would pass `commit_limit`, even with the cache given up.
    CommitLimit,
}

/// Whose memory a space is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Programs', which may fault.
    Program,
    /// The LibOS's, which is committed when reserved and may go a little closer to the limit.
    System,
}
