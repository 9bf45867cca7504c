//! Making, changing and removing mappings.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::rt::memory::NoAddresses;
use bellows_base::{ensure, error};
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::ENOMEM;

use crate::area::{Area, FileMap, SharedAccess, Sharing};
use crate::timeshare::group::MapsGuard;
use crate::{AddressSpace, Content};

/// A mapping to make.
#[derive(Clone)]
pub struct Map {
    /// One or more whole pages.
    pub len: usize,
    pub placement: Placement,
    pub perms: Perms,
    pub kind: Kind,
    pub backing: Backing,
}

/// What a new mapping holds.
#[derive(Clone)]
pub enum Backing {
    Zero,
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
    /// A file that only its mappings can reach.
    SharedAnonymous {
        content: Arc<dyn Content>,
        offset: u64,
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

impl AddressSpace {
    pub fn map(&self, map: Map) -> Result<PageRange> {
        self.inner.edit_to_map(|maps| maps.map(map.clone()))
    }

    /// The same, but at `hint` if nobody has those addresses. If it `populates`, a lack of memory
    /// is an error now, which Linux would ignore.
    pub fn map_with(
        &self,
        map: Map,
        hint: Option<PageRange>,
        populates: bool,
    ) -> Result<PageRange> {
        if hint.is_none() && !populates {
            return self.map(map);
        }
        self.inner.edit(|maps| {
            let hint = hint.filter(|&range| maps.claim_if_unshared(range).is_ok());
            let placement = hint.map_or(map.placement, |it| Placement::Exactly(it.start()));
            let range = maps.map(Map {
                placement,
                ..map.clone()
            })?;
            if populates
                && let Err(error) = maps.populate(range)
                && error.errno == ENOMEM
            {
                maps.unmap(range)?;
                return Err(error);
            }
            Ok(range)
        })
    }

    pub fn unmap(&self, range: PageRange) -> Result<()> {
        self.inner.lock(|maps| maps.unmap(range))
    }

    /// As on Linux, an error leaves changed the part of `range` before its cause.
    pub fn protect(&self, range: PageRange, perms: Perms) -> Result<()> {
        self.inner.lock(|maps| maps.protect(range, perms))
    }

    /// Where the stack that holds `address` starts.
    pub fn stack_start(&self, address: usize) -> Result<usize> {
        let maps = self.inner.maps.read();
        let found = maps.areas.get_key_value(&address);
        let (extent, area) = found.ok_or(error!(ENOMEM, "nothing is mapped there"))?;
        ensure!(
            area.kind == Kind::Stack,
            EINVAL,
            "the mapping is not a stack"
        );
        Ok(extent.start)
    }
}

impl MapsGuard<'_> {
    /// On an error, whatever the mapping was to replace may be gone, as on Linux.
    pub(super) fn map(&mut self, map: Map) -> Result<PageRange> {
        let _aliases = match &map.backing {
            Backing::SharedFile { content, .. } => Some(self.lock_aliases(&**content)?),
            _ => None,
        };
        self.map_joined(map)
    }

    /// The same, if the space is sure to be in the group of the file's other shared mappings.
    pub(super) fn map_joined(&mut self, map: Map) -> Result<PageRange> {
        let Map {
            len,
            mut placement,
            kind,
            backing,
            ..
        } = map;
        let mut perms = effective(map.perms);
        let (content, offset, access, zero_from) = match backing {
            Backing::Zero => return self.map_zeros(len, placement, Area::new(perms, kind, None)),
            Backing::File {
                content,
                offset,
                zero_from,
            } => (content, offset, None, zero_from),
            Backing::SharedAnonymous { content, offset } => {
                (content, offset, Some(SharedAccess::Anonymous), None)
            }
            Backing::SharedFile {
                content,
                offset,
                may_write,
            } => {
                let bytes = offset..offset + len as u64;
                if let Some(range) = self.join_own_alias(&*content, &bytes, perms, placement)? {
                    return Ok(range);
                }
                (placement, perms) = self.follow_aliases(&*content, &bytes, perms, placement)?;
                let access = if may_write {
                    SharedAccess::ReadWrite
                } else {
                    SharedAccess::ReadOnly
                };
                (content, offset, Some(access), None)
            }
        };

        // A file's pages can depend on their addresses, so those are chosen first.
        let range = self.place(len, placement)?;
        let bias = range
            .start()
            .wrapping_sub(usize::try_from(offset).expect("usize has 64 bits"));
        let sharing = match access {
            Some(access) => Sharing::Shared {
                view: content.cache().add_view(self.space, bias),
                access,
                mappers: 1,
            },
            None => {
                let is_code = perms.contains(Perms::EXEC);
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
        self.install(
            range,
            Area::new(
                perms,
                kind,
                Some(FileMap {
                    content,
                    bias,
                    sharing,
                }),
            ),
        )
    }

    fn map_zeros(&mut self, len: usize, placement: Placement, area: Area) -> Result<PageRange> {
        let is_fixed = matches!(placement, Placement::Exactly(_) | Placement::Replace(_));
        if area.kind == Kind::Held {
            let range = self.place(len, placement)?;
            return if self.is_free(range) {
                Ok(range)
            } else {
                self.vacate(range).map(|()| range)
            };
        }
        if is_fixed {
            let range = self.place(len, placement)?;
            return self.install(range, area);
        }
        // The manager must know what the range is for, to put it on cached pages.
        let range = area.reserve(self.memory, len, placement)?;
        self.claimed.add(range);
        self.set(range, area);
        Ok(range)
    }

    /// Claims the addresses of a new mapping. Those that are only held are free to a program.
    pub(super) fn place(&mut self, len: usize, placement: Placement) -> Result<PageRange> {
        let (Placement::Exactly(start) | Placement::Replace(start)) = placement else {
            return self.claim_free(len, placement);
        };
        let range = PageRange::covering(start, len).unwrap_or_default();
        if !self.memory.span.covers(range) {
            // A program that names an address is often only probing, so this is no error to show.
            log::warn!("at a fixed address, {}", NoAddresses(len));
            return Err(error!(ENOMEM, "the address is outside user memory"));
        }
        let replaces = matches!(placement, Placement::Replace(_));
        ensure!(
            replaces || self.is_free(range),
            EEXIST,
            "the addresses are in use"
        );
        self.claim(range).map(|()| range)
    }

    /// Puts `area` over addresses that were claimed for it, or else gives them up.
    pub(super) fn install(&mut self, range: PageRange, area: Area) -> Result<PageRange> {
        self.occupy(range, area)
            .map(|()| range)
            .inspect_err(|_| _ = self.release(range))
    }

    pub(super) fn unmap(&mut self, range: PageRange) -> Result<()> {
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
            if area.perms == perms {
                continue;
            }
            if area.file.is_none() && !area.perms.contains(Perms::WRITE) {
                self.memory.check_promise(part.len(), perms, area.kind)?;
            }
            if let Some(file) = area.shared_file().filter(|_| perms.contains(Perms::WRITE)) {
                self.check_may_write(part, file)?;
            }
            let new = area.clone().with_perms(perms);
            // Pages that are in place for another process too hold nothing of this one's own.
            if !area.may_differ() && self.is_mapped_by_resident(part) {
                self.occupy(part, new)?;
                continue;
            }
            for part in self.absent.gaps(part).collect::<Vec<_>>() {
                self.contended
                    .gaps(part)
                    .try_for_each(|own| area.protect(self.memory, own, perms))?;
                for part in self.contended.within(part).collect::<Vec<_>>() {
                    self.protect_contended(part, &area, new.clone())?;
                }
            }
            self.set(part, new);
        }
        Ok(())
    }

    /// Commits the accessible pages of `range` now.
    pub(super) fn populate(&self, range: PageRange) -> Result<()> {
        self.space.note_commit(self, range);
        self.in_place(range)
            .try_for_each(|(part, area)| area.commit(self.memory, part, range.len()))
    }
}
