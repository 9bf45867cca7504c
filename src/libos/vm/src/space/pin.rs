//! Calls for an owner that sets the permissions of single pages, to learn of accesses to them.
//!
//! A page stays pinned until it is discarded, replaced or released. An access that it does not
//! allow fails with [`crate::Error::Pinned`].

use bellows_abi::page::{PageRange, Perms};

use super::Space;

impl Space {
    /// Calls `visit` on each run of `range` that can be used without a fault and is not pinned.
    pub fn each_unpinned_run(&self, range: PageRange, visit: impl FnMut(PageRange)) {
        self.manager.each_unpinned_run(range, visit);
    }

    /// Pins those pages, as they are. Until the next call that commits pages in `range`, there are
    /// no others. `visit` gets each run, with no lock held, and whether it is known to be zero.
    pub fn pin(&self, range: PageRange, visit: impl FnMut(PageRange, bool)) {
        self.call(|| self.manager.pin(range, visit));
    }

    /// Gives the pinned pages of `range` exactly `perms`.
    pub fn protect_pinned(&self, range: PageRange, perms: Perms) {
        self.manager.protect_pinned(range, perms);
    }

    /// Whether the policy gives back pages that go unused.
    #[must_use]
    pub fn trims_unused(&self) -> bool {
        self.manager.tuning.background_trim
    }
}
