//! A regular file while it is open or mapped.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

use bellows_abi::file_call::Allocation;
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::{ensure, error};
use bellows_mm::{Content, PageCache};

use super::MemoryNode;
use super::data::Data;
use crate::inode::{Extent, Node, Regular};

pub struct MemoryFile {
    node: Arc<MemoryNode>,
    data: Arc<Mutex<Data>>,
    cache: PageCache,
}

impl MemoryFile {
    pub fn new(node: Arc<MemoryNode>, data: Arc<Mutex<Data>>) -> Arc<Self> {
        Arc::new(Self {
            cache: PageCache::new(node.volume.vfs.memory),
            node,
            data,
        })
    }

    fn modify<T>(&self, action: impl FnOnce(&mut Data) -> Result<T>) -> Result<T> {
        let result = (self.node.volume.lifetime).charge(|| action(&mut self.data.lock()));
        result.inspect(|_| self.node.note_modified())
    }
}

impl Content for MemoryFile {
    fn size(&self) -> Result<u64> {
        Ok(self.data.lock().size())
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        Ok(self.data.lock().read(offset, into))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<usize> {
        self.modify(|data| data.write(offset, bytes))
    }

    /// There is nowhere further for the bytes to go.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn inode(self: Arc<Self>) -> Option<Box<dyn Any>> {
        Some(Box::<Node>::new(self.node.clone()))
    }

    fn cache(&self) -> &PageCache {
        &self.cache
    }

    fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        self.modify(|data| {
            let start = data.size();
            Ok(start..start + data.write(start, bytes)? as u64)
        })
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.data.lock().resize(size);
        self.node.note_modified();
        Ok(())
    }

    fn allocate(&self, mode: Allocation, range: Range<u64>) -> Result<()> {
        self.modify(|data| {
            if mode == Allocation::PunchHole {
                data.punch_hole(range);
                return Ok(());
            }
            let Range { start, end } = range;
            ensure!(
                end - start <= self.node.volume.lifetime.capacity(),
                ENOSPC,
                "more than the heap holds"
            );
            data.allocate(range)?;
            if mode == Allocation::Extend && end > data.size() {
                data.resize(end);
            }
            Ok(())
        })
    }
}

impl Regular for MemoryFile {
    fn seals(&self) -> Option<&AtomicU32> {
        Some(&self.node.seals)
    }

    fn find(&self, extent: Extent, from: u64) -> Result<u64> {
        self.data
            .lock()
            .find(extent, from)
            .ok_or(error!(ENXIO, "past the last such extent"))
    }
}
