//! Host calls on an area that shows a host file, by which enclaves share memory.
//!
//! A *seat* is a lock that one area of a file can have, and loses when it goes. All answers are only
//! hints: the host could as well change the memory.

use serde::{Deserialize, Serialize};

use crate::file_call::Handle;

/// How many seats a file has.
pub const SEATS: u32 = 32;
/// The longest [`AreaCall::Wait`], since no signal ends one.
pub const MAX_WAIT_NS: u64 = 100_000_000;

/// `area` is an area's address, and `offset` that of a word of 8 bytes in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each call's text covers its fields")]
pub enum AreaCall {
    /// Like [`crate::call::HostCall::MapArea`], for the start of a file that is open for writing.
    MapFile { handle: Handle, len: usize },
    /// Takes a seat, or fails with EAGAIN.
    TakeSeat { area: usize, seat: u32 },
    /// Returns a bit for each seat among `seats` that another area has.
    Seats { area: usize, seats: u32 },
    /// Sleeps while the low half of a word holds `seen`. It may return early.
    Wait {
        area: usize,
        offset: usize,
        seen: u32,
        timeout_ns: u64,
    },
    /// Wakes all who wait on a word, in any process.
    Wake { area: usize, offset: usize },
}
