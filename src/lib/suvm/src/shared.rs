//! The cache behind its lock, as the program's threads and the follower of `commit_limit` share it.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::cache::Cache;
use crate::frames::{Access, CHUNK, thread_holds_a_guard};
use crate::sys::{self, Origin};
use crate::{Addr, Error, PAGE_SIZE};

/// How often the follower looks at the room under `commit_limit`.
const FOLLOW_PERIOD: Duration = Duration::from_millis(50);
/// Frames' worth of `commit_limit` that the cache leaves for the rest of the program: 8 MiB.
const RESERVE: usize = 2048;
/// Frames that the cache keeps however tight the limit is.
const FLOOR: usize = 64;

pub struct Shared {
    cache: Mutex<Cache>,
    pub unpinned: Condvar,
    pub origin: Origin,
    capacity: usize,
}

impl Shared {
    pub fn new(cache: Cache, capacity: usize, origin: Origin) -> Self {
        Self {
            cache: Mutex::new(cache),
            unpinned: Condvar::new(),
            origin,
            capacity,
        }
    }

    /// Checks that `len` bytes at `at` are inside the store.
    pub fn offset(&self, at: Addr, len: usize) -> Result<usize, Error> {
        usize::try_from(at.0)
            .ok()
            .filter(|&start| start <= self.capacity && len <= self.capacity - start)
            .ok_or(Error::OutOfRange(at, len))
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, Cache>, Error> {
        // First, since a thread that a fork left behind may hold the lock.
        self.origin.check()?;
        Ok(self.cache.lock())
    }

    /// Locks once no guard excludes the access. Only a thread with no guard waits, so there is
    /// never a cycle of waiters.
    pub fn lock_for(&self, page: usize, access: Access) -> Result<MutexGuard<'_, Cache>, Error> {
        let mut cache = self.lock()?;
        while cache
            .frame_of(page)
            .is_some_and(|frame| !cache.frames.allows(frame, access))
        {
            if thread_holds_a_guard() {
                return Err(Error::Busy(Addr((page * PAGE_SIZE) as u64)));
            }
            self.unpinned.wait(&mut cache);
        }
        Ok(cache)
    }

    /// The frame that holds a page, and the lock that keeps it there.
    pub fn find(
        &self,
        page: usize,
        access: Access,
    ) -> Result<(MutexGuard<'_, Cache>, usize), Error> {
        let mut cache = self.lock_for(page, access)?;
        let frame = cache.access(page, access)?;
        Ok((cache, frame))
    }

    pub fn resize(&self, bytes: usize) -> Result<(), Error> {
        let wanted = bytes.min(self.capacity) / PAGE_SIZE;
        if wanted == 0 {
            return Err(Error::Invalid("the cache must be at least 4096 bytes"));
        }
        let mut cache = self.lock()?;
        if cache.pinned() > wanted {
            return Err(Error::AllPinned);
        }
        fit(&mut cache, wanted, sys::headroom())
    }

    pub fn follow_limit(&self) -> Result<(), Error> {
        let mut cache = self.lock()?;
        let wanted = cache.wanted;
        fit(&mut cache, wanted, sys::headroom())
    }

    /// Starts a thread that follows `commit_limit`, if there is one, while the store lives.
    pub fn start_follower(self: &Arc<Self>) -> Result<(), Error> {
        if sys::headroom().is_some() {
            let shared = Arc::downgrade(self);
            (thread::Builder::new()
                .name("suvm".into())
                .spawn(move || follow(&shared)))
            .map_err(|error| Error::System("a thread to follow commit_limit", error))?;
        }
        Ok(())
    }
}

fn follow(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        // Growth that is refused is tried again next time.
        shared.follow_limit().ok();
        drop(shared);
        thread::sleep(FOLLOW_PERIOD);
    }
}

/// Brings the cache as near to `wanted` frames as `headroom` bytes allow.
pub fn fit(cache: &mut Cache, wanted: usize, headroom: Option<usize>) -> Result<(), Error> {
    let now = cache.size();
    // Whole chunks, since only their return shows at once in the headroom.
    let room = headroom.map_or(wanted, |bytes| {
        (now + bytes / PAGE_SIZE).saturating_sub(RESERVE) / CHUNK * CHUNK
    });
    let mut size = room.max(FLOOR).min(wanted);
    if size < now {
        size = size.max(cache.pinned() + 1).min(wanted);
    }
    if size != now {
        cache.resize(size)?;
    }
    cache.wanted = wanted;
    Ok(())
}
