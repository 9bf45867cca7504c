//! Regular files. The caches of one that is open or mapped go with its last use.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::file_call::{Allocation, Change, NewTime};
use bellows_abi::image::{Blob, Reader};
use bellows_abi::patch::PatchTable;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::{ensure, error};
use bellows_mm::{Content, PageCache};
use bellows_store::{Digest, Id};

use super::volume::forget;
use super::{Body, UnionNode};
use crate::attributes::now;
use crate::image::Image;
use crate::inode::{Extent, Inode, MAX_FILE_SIZE, Node, Regular};
use crate::scratch::{PIECE_LEN, STORE_PIECE_LEN};

/// The bytes of a lower file.
pub enum Original {
    Image {
        content: Blob,
        patches: Option<Blob>,
    },
    Boot(Vec<u8>),
}

#[derive(Default)]
pub struct FileBody {
    original: Option<Original>,
    /// Whether the file still has those bytes, which the store then lacks.
    is_original: AtomicBool,
    /// Held through its copy-up.
    pub copying: Mutex<()>,
}

impl FileBody {
    pub fn lower(original: Original) -> Self {
        Self {
            original: Some(original),
            is_original: AtomicBool::new(true),
            copying: Mutex::new(()),
        }
    }

    pub fn is_from_boot(&self) -> bool {
        matches!(self.original, Some(Original::Boot(_)))
    }

    /// That of the image's bytes.
    pub fn digest(&self) -> Option<Digest> {
        match &self.original {
            Some(Original::Image { content, .. }) => Some(content.hash()),
            _ => None,
        }
    }

    pub fn is_original(&self) -> bool {
        self.is_original.load(Ordering::Acquire)
    }

    /// Sends reads to the store, where the file is by now.
    pub fn note_change(&self) {
        self.is_original.store(false, Ordering::Release);
    }

    pub fn original_len(&self) -> u64 {
        match &self.original {
            Some(Original::Image { content, .. }) => content.len(),
            Some(Original::Boot(bytes)) => bytes.len() as u64,
            None => 0,
        }
    }

    pub fn read_original(
        &self,
        image: &Image,
        reader: &mut Option<Reader>,
        offset: u64,
        into: &mut [u8],
    ) -> Result<usize> {
        match &self.original {
            Some(Original::Image { content, .. }) => image.read(
                reader.get_or_insert_with(|| Reader::new(*content)),
                offset,
                into,
            ),
            Some(Original::Boot(bytes)) => {
                let rest = &bytes[at_most(offset, bytes.len())..];
                let len = rest.len().min(into.len());
                into[..len].copy_from_slice(&rest[..len]);
                Ok(len)
            }
            None => Ok(0),
        }
    }
}

pub struct UnionFile {
    node: Arc<UnionNode>,
    reader: Mutex<Option<Reader>>,
    patches: Mutex<Option<Arc<PatchTable>>>,
    cache: PageCache,
}

impl UnionFile {
    pub fn of(node: Arc<UnionNode>) -> Arc<Self> {
        let mut open = node.volume.open.lock();
        if let Some(file) = open.get(&key(&node)).and_then(Weak::upgrade) {
            return file;
        }
        let file = Arc::new(Self {
            node: node.clone(),
            reader: Mutex::new(None),
            patches: Mutex::new(None),
            cache: PageCache::new(node.volume.vfs.memory),
        });
        open.insert(key(&node), Arc::downgrade(&file));
        file
    }

    fn body(&self) -> &FileBody {
        match &self.node.body {
            Body::File(body) => body,
            _ => unreachable!("only a regular file is opened as one"),
        }
    }

    /// Its id, if its bytes are to be had only from the store.
    fn changed_id(&self) -> Option<Id> {
        if self.body().is_original() {
            None
        } else {
            self.node.id()
        }
    }

    /// Its id, for a change that leaves nothing of its bytes past the first `keep`.
    fn id_to_change(&self, keep: u64) -> Result<Id> {
        (self.changed_id()).map_or_else(|| self.node.copy_content_up(self.body(), keep), Ok)
    }
}

