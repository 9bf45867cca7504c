//! System V shared memory.
//!
//! A segment is an unnamed file, and an attachment is a shared mapping of it. So `fork`, `munmap`
//! and exit need know nothing of segments, and attachments are counted by looking for them.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ptr;

use bellows_mm::Content;

use crate::ipc::Ipc;
use crate::ipc::table::Objects;
use crate::{Kernel, process};
/// `SHMMNI`.
pub const MAX_SEGMENTS: usize = 4096;
/// `SHMMAX`: all that a process can address.
pub const MAX_SEGMENT_LEN: usize = 1 << 47;

pub struct Segment {
    pub content: Weak<dyn Content>,
    /// Keeps the content until the segment is removed. From then on, only attachments do.
    pub keeper: Option<Arc<dyn Content>>,
    pub size: usize,
    pub attached: u64,
    pub detached: u64,
    pub creator_pid: u32,
    pub last_pid: u32,
}

impl Ipc {
    /// Forgets the segments that are gone, and runs `action` on the rest.
    pub fn with_segments<T>(&self, action: impl FnOnce(&mut Objects<Segment>) -> T) -> T {
        let mut table = self.segments.lock();
        table
            .all
            .retain(|_, segment| segment.body.content.strong_count() > 0);
        action(&mut table)
    }
}

pub fn count_attachments(kernel: &Kernel, content: &Weak<dyn Content>) -> usize {
    let mut spaces: Vec<_> = process::holders(kernel)
        .0
        .into_iter()
        .map(|it| it.memory)
        .collect();
    // A child of `vfork` has its parent's.
    spaces.sort_unstable_by_key(Arc::as_ptr);
    spaces.dedup_by_key(|space| Arc::as_ptr(space));
    let files = spaces
        .iter()
        .flat_map(|space| space.mappings())
        .filter_map(|mapping| mapping.file);
    files
        .filter(|(mapped, _)| ptr::addr_eq(Arc::as_ptr(mapped), content.as_ptr()))
        .count()
}
