//! Pages whose permissions are not their mapping's.
//!
//! The owner of a space pins pages to learn of accesses to them, as copy-on-write must. The manager
//! then neither trims them nor gives them a permission, so no fault that the host makes can.

use bellows_abi::page::{PageRange, Perms};

use super::Manager;
use crate::Error;
use crate::pages::{LIVE, State};

impl Manager {
    /// Calls `visit` on each run of `range` that [`Self::pin`] would take now.
    pub(crate) fn each_unpinned_run(&self, range: PageRange, mut visit: impl FnMut(PageRange)) {
        for (locked, pages) in self.lock_each(range) {
            let runs = locked.runs((pages & locked.with_any(LIVE)) - locked.pinned);
            drop(locked);
            runs.for_each(&mut visit);
        }
    }

    /// Pins the live pages of `range`, and has the background accept no more there. `visit` gets
    /// each new run, and whether it was speculative and zero.
    pub(crate) fn pin(&self, range: PageRange, mut visit: impl FnMut(PageRange, bool)) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.set(pages & locked.with(State::Promised), State::Pending);
            locked.audit(pages);
            let new = (pages & locked.with_any(LIVE)) - locked.pinned;
            let zero = new & locked.with(State::Speculative);
            locked.pin(new);
            let (used, zero) = (locked.runs(new - zero), locked.runs(zero));
            drop(locked);
            used.for_each(|run| visit(run, false));
            zero.for_each(|run| visit(run, true));
        }
    }

    /// Gives the pinned pages of `range` exactly `perms`.
    pub(crate) fn protect_pinned(&self, range: PageRange, perms: Perms) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.protect(pages & locked.pinned, perms);
        }
    }

    /// The outcome of a fault on `page`, if that is pinned.
    pub(crate) fn fault_if_pinned(
        &self,
        page: PageRange,
        access: Perms,
        is_repeated: impl FnOnce() -> bool,
    ) -> Option<Result<(), Error>> {
        let (locked, pages) = self.lock_each(page).next()?;
        if (pages & locked.pinned).is_empty() {
            return None;
        }
        if (pages & locked.allowing(access)).is_empty() {
            return Some(Err(Error::Pinned));
        }
        if is_repeated() {
            // As in `prove`, but with no more than the record allows.
            self.machine.extend(page, access | Perms::READ);
        }
        Some(Ok(()))
    }
}
