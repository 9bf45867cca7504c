//! Copying stores while they are in use.
//!
//! A copy holds what the file held between two store calls, which is what a killed run would have
//! left. A write that comes later first has the pieces that it changes copied.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{self, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::{StoreFile, Stores};

const PIECE_LEN: u64 = 256 << 10;

/// A store that was copied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreCopy {
    /// Its place among the configuration's stores. Those that programs have mounted follow them.
    pub index: usize,
    /// Its folder, absolute or relative to the instance.
    pub source: String,
    /// The copy's name, unless the store has no file yet.
    pub file: Option<String>,
}

impl StoreCopy {
    /// The name for the copy of the store with this index.
    #[must_use]
    pub fn name(index: usize) -> String {
        format!("store-{index}")
    }
}

pub(super) struct Snapshot {
    from: Arc<File>,
    to: File,
    len: u64,
    progress: Mutex<Progress>,
}

struct Progress {
    is_copied: Vec<bool>,
    /// The first failure. It must not become the enclave's.
    result: io::Result<()>,
}

impl Snapshot {
    fn begin(store: &StoreFile, from: Arc<File>, to: File) -> io::Result<Arc<Self>> {
        let len = from.metadata()?.len();
        let is_copied = (0..len.div_ceil(PIECE_LEN)).map(|_| false).collect();
        let progress = Mutex::new(Progress {
            is_copied,
            result: Ok(()),
        });
        let snapshot = Arc::new(Self {
            from,
            to,
            len,
            progress,
        });
        let mut all = store.snapshots.write();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&snapshot));
        Ok(snapshot)
    }

    /// Room that was only set aside stays a hole.
    fn copy(&self, start: u64) -> io::Result<()> {
        let mut piece =
            vec![0; usize::try_from(PIECE_LEN.min(self.len - start)).map_err(io::Error::other)?];
        self.from.read_exact_at(&mut piece, start)?;
        if piece.iter().all(|&byte| byte == 0) {
            Ok(())
        } else {
            self.to.write_all_at(&piece, start)
        }
    }

    /// Copies those pieces with any of these bytes that are not copied yet.
    pub(super) fn preserve(&self, offset: u64, len: usize) {
        let mut progress = self.progress.lock();
        let end = offset.saturating_add(len as u64).min(self.len);
        for piece in offset / PIECE_LEN..end.div_ceil(PIECE_LEN) {
            let is_copied =
                &mut progress.is_copied[usize::try_from(piece).expect("usize has 64 bits")];
            if !std::mem::replace(is_copied, true) && progress.result.is_ok() {
                progress.result = self.copy(piece * PIECE_LEN);
            }
        }
        MutexGuard::unlock_fair(progress);
    }

    fn finish(&self) -> io::Result<()> {
        (0..self.len.div_ceil(PIECE_LEN)).for_each(|piece| self.preserve(piece * PIECE_LEN, 1));
        std::mem::replace(&mut self.progress.lock().result, Ok(()))?;
        self.to.set_len(self.len)?;
        self.to.sync_all()
    }
}

impl Stores {
    /// Begins a copy of each store that outlives a run.
    fn begin_copies(&self, folder: &File) -> io::Result<(Vec<StoreCopy>, Vec<Arc<Snapshot>>)> {
        let is_released = self.is_released.write();
        if *is_released {
            return Err(io::Error::other("the enclave has stopped"));
        }
        let (mut copies, mut snapshots) = (Vec::new(), Vec::new());
        for (index, store) in self
            .files
            .read()
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_kept())
        {
            let file = store.get().ok().map(|from| {
                let (name, flags) = (
                    StoreCopy::name(index),
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
                );
                let to = fs::openat(
                    folder,
                    &name,
                    flags | OFlags::CLOEXEC,
                    Mode::RUSR | Mode::WUSR,
                )?;
                snapshots.push(Snapshot::begin(store, from, to.into())?);
                io::Result::Ok(name)
            });
            copies.push(StoreCopy {
                index,
                source: store.source.clone(),
                file: file.transpose()?,
            });
        }
        Ok((copies, snapshots))
    }

    pub(crate) fn copy_into(&self, folder: &File) -> io::Result<Vec<StoreCopy>> {
        let (copies, snapshots) = self.begin_copies(folder)?;
        snapshots.iter().try_for_each(|it| it.finish())?;
        Ok(copies)
    }
}

#[cfg(test)]
mod tests {
    use bellows_abi::store_call::Operation;
    use tempfile::tempdir;

    use super::*;
    use crate::stores::tests::{open, serve};

    #[test]
    fn a_copy_has_none_of_the_writes_that_follow_its_start() {
        let [instance, copy] = [(); 2].map(|()| tempdir().unwrap());
        let stores = open(instance.path(), false).unwrap();
        let mut before: Vec<u8> = (0..=250).cycle().take(200 * 4096).collect();
        before[64 * 4096..128 * 4096].fill(0);
        serve(
            &stores,
            Operation::Create { len: before.len() },
            &mut before,
        );

        let (_, snapshots) = stores
            .begin_copies(&File::open(copy.path()).unwrap())
            .unwrap();
        for block in [0, 63, 100, 199, 300] {
            serve(
                &stores,
                Operation::Write { block, len: 8192 },
                &mut [255; 8192],
            );
        }
        snapshots[0].finish().unwrap();
        assert!(std::fs::read(copy.path().join("store-0")).unwrap() == before);
    }
}
