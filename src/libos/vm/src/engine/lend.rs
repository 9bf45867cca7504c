//! Stacks that grow from an exception handler.
//!
//! Such a handler has a few hundred bytes of stack, cannot call the host, and may have interrupted
//! its own thread anywhere in the manager. So a stack's pages are lent: an atomic step on a page's
//! [`Loan`] gives the right to accept it, and the table hears of that when the page is recalled.

use core::hint::black_box;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use super::Manager;
use crate::Error;
use crate::pages::{CHUNK_SIZE, LIVE, Lent, Loan, PageSet, State, chunk_pieces};

/// Pages accepted below a stack's new end. Each saves two exits of three, if it is reached.
const AHEAD_PAGES: usize = 7;
/// More stack than accepting a page takes.
const ACCEPT_STACK_BYTES: usize = 192;

impl Manager {
    /// Makes the records that lending `range` needs.
    pub(crate) fn prepare_loan(&self, range: PageRange) -> Result<(), Error> {
        for piece in chunk_pieces(range) {
            let chunk = self.directory.get_or_make(piece.start(), self)?;
            chunk.loan.get_or_try_init(|| self.new_record(Loan::new))?;
        }
        Ok(())
    }

    /// Lends the pages of `range`, which is prepared, is not lent, and is mapped RW.
    pub(crate) fn lend(&self, range: PageRange) {
        for (locked, pages) in self.lock_each(range) {
            let loan = locked.chunk.loan.get().expect("a loan is prepared");
            for (part, state) in [
                (!locked.with_any(LIVE), Lent::Open),
                (locked.with(State::Speculative), Lent::Ahead),
                (locked.with(State::InUse), Lent::Taken),
            ] {
                for page in locked.runs(pages & part).flat_map(PageRange::pages) {
                    loan.replace(page, state);
                }
            }
        }
    }

    /// Ends the loan of any pages of `range`, and records what became of them.
    pub(crate) fn recall(&self, range: PageRange) {
        for (mut locked, pages) in self.lock_each(range) {
            let Some(loan) = locked.chunk.loan.get() else {
                continue;
            };
            let (mut ahead, mut taken) = (PageSet::default(), PageSet::default());
            for page in locked.runs(pages).flat_map(PageRange::pages) {
                let set = match loan.replace(page, Lent::No) {
                    Lent::No | Lent::Open => continue,
                    Lent::Ahead => &mut ahead,
                    Lent::Taken => &mut taken,
                };
                *set = *set | locked.chunk.part_of(PageRange::page_of(page));
            }
            loan.settle();
            locked.note_accepted(ahead, Perms::RW, State::Speculative);
            locked.note_accepted(taken, Perms::RW, State::InUse);
        }
    }

    /// Commits `range` if all of it is lent, and says whether it did. This takes no lock, makes no
    /// host call and needs little stack. The addresses may be any.
    pub fn commit_lent(&self, range: PageRange) -> bool {
        let is_lent = |page| {
            self.loan(page)
                .is_some_and(|loan| loan.get(page) != Lent::No)
        };
        if !range.pages().all(is_lent) {
            return false;
        }
        grow_own_stack();
        let mut has_grown = false;
        for page in range.pages().rev() {
            match self.advance(page, Lent::Taken) {
                Lent::No => return false,
                old => has_grown = old == Lent::Open,
            }
        }
        for count in 1..=AHEAD_PAGES {
            let page = range.start().wrapping_sub(count * PAGE_SIZE);
            has_grown = has_grown && self.advance(page, Lent::Ahead) == Lent::Open;
        }
        true
    }

    fn loan(&self, page: usize) -> Option<&'static Loan> {
        let chunk = self.directory.get(page)?;
        // An address outside the enclave finds the chunk of one inside.
        chunk
            .loan
            .get()
            .filter(|_| page - page % CHUNK_SIZE == chunk.base)
    }

    fn advance(&self, page: usize, state: Lent) -> Lent {
        let accept = || self.machine.accept(PageRange::page_of(page));
        self.loan(page)
            .map_or(Lent::No, |loan| loan.advance(page, state, accept))
    }
}

/// If the caller's stack grew onto a page between its taking and accepting that very page, the
/// handler would find the page taken and leave it absent. So any growth happens first.
#[inline(never)]
fn grow_own_stack() {
    black_box(&mut [0_u8; ACCEPT_STACK_BYTES]);
}
