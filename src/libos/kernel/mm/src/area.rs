//! What one mapping is, and how a file's bytes become its pages.

use alloc::sync::Arc;
use core::ops::Range;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::buffer::at_most;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_vm::{Kind, Page, Placement, Request, Source};
use zerocopy::IntoBytes;

use crate::cache::{FilePages, View, Window};
use crate::stubs::Stubs;
use crate::{Content, Memory};

/// A mapping, without its addresses. Equal neighbours merge, as on Linux.
#[derive(Clone, PartialEq, Eq)]
pub struct Area {
    pub perms: Perms,
    pub kind: Kind,
    /// `None` for private zeros.
    pub file: Option<FileMap>,
    pub on_fork: OnFork,
    /// By `mlock`. A page in use never leaves the EPC in the clear, so this only forbids discarding.
    pub is_locked: bool,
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

    pub fn pages(&self) -> FilePages<'_> {
        FilePages::of(&*self.content)
    }

    pub fn window(&self, range: PageRange, perms: Perms) -> Window {
        Window {
            range,
            bias: self.bias,
            perms,
        }
    }

    /// The bytes of the file that `range` shows.
    pub fn bytes_of(&self, range: PageRange) -> Range<u64> {
        self.offset_of(range.start())..self.offset_of(range.end())
    }

    pub fn check_writable(&self) -> Result<()> {
        let is_read_only = matches!(
            self.sharing,
            Sharing::Shared {
                access: SharedAccess::ReadOnly,
                ..
            }
        );
        ensure!(!is_read_only, EACCES, "the file is not open for writing");
        Ok(())
    }
}

impl Area {
    pub fn new(perms: Perms, kind: Kind, file: Option<FileMap>) -> Self {
        Self {
            perms,
            kind,
            file,
            on_fork: OnFork::Inherit,
            is_locked: false,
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
            file.pages().within_file(file.window(range, self.perms))
        })
    }

    /// Calls `call` with what the manager needs to fill this area's pages in `range`.
    pub fn with_source<T>(
        &self,
        range: PageRange,
        call: impl FnOnce(Option<&dyn Source>) -> T,
    ) -> T {
        let Some(file) = &self.file else {
            return call(None);
        };
        let call = |source: &dyn Source| call(Some(source));
        match &file.sharing {
            Sharing::Shared { .. } => file
                .pages()
                .load_shared(file.window(range, self.perms), call),
            Sharing::Private {
                zero_from, stubs, ..
            } => file
                .pages()
                .load_private(file.window(range, self.perms), |source| {
                    call(&PrivateSource {
                        source,
                        file,
                        zero_from: *zero_from,
                        stubs: stubs.as_deref(),
                    })
                }),
        }
    }

    /// Has the manager map it. One with a file must be placed by [`Placement::Replace`].
    pub fn reserve(&self, memory: &Memory, len: usize, placement: Placement) -> Result<PageRange> {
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
        match self.shared_file() {
            Some(file) => file.pages().map(file.window(range, self.perms), |source| {
                memory.reserve(request, Some(source))
            }),
            None => self.with_source(range, |source| memory.reserve(request, source)),
        }
    }

    /// Commits the pages of `range`, which is in place, as part of a need for `wanted` bytes.
    pub fn commit(&self, memory: &Memory, range: PageRange, wanted: usize) -> Result<()> {
        self.with_source(range, |source| {
            memory.with_room(wanted, || memory.pages.commit(range, source))
        })
        .map_err(|error| memory.refusal(error))
    }

    /// Changes the permissions of `range`, which is in place, from its own to `perms`.
    pub fn protect(&self, memory: &Memory, range: PageRange, perms: Perms) -> Result<()> {
        match self.shared_file() {
            Some(file) => file.pages().protect(file.window(range, self.perms), perms),
            None => memory
                .pages
                .protect(range, perms)
                .map_err(|error| memory.refusal(error)),
        }
    }

    /// Has the page cache let go of `range`, which is in place, if the area is shared.
    pub fn unmap_shared(&self, range: PageRange) -> Result<()> {
        self.shared_file().map_or(Ok(()), |file| {
            file.pages().unmap(file.window(range, self.perms))
        })
    }

    /// Makes `range` of a private area, which is in place, read as it did when it was mapped.
    pub fn discard(&self, memory: &Memory, range: PageRange) -> Result<()> {
        self.with_source(range, |source| memory.pages.discard(range, source))
            .map_err(|error| memory.refusal(error))
    }
}

/// A file's pages as a private mapping starts with them.
struct PrivateSource<'a> {
    source: &'a dyn Source,
    file: &'a FileMap,
    zero_from: Option<u64>,
    stubs: Option<&'a Stubs>,
}

impl Source for PrivateSource<'_> {
    fn range(&self) -> PageRange {
        self.source.range()
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        if !self.source.read(address, into) {
            return false;
        }
        let (bytes, offset) = (into.as_mut_bytes(), self.file.offset_of(address));
        if let Some(stubs) = self.stubs {
            stubs.redirect(offset, bytes);
        }
        if let Some(end) = self.zero_from {
            let kept = at_most(end.saturating_sub(offset), bytes.len());
            bytes[kept..].fill(0);
        }
        true
    }
}
