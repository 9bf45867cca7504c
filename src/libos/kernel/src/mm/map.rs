//! Making, changing and removing mappings.

use alloc::sync::Arc;

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::memory;
use bellows_vm::{Kind, Placement, Request};

use super::area::{Area, FileMap, Origin, Sharing};
use super::{AddressSpace, Content, Maps, refusal};
use crate::errno::{Result, ensure};

/// A mapping to make.
pub struct Map {
    /// One or more whole pages.
    pub len: usize,
    pub placement: Placement,
    pub perms: Perms,
    pub kind: Kind,
    pub backing: Backing,
}

/// What a new mapping holds.
pub enum Backing {
    Zero,
    SharedZero,
    /// A private copy of a file.
    File {
        content: Arc<dyn Content>,
        offset: u64,
        /// The file offset from which bytes read as zero, as at the start of `.bss`.
        zero_from: Option<u64>,
    },
    SharedFile {
        content: Arc<dyn Content>,
        offset: u64,
        /// Whether the file is open for writing.
        may_write: bool,
    },
}

/// On x86, whatever can be written or executed can be read.
fn effective(perms: Perms) -> Perms {
    if perms.is_empty() {
        perms
    } else {
        perms | Perms::READ
    }
}

/// Keeps `len` bytes of addresses for a mapping that is to follow.
pub(super) fn hold(len: usize, placement: Placement) -> Result<PageRange> {
    let request = Request {
        len,
        placement,
        perms: Perms::empty(),
        kind: Kind::Held,
    };
    memory::user().reserve(request, None).map_err(refusal)
}

impl AddressSpace {
    pub fn map(&self, map: Map) -> Result<PageRange> {
        self.maps.write().map(map)
    }

    pub fn unmap(&self, range: PageRange) -> Result<()> {
        self.maps.write().unmap(range)
    }

    /// As on Linux, an error leaves changed the part of `range` before its cause.
    pub fn protect(&self, range: PageRange, perms: Perms) -> Result<()> {
        self.maps.write().protect(range, perms)
    }
}

impl Maps {
    /// On an error, whatever the mapping was to replace may be gone, as on Linux.
    pub(super) fn map(&mut self, map: Map) -> Result<PageRange> {
        let Map {
            len,
            perms,
            kind,
            backing,
            ..
        } = map;
        let perms = effective(perms);
        let placement = self.resolve(map.placement, len)?;
        let (content, offset, may_write, zero_from) = match backing {
            Backing::Zero | Backing::SharedZero => {
                let is_shared = matches!(backing, Backing::SharedZero);
                let origin = if is_shared {
                    Origin::SharedZero
                } else {
                    Origin::Zero
                };
                return self.install(
                    len,
                    placement,
                    Area {
                        perms,
                        kind,
                        origin,
                    },
                );
            }
            Backing::File {
                content,
                offset,
                zero_from,
            } => (content, offset, None, zero_from),
            Backing::SharedFile {
                content,
                offset,
                may_write,
            } => {
                let wanted = offset..offset + len as u64;
                if let Some(range) = self.join_alias(&*content, wanted, perms, placement)? {
                    return Ok(range);
                }
                (content, offset, Some(may_write), None)
            }
        };

        // A file's pages can depend on their addresses, so those are chosen first.
        let (start, held) = match placement {
            Placement::Replace(start) => (start, PageRange::default()),
            _ => hold(len, placement).map(|held| (held.start(), held))?,
        };
        let bias = start.wrapping_sub(usize::try_from(offset).expect("usize has 64 bits"));
        let sharing = match may_write {
            Some(may_write) => {
                let view = content.views().register(&self.owner, bias);
                Sharing::Shared {
                    view,
                    may_write,
                    mappers: 1,
                }
            }
            None => {
                let is_code = perms.contains(Perms::EXEC);
                let range = PageRange::sized(start, len);
                let stubs = is_code
                    .then(|| self.stubs_for(&*content, range, offset))
                    .flatten();
                Sharing::Private {
                    zero_from,
                    stubs,
                    was_writable: perms.contains(Perms::WRITE),
                }
            }
        };
        let origin = Origin::File(FileMap {
            content,
            bias,
            sharing,
        });
        self.install(
            len,
            Placement::Replace(start),
            Area {
                perms,
                kind,
                origin,
            },
        )
        .inspect_err(|_| _ = memory::user().release(held))
    }

