//! The host's side of store calls. It sees only ciphertext, and knows nothing of the format.

mod file;
mod folder;
mod guard;
mod snapshot;
#[cfg(test)]
mod tests;

use crate::files::Files;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bellows_abi::config::StoreConfig;
use bellows_abi::store_call::{BLOCK_LEN, Operation, StoreCall};
use parking_lot::RwLock;
use rustix::io::Errno;

pub use self::file::StoreFile;
pub use self::folder::{StoreError, StoreFolder};
pub use self::snapshot::StoreCopy;
use crate::hook::Hook;

/// The files of an enclave's stores, in the order of its configuration and then of mounting.
pub(crate) struct Stores {
    files: RwLock<Vec<Arc<StoreFile>>>,
    hook: Arc<dyn Hook>,
    /// Held shared during each call, so that none outlasts the folders' locks.
    is_released: RwLock<bool>,
}

impl Stores {
    /// Opens and locks each store. Sources may be relative to `instance`.
    pub(crate) fn new(
        instance: &Path,
        stores: &[StoreConfig],
        hook: Arc<dyn Hook>,
    ) -> Result<Self, StoreError> {
        let files = stores
            .iter()
            .map(|store| StoreFile::open(instance, store).map(Arc::new));
        Ok(Self {
            files: RwLock::new(files.collect::<Result<_, _>>()?),
            hook,
            is_released: RwLock::new(false),
        })
    }

    /// Serves a call, whose input and output are at the start of `data`.
    pub(crate) fn serve(&self, call: StoreCall, data: &mut [u8]) -> io::Result<u64> {
        let is_released = self.is_released.read();
        if *is_released {
            return Err(Errno::IO.into());
        }
        self.attempt(call, data)
            .map_err(|error| match Errno::from_io_error(&error) {
                // A program's file is not too large: the store has no room to grow.
                Some(Errno::FBIG | Errno::DQUOT) => Errno::NOSPC.into(),
                _ => error,
            })
    }

    /// Opens the store that a program mounts, which must be the next one.
    pub(crate) fn attach(&self, files: &Files, index: usize, source: &[u8]) -> io::Result<u64> {
        let source = String::from_utf8(source.into()).map_err(|_| Errno::INVAL)?;
        files.check_store_folder(&source)?;
        let config = StoreConfig {
            source,
            temporary: false,
            cache_size: None,
            disk_size: None,
        };
        let file =
            StoreFile::open(files.instance_folder(), &config).map_err(|error| match error {
                StoreError::InUse(_) => Errno::BUSY.into(),
                StoreError::Occlum(_) => Errno::MEDIUMTYPE.into(),
                StoreError::Host { cause, .. } => cause,
            })?;
        let mut all = self.files.write();
        if index != all.len() {
            return Err(Errno::INVAL.into());
        }
        all.push(Arc::new(file));
        Ok(0)
    }

    /// The length of each store's file, by its source.
    pub(crate) fn sizes(&self) -> BTreeMap<String, u64> {
        let len = |store: &StoreFile| Some(store.get().ok()?.metadata().ok()?.len());
        let files = self.files.read();
        files
            .iter()
            .map(|it| (it.source.clone(), len(it).unwrap_or(0)))
            .collect()
    }

    /// Lets other enclaves have the stores, though this process goes on. Later calls fail.
    pub(crate) fn release(&self) {
        *self.is_released.write() = true;
        for folder in self.files.read().iter().filter_map(|file| file.folder()) {
            // The lock goes with the process in any case.
            _ = folder.unlock();
        }
    }

    fn attempt(&self, call: StoreCall, data: &mut [u8]) -> io::Result<u64> {
        let file = &*self
            .files
            .read()
            .get(call.store)
            .cloned()
            .ok_or(Errno::INVAL)?;
        match call.operation {
            Operation::Attach { .. } => Err(Errno::EXIST.into()),
            Operation::Exists => return Ok(file.get().is_ok().into()),
            Operation::Room => return file.room(),
            Operation::Read { block, len } => {
                let count = file.read(offset(block), part(data, len)?)?;
                return Ok(count as u64);
            }
            Operation::Reserve { blocks } => file.reserve(offset(blocks)),
            Operation::Create { len } => self.hook.create_store(file, part(data, len)?),
            Operation::Write { block, len } => {
                self.hook.write_store(file, offset(block), part(data, len)?)
            }
            Operation::Sync => self.hook.sync_store(file),
            Operation::Publish => {
                let head = part(data, BLOCK_LEN)?;
                (0..2).try_for_each(|block| {
                    self.hook.sync_store(file)?;
                    self.hook.write_store(file, offset(block), head)
                })
            }
            Operation::Stage => file.stage(),
            Operation::Replace => file.replace(),
        }
        .inspect_err(|_| file.unstage())
        .map(|()| 0)
    }
}

fn offset(block: u32) -> u64 {
    u64::from(block) * BLOCK_LEN as u64
}

fn part(data: &mut [u8], len: usize) -> Result<&mut [u8], Errno> {
    data.get_mut(..len).ok_or(Errno::INVAL)
}
