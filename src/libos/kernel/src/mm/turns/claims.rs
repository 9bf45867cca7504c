//! Taking and giving up addresses that other spaces may have claimed too.
//!
//! The manager has a mapping wherever some space has an area in place. It holds the other claimed
//! addresses, so that a mapping that may go anywhere never makes a rival.

use alloc::sync::Weak;
use alloc::vec::Vec;

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::memory;
use bellows_vm::{Kind, Placement, Request};

use super::{Editor, gate};
use crate::errno::{Result, ensure};
use crate::mm::area::Area;
use crate::mm::maps::Ranges;
use crate::mm::{length, refusal};

/// Has the manager keep `len` bytes of addresses, with no memory.
pub(super) fn hold(len: usize, placement: Placement) -> Result<PageRange> {
    let request = Request {
        len,
        placement,
        perms: Perms::empty(),
        kind: Kind::Held,
    };
    length::reserve(request, None).map_err(refusal)
}

impl Editor<'_> {
    /// The parts of `range` that rivals have in place, and those that they have claimed.
    pub(super) fn contested(&self, range: PageRange) -> (Ranges, Ranges) {
        let (mut in_place, mut claimed) = (Ranges::default(), Ranges::default());
        for rival in self.rivals() {
            let theirs = rival.maps.read();
            theirs
                .in_place(range)
                .for_each(|(part, _)| in_place.add(part));
            theirs
                .claimed
                .within(range)
                .for_each(|part| claimed.add(part));
        }
        (in_place, claimed)
    }

    /// Whether a rival has any of `range` in place.
    pub fn is_contested(&self, range: PageRange) -> bool {
        !self.contested(range).0.is_empty()
    }

    /// Frees the pages of `range` that no space has in place, as after a swap that stopped there.
    pub(super) fn free_vacant(&self, range: PageRange) {
        let (in_place, _) = self.contested(range);
        for part in self
            .absent
            .within(range)
            .flat_map(|part| in_place.gaps(part))
        {
            _ = hold(part.len(), Placement::Replace(part.start()));
        }
    }

    /// Claims free addresses for a mapping that is to follow.
    pub fn claim_free(&mut self, len: usize, placement: Placement) -> Result<PageRange> {
        hold(len, placement).inspect(|&range| self.claimed.add(range))
    }

    /// Claims all of `range` if that makes no new rival. On an error, part may be claimed.
    pub fn claim_peacefully(&mut self, range: PageRange) -> Result<()> {
        ensure!(
            self.is_free(range) && !self.is_contested(range),
            EEXIST,
            "the addresses are in use"
        );
        let gaps: Vec<_> = self.claimed.gaps(range).collect();
        ensure!(gaps.len() <= 1, EEXIST, "the addresses are held in part");
        gaps.into_iter().try_for_each(|gap| {
            self.claim_free(gap.len(), Placement::Exactly(gap.start()))
                .map(drop)
        })
    }

    /// Claims `range`, whoever else has.
    pub fn claim(&mut self, range: PageRange) -> Result<()> {
        let gaps: Vec<_> = self.claimed.gaps(range).collect();
        for gap in gaps {
            if self
                .claim_free(gap.len(), Placement::Exactly(gap.start()))
                .is_ok()
            {
                continue;
            }
            let mut stubs = self.stage.stubs.iter().filter_map(Weak::upgrade);
            ensure!(
                !stubs.any(|stubs| stubs.range.overlaps(gap)),
                ENOMEM,
                "the LibOS has code there"
            );
            let own = self.member.number;
            let others = self.stage.members.values().map(|(member, _)| member);
            let others: Vec<_> = others
                .filter(|other| other.number != own)
                .cloned()
                .collect();
            let mut free = Ranges::of(gap);
            for other in others {
                let mut theirs = other.maps.write();
                if theirs.claimed.overlaps(gap) {
                    theirs
                        .claimed
                        .within(gap)
                        .for_each(|part| free.remove(part));
                    theirs.rivals.insert(own);
                    self.rivals.insert(other.number);
                }
            }
            free.iter().try_for_each(|part| {
                hold(part.len(), Placement::Replace(part.start())).map(drop)
            })?;
            self.claimed.add(gap);
        }
        Ok(())
    }

    /// Puts `area` over `range`, which this space has claimed. If a rival has pages there, that
    /// happens when the calling thread renews its turn. On an error the range has no area.
    pub fn occupy(&mut self, range: PageRange, area: Area) -> Result<()> {
        if self.is_contested(range) {
            self.vacate(range)?;
            self.absent.add(range);
            self.member.gate.close();
        } else {
            self.save_shared(range, &self.contested(range));
            self.forget(range);
            let placement = Placement::Replace(range.start());
            area.reserve(range.len(), placement)
                .inspect_err(|_| _ = hold(range.len(), placement))?;
        }
        self.set(range, area);
        Ok(())
    }

    /// Writes back the shared mappings of `range` whose pages are about to go, if anyone can tell.
    fn save_shared(&self, range: PageRange, (in_place, claimed): &(Ranges, Ranges)) {
        for (part, area) in in_place.gaps(range).flat_map(|gap| self.in_place(gap)) {
            if area.is_anonymous() {
                claimed
                    .within(part)
                    .for_each(|part| self.write_back_before_loss(part));
            } else if area.shared_file().is_some() {
                self.write_back_before_loss(part);
            }
        }
    }

    /// Removes the areas of `range`, which this space has claimed and goes on claiming.
    pub fn vacate(&mut self, range: PageRange) -> Result<()> {
        let contested = self.contested(range);
        self.save_shared(range, &contested);
        for part in contested.0.gaps(range) {
            hold(part.len(), Placement::Replace(part.start()))?;
        }
        self.note_unmapped(range, &contested.1);
        self.forget(range);
        Ok(())
    }

    /// Remembers the areas of `range` that are about to go from addresses that rivals have `claimed`.
    fn note_unmapped(&mut self, range: PageRange, claimed: &Ranges) {
        let areas = claimed.within(range).flat_map(|part| self.within(part));
        let parts: Vec<_> = areas.map(|(part, _)| part).collect();
        parts.into_iter().for_each(|part| self.unmapped.add(part));
    }

    /// Removes the areas of `range`, and gives up whatever this space has claimed of it.
    pub fn release(&mut self, range: PageRange) -> Result<()> {
        let parts: Vec<_> = self.claimed.within(range).collect();
        for part in parts {
            let contested = self.contested(part);
            self.save_shared(part, &contested);
            let (in_place, claimed) = contested;
            for held in in_place.gaps(part).flat_map(|gap| claimed.within(gap)) {
                hold(held.len(), Placement::Replace(held.start()))?;
            }
            claimed
                .gaps(part)
                .try_for_each(|free| memory::user().release(free).map_err(refusal))?;
            self.note_unmapped(part, &claimed);
            self.forget(part);
            self.claimed.remove(part);
        }
        Ok(())
    }

    /// Frees the space and takes it off the stage.
    pub fn leave(mut self) {
        self.bequeath();
        if let Err(error) = self.release(memory::user_span()) {
            log::error!("a process's memory was not all freed: {}", error.reason);
        }
        for rival in self.rivals() {
            rival.maps.write().rivals.remove(&self.member.number);
        }
        *self.maps = crate::mm::Maps::default();
        self.stage.members.remove(&self.member.number);
        drop(self);
        gate::wake_waiters();
    }
}
