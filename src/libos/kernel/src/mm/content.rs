//! What mappings need of files.

use alloc::sync::Arc;

use bellows_abi::patch::PatchTable;

use super::Views;
use crate::errno::Result;
use crate::fs::Node;

/// The bytes of a regular file. There is one for each file, however it is named or opened.
///
/// Its methods run in page faults, with an address space locked: they must not touch user memory
/// or call [`Views`], and may take only locks that nobody holds while doing either.
pub trait Content: Send + Sync {
    fn size(&self) -> Result<u64>;

    /// Reads, coming up short only at the end of the file.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize>;

    /// Writes, coming up short only if the rest would fail.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<usize>;

    fn sync(&self) -> Result<()>;

    /// The redirections of the file's `syscall` sites, if it is as the image has it.
    fn patches(&self) -> Result<Option<Arc<PatchTable>>>;

    /// The file's shared mappings, which `read`, `write` and `truncate` must tell.
    fn views(&self) -> &Views;

    /// The file that holds the bytes, for `/proc` to name.
    fn file(self: Arc<Self>) -> Option<Node> {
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
    Zero,
}
