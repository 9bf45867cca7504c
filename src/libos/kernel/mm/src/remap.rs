//! `mremap`. An EPC page cannot change its address, so moving is copying.

use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::user::USER_END;
use bellows_base::{ensure, error};
use bellows_vm::Placement;
use linux_raw_sys::errno::EFAULT;

use crate::area::{Area, FileMap, SharedAccess, Sharing};
use crate::space::AddressSpace;
use crate::timeshare::group::MapsGuard;
use crate::{Backing, Map};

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

/// A mapping that is to move.
struct Move<'a> {
    old: PageRange,
    area: &'a Area,
    len: usize,
    placement: Placement,
    original: Original,
}

impl AddressSpace {
    /// Gives `old` the length `len`, and returns where it is.
    pub fn remap(&self, old: PageRange, len: usize, target: Target) -> Result<usize> {
        self.inner.edit(|maps| maps.remap(old, len, target))
    }
}

impl MapsGuard<'_> {
    fn remap(&mut self, old: PageRange, len: usize, target: Target) -> Result<usize> {
        let found = self.areas.get_key_value(&old.start());
        let (extent, area) = found.ok_or(error!(EFAULT, "nothing is mapped there"))?;
        let (end, area) = (extent.end, area.clone());
        let kept = PageRange::sized(old.start(), old.len().min(len));
        let tail = PageRange::new(kept.end(), old.end());
        ensure!(old.end() <= USER_END, EINVAL, "the range is too high");
        let (placement, original) = match target {
            Target::Elsewhere(placement, original) => (placement, original),
            _ if len <= old.len() => return self.unmap(tail).map(|()| old.start()),
            _ => (Placement::Anywhere, Original::Unmapped),
        };
        ensure!(!old.is_empty(), EINVAL, "a page cannot have two addresses");
        ensure!(kept.end() <= end, EFAULT, "the range is not one mapping");
        if let Some(file) = &area.file {
            let last = file.offset_of(old.start()) + len as u64;
            ensure!(
                i64::try_from(last).is_ok(),
                EINVAL,
                "the mapping would end past the largest file"
            );
        }
        if area.file.is_none() {
            self.memory
                .check_promise(len - kept.len(), area.perms, area.kind)?;
        }
        if !matches!(target, Target::Elsewhere(..)) {
            let grown = self.grow(old, len, &area);
            if grown.is_ok() || target == Target::InPlace {
                return grown.map(|()| old.start());
            }
        }
        // First, since a claim may have the call made again.
        if matches!(placement, Placement::Replace(_)) {
            let new = self.place(len, placement)?;
            ensure!(
                area.shared_file().is_none() || !self.is_contested(new),
                ENOMEM,
                "another process has pages there"
            );
        }
        ensure!(
            !self.absent.overlaps(kept),
            EFAULT,
            "the mapping is still being made"
        );
        self.unmap(tail)?;
        let request = Move {
            old: kept,
            area: &area,
            len,
            placement,
            original,
        };
        match area.shared_file() {
            Some(file) => self.move_shared(&request, file),
            None => self.move_private(&request),
        }
    }

    fn grow(&mut self, old: PageRange, len: usize, area: &Area) -> Result<()> {
        let added = PageRange::covering(old.end(), len - old.len()).unwrap_or_default();
        let is_free = self.memory.span.covers(added) && self.claim_if_unshared(added).is_ok();
        ensure!(is_free, ENOMEM, "the addresses after the mapping are taken");
        if area.shared_file().is_some() {
            let map = like(
                area,
                added.start(),
                added.len(),
                Placement::Replace(added.start()),
                area.perms,
            );
            self.map_joined(map)
                .inspect_err(|_| _ = self.release(added))?;
        } else {
            self.install(added, area.clone())?;
        }
        Ok(())
    }

    fn move_private(&mut self, request: &Move<'_>) -> Result<usize> {
        let Move {
            old,
            area,
            len,
            placement,
            ..
        } = *request;
        let new = self.map(like(area, old.start(), len, placement, area.perms))?;
        if area.may_differ() {
            self.carry(request, new)
                .inspect_err(|_| _ = self.unmap(new))?;
            self.protect(new, area.perms)?;
        }
        self.leave_behind(request, old)?;
        self.set_on_fork(new, area.on_fork);
        Ok(new.start())
    }

    /// Copies the used pages of the mapping to the start of `new`, letting them go piece by piece.
    fn carry(&mut self, request: &Move<'_>, new: PageRange) -> Result<()> {
        let (user, old, perms) = (self.memory.pages, request.old, request.area.perms);
        if !perms.contains(Perms::READ) {
            self.protect(old, Perms::READ)?;
        }
        let is_cut = |piece| request.area.pages_in_file(piece) != piece;
        let (mut result, mut carried) = (Ok(()), old.start());
        // As on Linux, private pages that lie past the end of a file that has shrunk are lost.
        user.each_used_run(request.area.pages_in_file(old), |run| {
            for piece in run.pieces(PIECE_PAGES) {
                let to = PageRange::sized(new.start() + (piece.start() - old.start()), piece.len());
                result = result.and_then(|()| {
                    // Opening all of a reservation would be a promise of memory for all of it.
                    self.protect(to, perms | Perms::RW)?;
                    match self.copy(piece, to) {
                        // The file has shrunk since its size was read.
                        Err(error) if error.errno == EFAULT && is_cut(piece) => {}
                        copied => copied?,
                    }
                    carried = piece.end();
                    self.leave_behind(request, piece)
                });
            }
        });
        if result.is_err() && carried > old.start() {
            // Half of the data is in each place, and there is no memory to put it back.
            self.space.mark_out_of_memory();
        }
        if !perms.contains(Perms::READ) {
            let left: Vec<_> = self.within(old).map(|(part, _)| part).collect();
            left.into_iter()
                .for_each(|part| _ = self.protect(part, perms));
        }
        result
    }

    fn copy(&mut self, from: PageRange, to: PageRange) -> Result<()> {
        ensure!(
            !self.absent.overlaps(to),
            ENOMEM,
            "another process has pages there"
        );
        self.populate(to)?;
        self.reveal(from, Perms::READ)?;
        self.reveal(to, Perms::WRITE)?;
        self.memory
            .copy_committed(|user| user.copy(to.start(), from.start(), from.len()))
    }

    fn leave_behind(&mut self, request: &Move<'_>, range: PageRange) -> Result<()> {
        match request.original {
            Original::Unmapped => self.release(range),
            Original::Emptied => self.discard(range, request.area),
        }
    }

    /// The file has the data, so the old mapping can go before the new one comes, as it must for
    /// the two never to be aliases.
    fn move_shared(&mut self, request: &Move<'_>, file: &FileMap) -> Result<usize> {
        let Move {
            old,
            area,
            len,
            placement,
            original,
        } = *request;
        let bytes = file.offset_of(old.start())..file.offset_of(old.end());
        let is_alone = matches!(file.sharing, Sharing::Shared { mappers: 1, .. })
            && self.other_aliases(&*file.content, &bytes).is_empty();
        ensure!(
            is_alone && original == Original::Unmapped,
            EINVAL,
            "a page cannot have two addresses"
        );
        self.write_back(old)?;
        let new = self.place(len, placement)?;
        self.vacate(old)?;
        if let Err(error) = self.map_joined(like(
            area,
            old.start(),
            len,
            Placement::Replace(new.start()),
            area.perms,
        )) {
            _ = self.release(new);
            _ = self.install(old, area.clone());
            return Err(error);
        }
        self.release(old)?;
        self.set_on_fork(new, area.on_fork);
        Ok(new.start())
    }
}

/// A mapping of what `area` holds from `address` on.
fn like(area: &Area, address: usize, len: usize, placement: Placement, perms: Perms) -> Map {
    let backing = area.file.as_ref().map_or(Backing::Zero, |file| {
        let (content, offset) = (file.content.clone(), file.offset_of(address));
        match file.sharing {
            Sharing::Private { zero_from, .. } => Backing::File {
                content,
                offset,
                zero_from,
            },
            Sharing::Shared {
                access: SharedAccess::Anonymous,
                ..
            } => Backing::SharedAnonymous { content, offset },
            Sharing::Shared { access, .. } => Backing::SharedFile {
                content,
                offset,
                may_write: access == SharedAccess::ReadWrite,
            },
        }
    });
    Map {
        len,
        placement,
        perms,
        kind: area.kind,
        backing,
    }
}
