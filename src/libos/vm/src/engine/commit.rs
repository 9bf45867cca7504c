//! Committing pages, at once or ahead of need.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use zerocopy::FromZeros;

use super::Manager;
use super::supply::Arrival;
use crate::pages::{CACHED, Chunk, LIVE, State, WAITING, chunk_pieces};
use crate::{Error, Owner, Page, Source};

/// Pages accepted under one hold of a chunk's lock, and staged on the stack for a [`Source`].
pub const BATCH_PAGES: usize = 8;
/// Pages of a batch that are copied in as soon as the worker has added them.
const COPY_PAGES: usize = 2;
/// Speculation grows with the program, as this share of the memory in use.
const SPECULATION_DIVISOR: usize = 4;
/// The same for pages that are held ahead of any mapping.
const AHEAD_DIVISOR: usize = 6;
/// However small the program, this share of `commit_ahead` may be committed at a time.
const STRIDE_DIVISOR: usize = 4;

/// What the pages of a mapping are to be.
#[derive(Clone, Copy)]
pub struct Fill<'a> {
    pub perms: Perms,
    pub source: Option<&'a dyn Source>,
    pub owner: Owner,
    /// Whether the pages are sure to be used.
    pub is_needed: bool,
}

impl Fill<'_> {
    /// Whether a fresh page suits the mapping as it is, and may be taken back while it is zero.
    pub fn is_plain(&self) -> bool {
        self.perms == Perms::RW && self.source.is_none() && self.owner == Owner::Program
    }

    pub fn needed(self) -> Self {
        Self {
            is_needed: true,
            ..self
        }
    }

    pub(super) fn state(&self) -> State {
        if self.is_plain() && !self.is_needed {
            State::Speculative
        } else {
            State::InUse
        }
    }

    /// The part of `range` that has content.
    pub fn readable(&self, range: PageRange) -> PageRange {
        self.source
            .map_or(range, |source| range.intersect(source.range()))
    }
}

/// Reads `batch` from `source` and hands its pages to `consume`. It is a function of its own so
/// that only faults with a source pay for the buffer on the stack.
#[inline(never)]
pub(super) fn stage(source: &dyn Source, batch: PageRange, consume: impl FnOnce(&[Page])) -> bool {
    let mut buffer = <[Page; BATCH_PAGES]>::new_zeroed();
    let pages = &mut buffer[..batch.page_count()];
    let is_read = source.read(batch.start(), pages);
    if is_read {
        consume(pages);
    }
    is_read
}

impl Manager {
    /// Makes every readable page of `range`, which lies in one mapping, usable. On an error, some
    /// may be.
    pub(crate) fn commit(&self, range: PageRange, fill: Fill<'_>) -> Result<(), Error> {
        let range = fill.readable(range);
        // These have no permissions, and a thread could see one half filled if it got them back.
        self.trim_within(range, usize::MAX, |table| table.with_any(CACHED));
        // Another thread at the limit can take the room, or the pages while they wait.
        let mut is_complete = false;
        while !is_complete {
            let held = self.count(range, |table| !table.absent());
            self.make_room(range.page_count() - held, fill.owner, range)?;
            is_complete = true;
            for piece in chunk_pieces(range) {
                is_complete &= self.commit_piece(piece, fill)?;
            }
        }
        Ok(())
    }

    fn commit_piece(&self, piece: PageRange, fill: Fill<'_>) -> Result<bool, Error> {
        let (mut locked, pages) = self.lock_piece(piece)?;
        let chunk = locked.chunk;
        let claimed = locked.claim(pages, State::Pending, fill.owner);
        let wanted = pages & locked.with_any(WAITING);
        locked.set(wanted, State::Pending);
        drop(locked);

        for run in wanted.runs(chunk.base) {
            let is_new = !(chunk.part_of(run) & claimed).is_empty();
            self.commit_run(chunk, run, is_new, fill)?;
        }
        let mut locked = self.lock(chunk, pages);
        if fill.is_needed {
            locked.set(pages & locked.accepted_speculative(), State::InUse);
        }
        Ok((pages - locked.with_any(LIVE)).is_empty())
    }

    /// Accepts `run` in step with the host's adding it. The chunk is unlocked while this waits or
    /// reads, so each step takes only the pages that are still waiting.
    fn commit_run(
        &self,
        chunk: &'static Chunk,
        run: PageRange,
        is_new: bool,
        fill: Fill<'_>,
    ) -> Result<(), Error> {
        let lock = |range| {
            let locked = self.lock(chunk, chunk.part_of(range));
            let waiting = chunk.part_of(range) & locked.with_any(WAITING);
            (locked, waiting)
        };
        let ask = |range| {
            let (locked, waiting) = lock(range);
            let arrivals = locked
                .runs(waiting)
                .map(|run| self.supply.ask_now(run, is_new));
            arrivals.last().unwrap_or(Arrival::Now)
        };

        let mut arrival = ask(run);
        let batch_pages = fill
            .source
            .map_or_else(|| self.machine.accept_batch(), |_| BATCH_PAGES);
        for batch in run.pieces(batch_pages) {
            let mut arrive = |part: PageRange| {
                let rest = PageRange::new(part.start(), run.end());
                if !self
                    .supply
                    .wait(arrival, rest.page_count() - part.page_count())
                {
                    arrival = ask(rest);
                }
                lock(part)
            };
            if let Some(source) = fill.source {
                let mut accept = |content: &[Page]| {
                    for (part, content) in batch.pieces(COPY_PAGES).zip(content.chunks(COPY_PAGES))
                    {
                        arrive(part).0.accept_content(part, content, fill.perms);
                    }
                };
                if let Some(content) = source.in_place(batch) {
                    accept(content);
                } else if !stage(source, batch, accept) {
                    return Err(Error::Unreadable);
                }
            } else {
                let (mut locked, waiting) = arrive(batch);
                locked.accept(waiting, fill.perms, fill.state());
            }
        }
        Ok(())
    }

