//! `mremap`. An EPC page cannot change its address, so moving is copying.

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::{copy, memory};
use bellows_vm::Placement;

use super::access::copy_committed;
use super::area::{Area, FileMap, Origin, Sharing};
use super::map::hold;
use super::{AddressSpace, Backing, Map, Maps, refusal};
use crate::errno::{Result, ensure, error};

/// Pages copied before their originals are let go, which bounds the extra memory of a move.
const PIECE_PAGES: usize = 256;

/// Where a mapping may end up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    InPlace,
    InPlaceOrAnywhere,
    Elsewhere(Placement, Original),
}

/// What becomes of the old addresses of a mapping that moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Original {
    Unmapped,
    /// Still mapped, as if new.
    Emptied,
}

impl AddressSpace {
    /// Gives `old` the length `len`, and returns where it is.
    pub(super) fn remap(&self, old: PageRange, len: usize, target: Target) -> Result<usize> {
        let mut maps = self.maps.write();
        let found = maps.areas.get_key_value(&old.start());
        let (extent, area) = found.ok_or(error!(EFAULT, "nothing is mapped there"))?;
        let (end, area) = (extent.end, area.clone());
        let kept = PageRange::sized(old.start(), old.len().min(len));
        let tail = PageRange::new(kept.end(), old.end());
        let (placement, original) = match target {
            Target::Elsewhere(placement, original) => (placement, original),
            _ if len <= old.len() => return maps.unmap(tail).map(|()| old.start()),
            _ => (Placement::Anywhere, Original::Unmapped),
        };
        ensure!(!old.is_empty(), EINVAL, "a page cannot have two addresses");
        ensure!(kept.end() <= end, EFAULT, "the range is not one mapping");
        if !matches!(target, Target::Elsewhere(..)) {
            let grown = maps.grow(old, len, &area);
            if grown.is_ok() || target == Target::InPlace {
                return grown.map(|()| old.start());
            }
        }
        maps.unmap(tail)?;
        match area.shared_file() {
            Some(file) => maps.move_shared(kept, len, placement, (&area, file), original),
            None => self.move_private(&mut maps, kept, len, placement, &area, original),
        }
    }

    fn move_private(
        &self,
        maps: &mut Maps,
        old: PageRange,
        len: usize,
        placement: Placement,
        area: &Area,
        original: Original,
    ) -> Result<usize> {
        let is_as_file = matches!(
            area.file(),
            Some(FileMap {
                sharing: Sharing::Private {
                    was_writable: false,
                    ..
                },
                ..
            })
        );
        let perms = if is_as_file {
            area.perms
        } else {
            area.perms | Perms::RW
        };
        let new = maps.map(like(area, old.start(), len, placement, perms))?;
        if !is_as_file {
            self.carry(maps, old, new, area, original)
                .inspect_err(|_| _ = maps.unmap(new))?;
            maps.protect(new, area.perms)?;
        }
        leave(maps, old, area, original)?;
        Ok(new.start())
    }

    /// Copies the used pages of `old` to the start of `new`, letting them go piece by piece.
    fn carry(
        &self,
        maps: &mut Maps,
        old: PageRange,
        new: PageRange,
        area: &Area,
        original: Original,
    ) -> Result<()> {
        let user = memory::user();
        if !area.perms.contains(Perms::READ) {
            user.protect(old, Perms::READ).map_err(refusal)?;
        }
        let (mut result, mut carried) = (Ok(()), old.start());
        user.each_used_run(old, |run| {
            for piece in run.pieces(PIECE_PAGES) {
                let to = PageRange::sized(new.start() + (piece.start() - old.start()), piece.len());
                result = result.and_then(|()| {
                    maps.populate(to)?;
                    copy_committed(|| copy::within_user(to.start(), piece.start(), piece.len()))?;
                    carried = piece.end();
                    leave(maps, piece, area, original)
                });
            }
        });
        if result.is_err() && carried > old.start() {
            // Half of the data is in each place, and there is no memory to put it back.
            self.give_up();
        }
        if !area.perms.contains(Perms::READ) {
            _ = user.protect(old, area.perms);
        }
        result
    }
}

impl Maps {
    fn grow(&mut self, old: PageRange, len: usize, area: &Area) -> Result<()> {
        let added = PageRange::covering(old.end(), len - old.len()).unwrap_or_default();
        let is_free = memory::user_span().covers(added) && self.is_free(added);
        ensure!(is_free, ENOMEM, "the addresses after the mapping are taken");
        let placement = Placement::Replace(added.start());
        if area.shared_file().is_some() {
            self.map(like(
                area,
                added.start(),
                added.len(),
                placement,
                area.perms,
            ))?;
        } else {
            self.install(added.len(), placement, area.clone())?;
        }
        Ok(())
    }

    /// The file has the data, so the old mapping can go before the new one comes, as it must for
    /// the two never to be aliases.
    fn move_shared(
        &mut self,
        old: PageRange,
        len: usize,
        placement: Placement,
        (area, file): (&Area, &FileMap),
        original: Original,
    ) -> Result<usize> {
        let is_alone = matches!(file.sharing, Sharing::Shared { mappers: 1, .. });
        ensure!(
            is_alone && original == Original::Unmapped,
            EINVAL,
            "a page cannot have two addresses"
        );
        self.write_back(old)?;
        let (start, held) = match placement {
            Placement::Replace(start) => (start, PageRange::default()),
            _ => hold(len, Placement::Anywhere).map(|held| (held.start(), held))?,
        };
        self.unmap(old)?;
        let moved = self.map(like(
            area,
            old.start(),
            len,
            Placement::Replace(start),
            area.perms,
        ));
        moved.map(PageRange::start).inspect_err(|_| {
            _ = memory::user().release(held);
            _ = self.install(old.len(), Placement::Replace(old.start()), area.clone());
        })
    }
}

/// A mapping of what `area` holds from `address` on.
fn like(area: &Area, address: usize, len: usize, placement: Placement, perms: Perms) -> Map {
    let backing = match &area.origin {
        Origin::Zero => Backing::Zero,
        Origin::SharedZero => Backing::SharedZero,
        Origin::File(file) => {
            let (content, offset) = (file.content.clone(), file.offset_of(address));
            match file.sharing {
                Sharing::Private { zero_from, .. } => Backing::File {
                    content,
                    offset,
                    zero_from,
                },
                Sharing::Shared { may_write, .. } => Backing::SharedFile {
                    content,
                    offset,
                    may_write,
                },
            }
        }
    };
    Map {
        len,
        placement,
        perms,
        kind: area.kind,
        backing,
    }
}

fn leave(maps: &mut Maps, range: PageRange, area: &Area, original: Original) -> Result<()> {
    match original {
        Original::Unmapped => maps.release(range),
        Original::Emptied => Maps::discard(range, area),
    }
}
