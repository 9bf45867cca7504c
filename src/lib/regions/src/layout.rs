//! Where things lie in a region's file: a header, the seats, and then the sealed pages.

use std::ops::Range;

use crate::PAGE_SIZE;

/// What the file starts with. The last byte is the protocol's version.
pub const MAGIC: &[u8; 16] = b"BELLOWS-REGION\0\x01";
/// The owner's TARGETINFO.
pub const OWNER_TARGET: usize = 512;
pub const MONITOR_BELL: usize = 1024;

/// The first is the owner's, which needs only its lock.
pub const SEATS: usize = 32;
pub const OWNER_SEAT: usize = 0;
const SEAT_LEN: usize = 8 * PAGE_SIZE;
pub const PAGES_START: usize = SEATS * SEAT_LEN;
/// The most bytes in one request to write.
pub const MAX_WRITE: usize = 4 * PAGE_SIZE;

/// A place in a seat for one message. The number is part of its nonce.
#[derive(Clone, Copy)]
pub enum Slot {
    Hello,
    Welcome,
    Request,
    Reply,
    Grant,
    End,
}

impl Slot {
    pub fn range(self, seat: usize) -> Range<usize> {
        let (start, end) = match self {
            Self::Hello => (64, 1024),
            Self::Welcome => (1024, 2048),
            Self::Grant => (2048, 2560),
            Self::End => (2560, 3072),
            Self::Reply => (3072, 2 * PAGE_SIZE),
            Self::Request => (2 * PAGE_SIZE, SEAT_LEN),
        };
        seat * SEAT_LEN + start..seat * SEAT_LEN + end
    }
}

/// That of the accessor in a seat other than the owner's.
pub fn bell(seat: usize) -> usize {
    seat * SEAT_LEN
}
