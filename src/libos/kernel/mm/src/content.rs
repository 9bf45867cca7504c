//! What the page cache needs of a file system.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::ops::Range;

use bellows_abi::file_call::Allocation;
use bellows_abi::patch::PatchTable;
use bellows_base::errno::Result;

use crate::PageCache;

/// Where a regular file's bytes are kept. There is one for each file, however it is named or
/// opened. Only [`crate::FilePages`] may read or change them, since a mapped page may be newer.
///
/// Its methods run in page faults, with the file's cache locked. They must not touch user memory,
/// and may take only locks that nobody holds while doing that.
pub trait Content: Send + Sync {
    fn cache(&self) -> &PageCache;

    fn size(&self) -> Result<u64>;

    /// Reads, coming up short only at the end of the file.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize>;

    /// Writes, coming up short only if the rest would fail.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<usize>;

    /// Writes at the end, and returns where the bytes went.
    fn append(&self, bytes: &[u8]) -> Result<Range<u64>>;

    fn resize(&self, size: u64) -> Result<()>;

    fn allocate(&self, mode: Allocation, range: Range<u64>) -> Result<()>;

    fn sync(&self) -> Result<()>;

    /// A hash that names its bytes, for as long as they are the image's.
    fn digest(&self) -> Option<[u8; 32]> {
        None
    }

    /// Whether processes outside the enclave can change it.
    fn is_shared_with_host(&self) -> bool {
        false
    }

    /// The redirections of the file's `syscall` sites, if it is as the image has it.
    fn patches(&self) -> Result<Option<Arc<PatchTable>>> {
        Ok(None)
    }

    /// The file system's inode, for `/proc` to name.
    fn inode(self: Arc<Self>) -> Option<Box<dyn Any>> {
        None
    }
}

/// What an open file gives to `mmap`.
pub enum Mappable {
    /// A regular file that is open for reading.
    File {
        content: Arc<dyn Content>,
        /// Whether it is open for writing too.
        writable: bool,
    },
    /// `/dev/zero`.
    Zero { writable: bool },
}
