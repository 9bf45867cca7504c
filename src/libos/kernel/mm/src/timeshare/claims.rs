//! Taking and giving up addresses that other spaces may have claimed too.
//!
//! The manager has a mapping wherever some space has an area in place. It holds the other claimed
//! addresses, so that a mapping that may go anywhere never makes a sibling.

use alloc::vec::Vec;

use bellows_abi::page::PageRange;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_vm::Placement;

use super::MapsGuard;
use crate::area::Area;
use crate::maps::Ranges;
use crate::timeshare::group::Outsider;

impl MapsGuard<'_> {
    /// The parts of `range` that siblings have in place, and those that they have claimed.
    pub(super) fn contested(&self, range: PageRange) -> (Ranges, Ranges) {
        let (mut in_place, mut claimed) = (Ranges::default(), Ranges::default());
        for sibling in self.siblings() {
            let theirs = sibling.maps.read();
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

    /// Whether a sibling has any of `range` in place.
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
            _ = self.memory.hold_over(part);
        }
    }

    /// Claims free addresses for a mapping that is to follow.
    pub fn claim_free(&mut self, len: usize, placement: Placement) -> Result<PageRange> {
        self.memory
            .hold(len, placement)
            .inspect(|&range| self.claimed.add(range))
    }

    /// Claims all of `range` if that makes no new sibling. On an error, part may be claimed.
    pub fn claim_if_unshared(&mut self, range: PageRange) -> Result<()> {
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

    /// Claims `range`, whoever else has. On an error, part may be claimed.
    pub fn claim(&mut self, range: PageRange) -> Result<()> {
        let claim_free = |maps: &mut Self, part: PageRange| {
            maps.claim_free(part.len(), Placement::Exactly(part.start()))
                .is_ok()
        };
        let gaps: Vec<_> = self.claimed.gaps(range).collect();
        for gap in gaps {
            if claim_free(self, gap) {
                continue;
            }
            let (mut free, mut claimants) = (Ranges::of(gap), self.others());
            claimants.retain(|other| {
                let theirs = &other.maps.read().claimed;
                theirs.within(gap).for_each(|part| free.remove(part));
                theirs.overlaps(gap)
            });
            if let Some(taken) = free.iter().find(|&part| !claim_free(self, part)) {
                return Err(self.needs(Outsider::Claimants(taken)));
            }
            for other in claimants {
                other.maps.write().siblings.insert(self.space.number);
                self.siblings.insert(other.number);
            }
            self.claimed.add(gap);
        }
        Ok(())
    }

    /// Puts `area` over `range`, which this space has claimed. If a sibling has pages there, that
    /// happens when the calling thread renews its turn. On an error the range has no area.
    pub fn occupy(&mut self, range: PageRange, area: Area) -> Result<()> {
        if self.is_contested(range) {
            self.vacate(range)?;
            self.absent.add(range);
            self.space.gate.close();
        } else {
            self.unmap_shared(range, &self.contested(range))?;
            self.forget(range);
            let placement = Placement::Replace(range.start());
            area.reserve(self.memory, range.len(), placement)
                .inspect_err(|_| _ = self.memory.hold(range.len(), placement))?;
        }
        self.set(range, area);
        Ok(())
    }

    /// Takes from the page cache the shared mappings of `range` whose pages are about to go. They
    /// are written back first, if anyone can tell.
    fn unmap_shared(
        &mut self,
        range: PageRange,
        (in_place, claimed): &(Ranges, Ranges),
    ) -> Result<()> {
        let areas = in_place.gaps(range).flat_map(|gap| self.in_place(gap));
        let shared = areas.filter(|(_, area)| area.shared_file().is_some());
        let shared: Vec<_> = shared.map(|(part, area)| (part, area.clone())).collect();
        for (part, area) in shared {
            if area.is_anonymous() {
                claimed
                    .within(part)
                    .for_each(|part| self.write_back_before_loss(part));
            } else {
                self.write_back_before_loss(part);
            }
            area.unmap_shared(part)?;
            self.forget(part);
        }
        Ok(())
    }

    /// Removes the areas of `range`, which this space has claimed and goes on claiming.
    pub fn vacate(&mut self, range: PageRange) -> Result<()> {
        let contested = self.contested(range);
        self.unmap_shared(range, &contested)?;
        for part in contested.0.gaps(range) {
            self.memory.hold_over(part)?;
        }
        self.note_unmapped(range, &contested.1);
        self.forget(range);
        Ok(())
    }

    /// Remembers the areas of `range` that are about to go from addresses that siblings have `claimed`.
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
            self.unmap_shared(part, &contested)?;
            let (in_place, claimed) = contested;
            for held in in_place.gaps(part).flat_map(|gap| claimed.within(gap)) {
                self.memory.hold_over(held)?;
            }
            claimed.gaps(part).try_for_each(|free| {
                self.memory
                    .pages
                    .release(free)
                    .map_err(|error| self.memory.refusal(error))
            })?;
            self.note_unmapped(part, &claimed);
            self.forget(part);
            self.claimed.remove(part);
        }
        Ok(())
    }
}
