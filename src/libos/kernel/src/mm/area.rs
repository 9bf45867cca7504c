//! What one mapping is, and how a file's bytes become its pages.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::{Kind, Page, Source};
use zerocopy::IntoBytes;

use super::Content;
use super::shared::View;
use super::stubs::Stubs;

/// A mapping, without its addresses. Equal neighbours merge, as on Linux.
#[derive(Clone, PartialEq, Eq)]
pub struct Area {
    pub perms: Perms,
    pub kind: Kind,
    pub origin: Origin,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    Zero,
    /// `MAP_SHARED | MAP_ANONYMOUS`: the pages are the only copy, so advice never drops them.
    SharedZero,
    File(FileMap),
}

#[derive(Clone)]
pub struct FileMap {
    pub content: Arc<dyn Content>,
    /// An address minus its file offset, wrapping. It stays the same when the area is split.
    pub bias: usize,
    pub sharing: Sharing,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Sharing {
    Private {
        /// The file offset from which bytes read as zero.
        zero_from: Option<u64>,
        stubs: Option<Stubs>,
        /// Whether the pages may differ from the file.
        was_writable: bool,
    },
    Shared {
        view: Arc<View>,
        /// Whether the file was open for writing.
        may_write: bool,
        /// How many `mmap` calls were given these addresses.
        mappers: usize,
    },
}

impl PartialEq for FileMap {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.content, &other.content)
            && self.bias == other.bias
            && self.sharing == other.sharing
    }
}

impl Eq for FileMap {}

impl FileMap {
    pub fn offset_of(&self, address: usize) -> u64 {
        address.wrapping_sub(self.bias) as u64
    }

    /// How many bytes of `range` lie in the file now.
    pub fn len_in_file(&self, range: PageRange) -> usize {
        let size = self.content.size().unwrap_or(0);
        let left = size.saturating_sub(self.offset_of(range.start()));
        usize::try_from(left).map_or(range.len(), |left| left.min(range.len()))
    }
}

impl Area {
    pub fn file(&self) -> Option<&FileMap> {
        match &self.origin {
            Origin::File(file) => Some(file),
            Origin::Zero | Origin::SharedZero => None,
        }
    }

    pub fn shared_file(&self) -> Option<&FileMap> {
        self.file()
            .filter(|file| matches!(file.sharing, Sharing::Shared { .. }))
    }

    pub fn sharing_mut(&mut self) -> Option<&mut Sharing> {
        match &mut self.origin {
            Origin::File(file) => Some(&mut file.sharing),
            Origin::Zero | Origin::SharedZero => None,
        }
    }

    /// The same mapping with other permissions.
    pub fn with_perms(mut self, perms: Perms) -> Self {
        self.perms = perms;
        if let Some(Sharing::Private { was_writable, .. }) = self.sharing_mut() {
            *was_writable |= perms.contains(Perms::WRITE);
        }
        self
    }

    /// Calls `call` with what the manager needs to fill this area's pages in `range`.
    pub fn with_source<T>(
        &self,
        range: PageRange,
        call: impl FnOnce(Option<&dyn Source>) -> T,
    ) -> T {
        let source = self.file().map(|file| FileSource {
            file,
            range: range.first_pages(file.len_in_file(range).div_ceil(PAGE_SIZE)),
        });
        call(source.as_ref().map(|source| source as &dyn Source))
    }
}

struct FileSource<'a> {
    file: &'a FileMap,
    range: PageRange,
}

impl Source for FileSource<'_> {
    fn range(&self) -> PageRange {
        self.range
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        let bytes = into.as_mut_bytes();
        let offset = self.file.offset_of(address);
        let Ok(mut len) = self.file.content.read_at(offset, bytes) else {
            return false;
        };
        if let Sharing::Private {
            zero_from, stubs, ..
        } = &self.file.sharing
        {
            if let Some(stubs) = stubs {
                stubs.redirect(offset, bytes);
            }
            let kept = zero_from.and_then(|end| usize::try_from(end.saturating_sub(offset)).ok());
            len = len.min(kept.unwrap_or(len));
        }
        bytes[len..].fill(0);
        true
    }
}