    /// Has the absent pages of `range` added and accepted in the background, lowest first, as far
    /// as the limit and the ring allow. `state` is `Requested` or `Promised`.
    pub(crate) fn commit_later(&self, range: PageRange, state: State) {
        for piece in chunk_pieces(range) {
            let Ok((mut locked, pages)) = self.lock_piece(piece) else {
                return;
            };
            let claimed = locked.claim(pages, state, Owner::Program);
            for run in locked.runs(claimed) {
                if !self.supply.ask_ahead(run) {
                    locked.forget(locked.chunk.part_of(run));
                }
            }
        }
    }

    /// The most pages to commit in the background on weak evidence. With one processor that is
    /// none, since the program would pay for them all the same, and for the switches too.
    pub(crate) fn stride(&self) -> usize {
        if self.machine.spinning_helps() {
            self.tuning.commit_ahead / PAGE_SIZE / STRIDE_DIVISOR
        } else {
            0
        }
    }

    /// The same on strong evidence, which grows with the program up to `commit_ahead`.
    pub(crate) fn long_stride(&self) -> usize {
        let stride = self.stride();
        (self.budget.totals().in_use / 2).clamp(stride, stride * STRIDE_DIVISOR)
    }

    /// How many pages may be held ahead of any mapping in `range`. The budget for those is the
    /// enclave's, since each process leaves some past its break.
    pub(crate) fn room_ahead(&self, range: PageRange) -> usize {
        let (totals, stride) = (self.budget.totals(), self.stride());
        let budget = (stride + totals.in_use / AHEAD_DIVISOR).min(stride * STRIDE_DIVISOR);
        (budget + self.count(range, |table| table.ahead))
            .saturating_sub(totals.ahead + self.overgrowth())
    }

    /// The most pages that may sit in mappings with no sign of use.
    pub(super) fn speculation_limit(&self) -> usize {
        let least = self.tuning.commit_ahead / PAGE_SIZE / STRIDE_DIVISOR;
        2 * least + self.budget.totals().in_use / SPECULATION_DIVISOR
    }

    /// How many more pages may be committed speculatively.
    pub(crate) fn speculation_room(&self) -> usize {
        self.speculation_room_beside(0)
    }

    /// The same, if `exempt` of the pages that are speculative now do not count.
    pub(crate) fn speculation_room_beside(&self, exempt: usize) -> usize {
        (self.speculation_limit() + exempt).saturating_sub(self.budget.totals().speculative)
    }

    /// The state of `page`, once no trim of it is under way; `None` if it is absent.
    pub(crate) fn state_of(&self, page: PageRange) -> Option<State> {
        let (locked, pages) = self.lock_each(page).next()?;
        let mut states = WAITING.iter().chain(LIVE).chain(CACHED).copied();
        states.find(|&state| !(locked.with(state) & pages).is_empty())
    }

    /// Grants a live page the `perms` that it should have already. That undoes a restriction that
    /// nobody asked for, and stops the enclave if the host has trimmed or replaced the page.
    pub(crate) fn prove(&self, page: PageRange, perms: Perms) {
        for (locked, pages) in self.lock_each(page) {
            if !((pages & locked.with_any(LIVE)) - locked.pinned).is_empty() {
                self.machine.extend(page, perms);
            }
        }
    }

    /// Records the page that the driver added for a touch that is being refused.
    pub(crate) fn note_stray(&self, page: PageRange) {
        if self.state_of(page).is_none() {
            let has_room = self.make_room(1, Owner::Program, page).is_ok();
            if let Ok((mut locked, pages)) = self.lock_piece(page) {
                locked.note_added(pages);
            }
            // Kept, it would be held past the limit, and a later fault could have it for nothing.
            if !has_room {
                self.trim_within(page, 1, |table| table.with(State::Pending));
            }
        }
    }

    /// Takes the speculative pages of `range` as used.
    pub(crate) fn confirm(&self, range: PageRange) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.presume(pages);
        }
    }

    /// Calls `visit`, with no chunk locked, on each run of `range` that may hold data.
    pub(crate) fn each_used_run(&self, range: PageRange, mut visit: impl FnMut(PageRange)) {
        for (mut locked, pages) in self.lock_each(range) {
            locked.audit(pages);
            let runs = locked.runs(pages & locked.with(State::InUse));
            drop(locked);
            runs.for_each(&mut visit);
        }
    }
}