    /// Checks a fixed address against the process's mappings. The manager may be holding it, for
    /// `brk`, but to a program it is free all the same.
    fn resolve(&self, placement: Placement, len: usize) -> Result<Placement> {
        let (Placement::Exactly(start) | Placement::Replace(start)) = placement else {
            return Ok(placement);
        };
        let range = PageRange::covering(start, len).unwrap_or_default();
        ensure!(
            memory::user_span().covers(range),
            ENOMEM,
            "the address is outside user memory"
        );
        let replaces = matches!(placement, Placement::Replace(_));
        ensure!(
            replaces || self.is_free(range),
            EEXIST,
            "the addresses are in use"
        );
        Ok(Placement::Replace(start))
    }

    /// Reserves and records `area`. One with a file must be placed by [`Placement::Replace`].
    pub(super) fn install(
        &mut self,
        len: usize,
        placement: Placement,
        area: Area,
    ) -> Result<PageRange> {
        let replaced = match placement {
            Placement::Replace(start) => PageRange::sized(start, len),
            _ => PageRange::default(),
        };
        self.write_back_before_loss(replaced);
        let request = Request {
            len,
            placement,
            perms: area.perms,
            kind: area.kind,
        };
        let result = area.with_source(replaced, |source| memory::user().reserve(request, source));
        self.forget(replaced);
        let range = result.map_err(|error| {
            _ = memory::user().release(replaced);
            refusal(error)
        })?;
        if area.kind != Kind::Held {
            self.set(range, area);
        }
        Ok(range)
    }

    fn forget(&mut self, range: PageRange) {
        if !range.is_empty() {
            self.areas.remove(range.start()..range.end());
            self.stubs.retain(|stubs| !stubs.range.overlaps(range));
        }
    }

    pub(super) fn unmap(&mut self, range: PageRange) -> Result<()> {
        self.write_back_before_loss(range);
        let (mut rest, mut start) = (range, range.start());
        while let Some((part, mut area)) = self.take_first(&mut rest) {
            if let Some(Sharing::Shared {
                mappers: mappers @ 2..,
                ..
            }) = area.sharing_mut()
            {
                *mappers -= 1;
                self.set(part, area);
                self.release(PageRange::new(start, part.start()))?;
                start = part.end();
            }
        }
        self.release(PageRange::new(start, range.end()))
    }

    pub(super) fn release(&mut self, range: PageRange) -> Result<()> {
        memory::user().release(range).map_err(refusal)?;
        self.forget(range);
        Ok(())
    }

    pub(super) fn protect(&mut self, range: PageRange, perms: Perms) -> Result<()> {
        let perms = effective(perms);
        let mut rest = range;
        while !rest.is_empty() {
            ensure!(
                self.areas.contains_key(&rest.start()),
                ENOMEM,
                "part of the range is not mapped"
            );
            let (part, area) = self
                .take_first(&mut rest)
                .expect("an area starts the range");
            if let Some(file) = area.shared_file() {
                self.prepare_shared_for(perms, part, &area, file)?;
            }
            memory::user().protect(part, perms).map_err(refusal)?;
            self.set(part, area.with_perms(perms));
        }
        Ok(())
    }

    /// Makes `range` of `area` read as it did when it was mapped.
    pub(super) fn discard(range: PageRange, area: &Area) -> Result<()> {
        area.with_source(range, |source| memory::user().discard(range, source))
            .map_err(refusal)
    }

    /// Commits the accessible pages of `range` now.
    pub(super) fn populate(&self, range: PageRange) -> Result<()> {
        self.within(range).try_for_each(|(part, area)| {
            area.with_source(part, |source| memory::user().commit(part, source))
                .map_err(refusal)
        })
    }
}
