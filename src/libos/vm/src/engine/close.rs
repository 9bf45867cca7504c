//! Making unmapped memory fault while its pages stay cached.
//!
//! The host *closes* a range with one change of its page tables, where the EPCM takes a restriction
//! for each page. That is only the host's word, so it catches a program's bugs and protects
//! nothing: `strict_unmap` uses the EPCM, and so does any range that the host will not close.
//!
//! An accepted page outside every mapping is closed or has no permissions. Nothing but the
//! background touches a closed page, and that only if the machine says that it can.
//!
//! The caller has the space's regions locked for writing.

use bellows_abi::page::{PageRange, Perms};

use super::Manager;
use crate::pages::{CACHED, CHUNK_SIZE, State, Table, WAITING};

impl Manager {
    /// Whether the host is asked to close what programs unmap.
    pub(crate) fn closes(&self) -> bool {
        self.tuning.close_unmapped && !self.tuning.strict_unmap
    }

    /// Whether the background may accept and zero pages outside every mapping.
    pub(super) fn works_on_unmapped(&self) -> bool {
        !self.closes() || self.machine.background_reaches_closed()
    }

    /// Makes every access to `range`, which has no mapping, fault.
    pub(crate) fn close(&self, range: PageRange) {
        // Only addresses that have a record are closed, so that none is left closed unknown.
        let (mut run, mut reach) = (PageRange::default(), 0);
        for (mut locked, pages) in self.lock_each(range) {
            let piece = range.intersect(PageRange::sized(locked.chunk.base, CHUNK_SIZE));
            let open = pages - locked.closed;
            // A page that stays pending faults by itself.
            locked.set(open & locked.with_any(WAITING), State::Pending);
            let exposed = open & locked.with_any(CACHED) & locked.exceeding(Perms::empty());
            drop(locked);
            if piece.start() != reach {
                self.close_or_restrict(core::mem::take(&mut run));
            }
            reach = piece.end();
            if !exposed.is_empty() {
                let first = if run.is_empty() { piece } else { run };
                run = PageRange::new(first.start(), piece.end());
            }
        }
        self.close_or_restrict(run);
    }

    fn close_or_restrict(&self, run: PageRange) {
        if !run.is_empty() && !self.try_close(run) {
            self.restrict_unmapped(run);
        }
    }

    /// Has the host close `run`, all of which has records, and says whether it did.
    fn try_close(&self, run: PageRange) -> bool {
        if !self.machine.close(run) {
            return false;
        }
        for (mut locked, pages) in self.lock_each(run) {
            // A store that raced with the unmapping may have landed after the page was zeroed.
            let was_open = (pages - locked.closed) & locked.allowing(Perms::WRITE);
            locked.set(was_open & locked.with(State::Clean), State::Dirty);
            locked.set_closed(pages, true);
        }
        true
    }

    /// Makes every access to `range`, which has no mapping, fault whatever the host does.
    pub(super) fn restrict_unmapped(&self, range: PageRange) {
        for (mut locked, pages) in self.lock_each(range) {
            let open = pages - locked.closed;
            locked.set(open & locked.with_any(WAITING), State::Pending);
            let exposed = open & locked.with_any(CACHED) & locked.exceeding(Perms::empty());
            locked.protect(exposed, Perms::empty());
            // As in `try_close`.
            locked.set(exposed, State::Dirty);
        }
    }

    /// Readies the first `count` pages of the unmapped range `gap` to be accepted in the
    /// background, and says whether that can be done without exposing them.
    pub(crate) fn close_ahead(&self, gap: PageRange, count: usize) -> bool {
        if self.tuning.strict_unmap || !self.works_on_unmapped() {
            return false;
        }
        let wanted = gap.first_pages(count);
        if !self.closes() || self.count(wanted, |table| table.closed) == wanted.page_count() {
            return true;
        }
        // To the end of a chunk, which saves the next small mappings a call each.
        let end = wanted.end().next_multiple_of(CHUNK_SIZE).min(gap.end());
        let run = PageRange::new(gap.start(), end);
        self.prepare(run).is_ok() && self.try_close(run)
    }

    /// Has the host open whatever is closed of `range`, which is about to be mapped.
    pub(crate) fn open(&self, range: PageRange) {
        let mut hull: Option<PageRange> = None;
        for chunk in self.directory.within(range) {
            let closed = chunk.table.lock().closed & chunk.part_of(range);
            for run in closed.runs(chunk.base) {
                hull = Some(PageRange::new(hull.unwrap_or(run).start(), run.end()));
            }
        }
        let Some(mut hull) = hull else {
            return;
        };
        if !self.machine.open_within(hull) {
            // The host cannot afford to cut a closed run in two. So its upper part is opened too,
            // with no page left in it.
            let rest = self.closed_from(hull.end());
            self.trim_within(rest, usize::MAX, Table::unused);
            hull = PageRange::new(hull.start(), rest.end());
            self.machine.open_to_end(hull);
        }
        for (mut locked, pages) in self.lock_each(hull) {
            locked.set_closed(pages, false);
        }
    }

    /// The closed pages that follow one another from `start` on.
    fn closed_from(&self, start: usize) -> PageRange {
        let mut end = start;
        while let Some(chunk) = self.directory.get(end) {
            let mut runs = chunk.table.lock().closed.runs(chunk.base);
            match runs.find(|run| run.contains(end)) {
                Some(run) => end = run.end(),
                None => break,
            }
        }
        PageRange::new(start, end)
    }
}