impl Drop for UnionFile {
    fn drop(&mut self) {
        forget(&mut self.node.volume.open.lock(), key(&self.node));
    }
}

/// Inode numbers would not do: a rebuilt image can show one directory in two places.
fn key(node: &Arc<UnionNode>) -> u64 {
    Arc::as_ptr(node).addr() as u64
}

impl Content for UnionFile {
    fn size(&self) -> Result<u64> {
        match self.changed_id() {
            Some(id) => Ok(self.node.volume.inode(id)?.size),
            None => Ok(self.body().original_len()),
        }
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        match self.changed_id() {
            Some(id) => Ok(self.node.volume.reading().read(id, offset, into)?),
            None => self.body().read_original(
                &self.node.volume.vfs.image,
                &mut self.reader.lock(),
                offset,
                into,
            ),
        }
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<usize> {
        ensure!(
            offset < MAX_FILE_SIZE,
            EFBIG,
            "the file is as large as it can be"
        );
        let bytes = &bytes[..at_most(MAX_FILE_SIZE - offset, bytes.len())];
        let (id, now) = (self.id_to_change(u64::MAX)?, now());
        Ok(self.node.volume.changing().write(id, offset, bytes, now)?)
    }

    fn sync(&self) -> Result<()> {
        self.node.volume.commit()
    }

    fn digest(&self) -> Option<Digest> {
        self.body().digest().filter(|_| self.body().is_original())
    }

    fn patches(&self) -> Result<Option<Arc<PatchTable>>> {
        let body = self.body();
        let original = body.original.as_ref().filter(|_| body.is_original());
        let Some(&Original::Image {
            patches: Some(blob),
            ..
        }) = original
        else {
            return Ok(None);
        };
        let mut cached = self.patches.lock();
        if cached.is_none() {
            *cached = Some(Arc::new(self.node.volume.vfs.image.patches(blob)?));
        }
        Ok(cached.clone())
    }

    fn inode(self: Arc<Self>) -> Option<Box<dyn Any>> {
        Some(Box::<Node>::new(self.node.clone()))
    }

    fn cache(&self) -> &PageCache {
        &self.cache
    }

    /// The page cache keeps other writes out between the two steps.
    fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let start = self.size()?;
        Ok(start..start + self.write_at(start, bytes)? as u64)
    }

    fn resize(&self, size: u64) -> Result<()> {
        if self.body().is_original() && size == self.body().original_len() {
            return self.node.change(Change::Times(NewTime::Keep, NewTime::Now));
        }
        let id = self.id_to_change(size)?;
        Ok(self.node.volume.changing().resize(id, size, now())?)
    }

    fn allocate(&self, mode: Allocation, range: Range<u64>) -> Result<()> {
        let volume = &self.node.volume;
        if mode == Allocation::PunchHole {
            let id = self.id_to_change(u64::MAX)?;
            return Ok(volume.changing().punch_hole(id, range, now())?);
        }
        let (id, end) = (self.id_to_change(u64::MAX)?, range.end);
        volume.changing().allocate(id, range)?;
        if mode == Allocation::Extend && end > self.size()? {
            self.resize(end)?;
        }
        Ok(())
    }
}

impl Regular for UnionFile {
    fn piece_len(&self) -> usize {
        if self.body().is_original() {
            PIECE_LEN
        } else {
            STORE_PIECE_LEN
        }
    }

    fn find(&self, extent: Extent, from: u64) -> Result<u64> {
        let size = self.body().original_len();
        let found = match (self.changed_id(), extent) {
            (Some(id), Extent::Data) => self.node.volume.reading().next_data(id, from)?,
            (Some(id), Extent::Hole) => self.node.volume.reading().next_hole(id, from)?,
            (None, Extent::Data) => (from < size).then_some(from),
            (None, Extent::Hole) => (from < size).then_some(size),
        };
        found.ok_or(error!(ENXIO, "past the last such extent"))
    }
}
