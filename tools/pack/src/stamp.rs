//! Telling that a file is unchanged without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Twice the longest tick of the clock from which Linux takes file times.
const FINE_TICK: Duration = Duration::from_millis(20);

/// The tick of a file system that keeps whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(1);

/// One version of one file. Times are seconds and nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    ctime: (i64, i64),
    mtime: (i64, i64),
    size: u64,
    device: u64,
    inode: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            size: metadata.len(),
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn mtime_seconds(&self) -> i64 {
        self.mtime.0
    }

    /// Waits until any further write is sure to change the stamp. Two writes within one tick of
    /// the file system's clock share a ctime, so bytes read between them would pass for current.
    pub fn settle(&self) {
        let (Ok(seconds), Ok(nanos)) = (self.ctime.0.try_into(), self.ctime.1.try_into()) else {
            return;
        };
        let tick = match nanos {
            0 => COARSE_TICK + FINE_TICK,
            _ => FINE_TICK,
        };
        let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos));
        if let Some(age) = changed.and_then(|time| time.elapsed().ok()) {
            thread::sleep(tick.saturating_sub(age));
        }
    }
}
