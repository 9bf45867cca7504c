//! What one mapping is, and how a file's bytes become its pages.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::memory;
use bellows_vm::{Kind, Page, Placement, Request, Source};
use zerocopy::IntoBytes;

use super::shared::View;
use super::stubs::Stubs;
use super::{Content, length, refusal, with_room};
use crate::errno::Result;

/// A mapping, without its addresses. Equal neighbours merge, as on Linux.
#[derive(Clone, PartialEq, Eq)]
pub struct Area {
    pub perms: Perms,
    pub kind: Kind,
    /// `None` for private zeros.
    pub file: Option<FileMap>,
    pub on_fork: OnFork,
}

/// What a child gets of an area.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFork {
    Inherit,
    Skip,
    Wipe,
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
        stubs: Option<Arc<Stubs>>,
        /// Whether the pages may differ from the file.
        was_writable: bool,
    },
    Shared {
        view: Arc<View>,
        access: SharedAccess,
        /// How many `mmap` calls of this process were given these addresses.
        mappers: usize,
    },
}

/// How the file of a shared mapping can be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SharedAccess {
    ReadOnly,
    ReadWrite,
    /// Only through this mapping and its copies in children.
    Anonymous,
}

impl PartialEq for FileMap {
    fn eq(&self, other: &Self) -> bool {
        self.has_same_bytes(other) && self.sharing == other.sharing
    }
}

impl Eq for FileMap {}

impl FileMap {
    fn has_same_bytes(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.content, &other.content) && self.bias == other.bias
    }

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
    pub fn new(perms: Perms, kind: Kind, file: Option<FileMap>) -> Self {
        Self {
            perms,
            kind,
            file,
            on_fork: OnFork::Inherit,
        }
    }

    pub fn sharing(&self) -> Option<&Sharing> {
        self.file.as_ref().map(|file| &file.sharing)
    }

    pub fn sharing_mut(&mut self) -> Option<&mut Sharing> {
        self.file.as_mut().map(|file| &mut file.sharing)
    }

    pub fn shared_file(&self) -> Option<&FileMap> {
        self.file
            .as_ref()
            .filter(|file| matches!(file.sharing, Sharing::Shared { .. }))
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(
            self.sharing(),
            Some(Sharing::Shared {
                access: SharedAccess::Anonymous,
                ..
            })
        )
    }

    /// Whether its pages may hold data that is this process's alone.
    pub fn may_differ(&self) -> bool {
        matches!(
            self.sharing(),
            None | Some(Sharing::Private {
                was_writable: true,
                ..
            })
        )
    }

    /// Whether the same pages serve it and another process's area at the same addresses.
    pub fn can_share(&self, other: &Self) -> bool {
        let has_same_content = match self.shared_file().zip(other.shared_file()) {
            Some((file, other)) => file.has_same_bytes(other),
            None => !self.may_differ() && self.file == other.file,
        };
        has_same_content && self.perms == other.perms
    }

    /// Whether it differs from such an area in nothing but what has been written to it.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.may_differ() && self.perms == other.perms && self.file == other.file
    }

    /// The same mapping with other permissions.
    pub fn with_perms(mut self, perms: Perms) -> Self {
        self.perms = perms;
        if let Some(Sharing::Private { was_writable, .. }) = self.sharing_mut() {
            *was_writable |= perms.contains(Perms::WRITE);
        }
        self
    }

    /// The pages of `range` that are not past the end of the file, if there is one.
    pub fn pages_in_file(&self, range: PageRange) -> PageRange {
        self.file.as_ref().map_or(range, |file| {
            range.first_pages(file.len_in_file(range).div_ceil(PAGE_SIZE))
        })
    }

    /// Calls `call` with what the manager needs to fill this area's pages in `range`.
    pub fn with_source<T>(
        &self,
        range: PageRange,
        call: impl FnOnce(Option<&dyn Source>) -> T,
    ) -> T {
        let run = || {
            let source = self.file.as_ref().map(|file| FileSource {
                file,
                range: self.pages_in_file(range),
            });
            call(source.as_ref().map(|source| source as &dyn Source))
        };
        match self.shared_file() {
            Some(file) => file.content.views().while_unchanged(run),
            None => run(),
        }
    }

    /// Has the manager map it. One with a file must be placed by [`Placement::Replace`].
    pub fn reserve(&self, len: usize, placement: Placement) -> Result<PageRange> {
        let range = match placement {
            Placement::Replace(start) => PageRange::sized(start, len),
            _ => PageRange::default(),
        };
        let request = Request {
            len,
            placement,
            perms: self.perms,
            kind: self.kind,
        };
        self.with_source(range, |source| {
            with_room(|| length::reserve(request, source))
        })
        .map_err(refusal)
    }

    /// Makes `range`, which is in place, read as it did when it was mapped.
    pub fn discard(&self, range: PageRange) -> Result<()> {
        self.with_source(range, |source| memory::user().discard(range, source))
            .map_err(refusal)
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
