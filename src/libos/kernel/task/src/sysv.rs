//! The table of System V segments.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_mm::Content;
use bellows_rt::Mutex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `SHMMNI`.
pub const MAX_SEGMENTS: usize = 4096;

/// `SHMMAX`: all that a process can address.
pub const MAX_SEGMENT_LEN: usize = 1 << 47;

const NO_SUCH_SEGMENT: Error = error!(EINVAL, "no such segment");

#[derive(Default)]
pub struct Segments(Mutex<Table>);

#[derive(Default)]
pub struct Table {
    pub segments: BTreeMap<i32, Segment>,
    next_id: i32,
}

pub struct Segment {
    pub content: Weak<dyn Content>,
    /// Keeps the content until the segment is removed. From then on, only attachments do.
    pub keeper: Option<Arc<dyn Content>>,
    pub status: Status,
}

/// `struct shmid64_ds`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Status {
    pub key: i32,
    pub owner: [u32; 2],
    pub creator: [u32; 2],
    pub mode: u32,
    pub sequence_and_padding: [u64; 3],
    pub size: usize,
    pub attached: u64,
    pub detached: u64,
    pub changed: u64,
    pub creator_pid: u32,
    pub last_pid: u32,
    pub attachments: usize,
    pub unused: [u64; 2],
}

impl Table {
    pub fn free_id(&mut self) -> i32 {
        loop {
            let id = self.next_id;
            self.next_id = id.checked_add(1).unwrap_or(0);
            if !self.segments.contains_key(&id) {
                return id;
            }
        }
    }
}

impl Segments {
    /// Forgets the segments that are gone, and runs `action` on the rest.
    pub fn with_table<T>(&self, action: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.lock();
        table
            .segments
            .retain(|_, segment| segment.content.strong_count() > 0);
        action(&mut table)
    }

    pub fn with_segment<T>(&self, id: i32, action: impl FnOnce(&mut Segment) -> T) -> Result<T> {
        self.with_table(|table| table.segments.get_mut(&id).map(action))
            .ok_or(NO_SUCH_SEGMENT)
    }

    pub fn find(&self, id: i32) -> Result<(Arc<dyn Content>, Status)> {
        self.with_segment(id, |segment| {
            Some((segment.content.upgrade()?, segment.status))
        })?
        .ok_or(NO_SUCH_SEGMENT)
    }
}
