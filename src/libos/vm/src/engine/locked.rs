//! A locked chunk. Every change to a page's record goes through here, together with the hardware
//! step that it stands for, so that the record, the counts and the lists cannot drift apart.

use core::ops::Deref;

use bellows_abi::page::{PageRange, Perms};

use super::Manager;
use crate::machine::ZERO_PAGE;
use crate::pages::{ACCEPTED, Chunk, List, PageSet, State, Table, Tally, WAITING};
use crate::sync::MutexGuard;
use crate::{Owner, Page};

pub struct Locked<'a> {
    manager: &'a Manager,
    pub chunk: &'static Chunk,
    table: MutexGuard<'static, Table>,
    /// The counts and the pages for each list, as they were before the first change.
    before: Option<(Tally, [PageSet; List::ALL.len()])>,
}

impl Deref for Locked<'_> {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl<'a> Locked<'a> {
    pub fn new(manager: &'a Manager, chunk: &'static Chunk) -> Self {
        Self {
            manager,
            chunk,
            table: chunk.table.lock(),
            before: None,
        }
    }

    fn edit(&mut self) -> &mut Table {
        let table = &mut *self.table;
        self.before
            .get_or_insert_with(|| (table.tally(), List::ALL.map(|list| list.pages(table))));
        table
    }

    pub fn runs(&self, pages: PageSet) -> impl Iterator<Item = PageRange> + use<> {
        pages.runs(self.chunk.base)
    }

    /// Moves held pages to another state.
    pub fn set(&mut self, pages: PageSet, state: State) {
        if !pages.is_empty() {
            debug_assert!((pages & self.absent()).is_empty());
            self.edit().assign(pages, Some(state));
        }
    }

    /// Moves as many absent `pages` to a waiting state as the limit allows, and returns those.
    pub fn claim(&mut self, pages: PageSet, state: State, owner: Owner) -> PageSet {
        let absent = pages & self.absent();
        if absent.is_empty() {
            return absent;
        }
        let claimed = absent.lowest(self.manager.budget.take(absent.len(), owner));
        self.edit().assign(claimed, Some(state));
        claimed
    }

    /// Records that the driver has added any of `pages` that were absent.
    pub fn note_added(&mut self, pages: PageSet) {
        let absent = pages & self.absent();
        self.manager.budget.force(absent.len());
        self.edit().assign(absent, Some(State::Pending));
    }

    /// Records pages that were added before start.
    pub fn enrol(&mut self, pages: PageSet, perms: Perms, state: State) {
        self.note_accepted(pages, perms, state);
        let table = self.edit();
        table.preadded = table.preadded | pages;
    }

    /// Records that `pages` have been accepted already.
    pub fn note_accepted(&mut self, pages: PageSet, perms: Perms, state: State) {
        self.note_added(pages);
        self.set(pages, state);
        self.edit().set_perms(pages, perms);
    }

    /// Records that absent `pages` are in use, as the budget knows already.
    pub fn record_counted(&mut self, pages: PageSet) {
        let table = self.edit();
        table.assign(pages, Some(State::InUse));
        table.set_perms(pages, Perms::RW);
    }

    /// Takes the speculative ones among `pages` as used, with no look at them.
    pub fn presume(&mut self, pages: PageSet) {
        let speculative = pages & self.with(State::Speculative);
        self.set(speculative, State::InUse);
        self.table.presumed = self.table.presumed | speculative;
    }

    /// Takes live `pages` as used, and leaves their permissions to the space's owner.
    pub fn pin(&mut self, pages: PageSet) {
        self.set(pages, State::InUse);
        self.table.pinned = self.table.pinned | pages;
    }

    /// Records that the host has closed `pages`, or opened them.
    pub fn set_closed(&mut self, pages: PageSet, is_closed: bool) {
        let others = self.closed - pages;
        self.table.closed = if is_closed { others | pages } else { others };
    }

    /// Records that `pages` are gone, or were never asked for after all.
    pub fn forget(&mut self, pages: PageSet) {
        self.edit().assign(pages, None);
        self.manager.budget.give_back(pages.len());
    }

    /// Accepts waiting pages as zeros.
    pub fn accept(&mut self, pages: PageSet, perms: Perms, state: State) {
        self.record_accept(pages, perms, state);
        let machine = self.manager.machine;
        for run in self.runs(pages) {
            if perms == Perms::RW {
                machine.accept(run);
            } else {
                run.pages()
                    .for_each(|page| machine.accept_copy(page, &ZERO_PAGE, perms));
            }
        }
    }

    /// Accepts the waiting pages of `range` with the matching pages of `content`.
    pub fn accept_content(&mut self, range: PageRange, content: &[Page], perms: Perms) {
        let pages = self.chunk.part_of(range) & self.with_any(WAITING);
        self.record_accept(pages, perms, State::InUse);
        for page in self.runs(pages).flat_map(PageRange::pages) {
            let index = PageRange::new(range.start(), page).page_count();
            self.manager
                .machine
                .accept_copy(page, &content[index], perms);
        }
    }

    fn record_accept(&mut self, pages: PageSet, perms: Perms, state: State) {
        // With two pages accepted at one address, the host could swap them unseen.
        assert!(
            (pages - self.with_any(WAITING)).is_empty(),
            "a page would be accepted twice"
        );
        self.set(pages, state);
        self.edit().set_perms(pages, perms);
    }

    /// Gives accepted pages at least `perms`.
    pub fn extend(&mut self, pages: PageSet, perms: Perms) {
        debug_assert!((pages - self.with_any(ACCEPTED)).is_empty());
        let lacking = pages - self.allowing(perms);
        for run in self.runs(lacking) {
            self.manager.machine.extend(run, perms);
            self.edit().grant(lacking, perms);
        }
    }

    /// Gives accepted pages exactly `perms`.
    pub fn protect(&mut self, pages: PageSet, perms: Perms) {
        self.extend(pages, perms);
        let exceeding = pages & self.exceeding(perms);
        for run in self.runs(exceeding) {
            self.manager.machine.restrict(run, perms);
            self.edit().set_perms(exceeding, perms);
        }
    }

    /// Zeroes those of `pages` that are dirty.
    pub fn clean(&mut self, pages: PageSet) {
        let dirty = pages & self.with(State::Dirty);
        self.extend(dirty, Perms::RW);
        self.runs(dirty)
            .for_each(|run| self.manager.machine.zero(run));
        self.set(dirty, State::Clean);
    }

    /// Takes as used those speculative `pages` that are no longer zero.
    pub fn audit(&mut self, pages: PageSet) {
        let speculative = pages & self.with(State::Speculative);
        let used = speculative.filter(self.chunk.base, |page| !self.manager.machine.is_zero(page));
        self.set(used, State::InUse);
    }

    /// Like [`Locked::audit`] of the whole chunk, but in ever longer steps while it finds zeros,
    /// which are the pages that are slow to check.
    pub fn sample(&mut self) {
        let (mut step, mut skip) = (1, 0);
        let used = self
            .with(State::Speculative)
            .filter(self.chunk.base, |page| {
                if skip > 0 {
                    skip -= 1;
                    return false;
                }
                let is_used = !self.manager.machine.is_zero(page);
                (step, skip) = if is_used {
                    (1, 0)
                } else {
                    (2 * step, step - 1)
                };
                is_used
            });
        self.set(used, State::InUse);
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let Some((tally, listed)) = self.before else {
            return;
        };
        let manager = self.manager;
        manager.budget.retally(tally, self.tally());
        for (list, before) in List::ALL.into_iter().zip(listed) {
            let after = list.pages(&self.table);
            if after.is_empty() {
                if !before.is_empty() {
                    manager.lists.remove(list, self.chunk);
                }
            } else if before.is_empty() || (list.is_by_recency() && !(after - before).is_empty()) {
                let now = manager.now();
                manager.lists.push(list, self.chunk, now);
                manager.note_growth(list);
            }
        }
    }
}
