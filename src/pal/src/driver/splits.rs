//! Keeps the enclave's mappings below `vm.max_map_count`.
//!
//! `mprotect` splits a mapping, and Linux never merges the pieces of a device's mapping again,
//! even when their protections agree. Each removal of pages can so leave two more. Mapping the
//! device afresh over the pieces joins them. It frees no EPC, but each page faults once more.

use std::collections::BTreeSet;

use bellows_abi::page::{PageRange, Perms};
use rangemap::RangeMap;

use super::ProtectionKey;

/// What a mapping allows, and its key if one was named.
pub(super) type Protection = (Perms, Option<ProtectionKey>);

/// Half of what Linux allows a process by default.
const MAX_EDGES: usize = 32_000;

/// The protections of the enclave's addresses, and the places where `mprotect` has cut them.
#[derive(Default)]
pub(super) struct Splits {
    protections: RangeMap<usize, Protection>,
    edges: BTreeSet<usize>,
}

impl Splits {
    pub(super) fn note_mapping(&mut self, range: PageRange, (perms, key): Protection) {
        let key = key.filter(|&key| key != ProtectionKey::DEFAULT);
        self.protections
            .insert(range.start()..range.end(), (perms, key));
    }

    /// Returns the ranges to map afresh, which is nearly always none.
    pub(super) fn note_protection(
        &mut self,
        range: PageRange,
        protection: Protection,
    ) -> Vec<(PageRange, Protection)> {
        self.note_mapping(range, protection);
        self.edges.extend([range.start(), range.end()]);
        if self.edges.len() <= MAX_EDGES {
            return Vec::new();
        }
        let edges = std::mem::take(&mut self.edges);
        let runs = self.protections.iter();
        runs.filter(|(run, _)| edges.range(run.start + 1..run.end).next().is_some())
            .map(|(run, &protection)| (PageRange::new(run.start, run.end), protection))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_removals_leave_a_bounded_number_of_mappings_with_the_right_protections() {
        let (area, uncut) = (
            PageRange::new(1 << 20, 1 << 30),
            PageRange::page_of(1 << 31),
        );
        let mut splits = Splits::default();
        splits.note_mapping(area, (Perms::all(), None));
        splits.note_mapping(uncut, (Perms::RW, None));
        // The kernel's view: every edge stays until a mapping covers it.
        let mut edges = BTreeSet::new();
        let mut joins = 0;
        for page in area.pages().step_by(3).map(PageRange::page_of) {
            for perms in [Perms::empty(), Perms::all()] {
                edges.extend([page.start(), page.end()]);
                for (range, (mapped, _)) in splits.note_protection(page, (perms, None)) {
                    assert!(area.covers(range));
                    assert_eq!(mapped, Perms::all());
                    assert!(perms == mapped || !range.overlaps(page));
                    edges.retain(|&edge| edge <= range.start() || edge >= range.end());
                    joins += 1;
                }
                assert!(edges.len() <= MAX_EDGES + 4);
            }
        }
        assert!((5..=10).contains(&joins), "{joins}");
    }
}
