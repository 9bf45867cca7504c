//! The state machine of a page. This record is the truth; the host is never asked.
//!
//! ```text
//!             .--> Requested ---accept---> Clean <--zero-- Dirty <-----.
//!             |       ^ |                    |               |         |
//!             |  unmap| |map                 '------map------+         |unmap
//!             |       | v                                    v         |
//!   Absent ---+--> Promised ----accept------------------> Speculative -+
//!      ^      |       |                                      |         |
//!      |      |       v                                      v         |
//!      |      '--> Pending -----accept, at a fault---------> InUse ----'
//!      |
//!      '---- Trimming <---- any but InUse; accepted first if it was waiting
//! ```
//!
//! Within a mapping, a page that a program can reach holds what the mapping should. So cached
//! pages there, as under `PROT_NONE`, have no permissions.

use bellows_abi::page::Perms;

use super::PageSet;

/// Every state but absent, which is that of a page in none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Asked of the worker, ahead of any mapping.
    Requested,
    /// Asked of the worker for a mapping that a fresh page suits as it is: zero and RW.
    Promised,
    /// Added or about to be, and not for the background to accept: a thread is committing it, or
    /// it came of a touch that was refused.
    Pending,
    /// Accepted and mapped.
    InUse,
    /// Accepted, mapped RW, and zero when last seen. EPC pages have no dirty bit, so only its
    /// content can tell whether the program has used it.
    Speculative,
    /// Accepted and free, with any content.
    Dirty,
    /// Accepted, free and zero.
    Clean,
    /// Being removed, by the holder of the trimming lock.
    Trimming,
}

const STATES: usize = State::Trimming as usize + 1;
const PERMS: [Perms; 3] = [Perms::READ, Perms::WRITE, Perms::EXEC];

/// Counted as held, but not accepted: the only states from which a new page may be accepted.
pub const WAITING: &[State] = &[State::Requested, State::Promised, State::Pending];
/// A program's.
pub const LIVE: &[State] = &[State::InUse, State::Speculative];
/// Ready for a new mapping.
pub const CACHED: &[State] = &[State::Dirty, State::Clean];
/// Those that have permissions.
pub const ACCEPTED: &[State] = &[State::InUse, State::Speculative, State::Dirty, State::Clean];

/// The pages of one chunk.
#[derive(Default)]
pub struct Table {
    states: [PageSet; STATES],
    /// What accepted pages allow.
    perms: [PageSet; PERMS.len()],
    /// The pages that were added before start and have not been trimmed since.
    pub preadded: PageSet,
    /// The pages that are in use only in that a run of faults has passed over them.
    pub presumed: PageSet,
    /// The pages in use whose permissions the space's owner sets, whatever their mapping allows.
    pub pinned: PageSet,
    /// The pages that were asked for ahead of any mapping, and that none has had since.
    pub ahead: PageSet,
    /// The addresses that the host has closed, whether or not they have a page.
    pub closed: PageSet,
}

/// The counts that policies go by.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub in_use: usize,
    /// In mappings, but not known to be used.
    pub speculative: usize,
    /// Held for no mapping.
    pub unused: usize,
    /// Cached, and added since start.
    pub cached_dynamic: usize,
    pub cached: usize,
    pub waiting: usize,
    pub ahead: usize,
}

impl Tally {
    pub fn mapped(self) -> usize {
        self.in_use + self.speculative
    }
}

impl Table {
    pub fn with(&self, state: State) -> PageSet {
        self.states[state as usize]
    }

    pub fn with_any(&self, states: &[State]) -> PageSet {
        states
            .iter()
            .fold(PageSet::default(), |set, &state| set | self.with(state))
    }

    pub fn absent(&self) -> PageSet {
        self.states
            .iter()
            .fold(!PageSet::default(), |set, &held| set - held)
    }

    pub fn speculative(&self) -> PageSet {
        self.with_any(&[State::Promised, State::Speculative])
    }

    /// The pages that were accepted speculatively, and that nothing has shown to be used.
    pub fn accepted_speculative(&self) -> PageSet {
        self.with(State::Speculative) | self.presumed
    }

    pub fn unused(&self) -> PageSet {
        self.with_any(&[State::Requested, State::Pending, State::Dirty, State::Clean])
    }

    /// Moves `pages` to `state`, or makes them absent.
    pub fn assign(&mut self, pages: PageSet, state: Option<State>) {
        self.states = self.states.map(|set| set - pages);
        self.presumed = self.presumed - pages;
        match state {
            Some(State::Requested) => self.ahead = self.ahead | pages,
            Some(State::Pending | State::Clean | State::Dirty) => {}
            _ => self.ahead = self.ahead - pages,
        }
        if state != Some(State::InUse) {
            self.pinned = self.pinned - pages;
        }
        match state {
            Some(state) => self.states[state as usize] = self.with(state) | pages,
            None => self.preadded = self.preadded - pages,
        }
    }

    /// The pages that have all of `perms`.
    pub fn allowing(&self, perms: Perms) -> PageSet {
        let wanted = PERMS
            .iter()
            .zip(self.perms)
            .filter(|(bit, _)| perms.contains(**bit));
        wanted.fold(!PageSet::default(), |set, (_, allowed)| set & allowed)
    }

    /// The pages that have a permission outside `perms`.
    pub fn exceeding(&self, perms: Perms) -> PageSet {
        let others = perms.complement().iter();
        others.fold(PageSet::default(), |set, bit| set | self.allowing(bit))
    }

    pub fn grant(&mut self, pages: PageSet, perms: Perms) {
        self.change_perms(perms, |set| set | pages);
    }

    /// Records that `pages` have exactly `perms`.
    pub fn set_perms(&mut self, pages: PageSet, perms: Perms) {
        self.grant(pages, perms);
        self.change_perms(perms.complement(), |set| set - pages);
    }

    fn change_perms(&mut self, perms: Perms, change: impl Fn(PageSet) -> PageSet) {
        for (bit, set) in PERMS.iter().zip(&mut self.perms) {
            if perms.contains(*bit) {
                *set = change(*set);
            }
        }
    }

    pub fn tally(&self) -> Tally {
        Tally {
            in_use: self.with(State::InUse).len(),
            speculative: self.speculative().len(),
            unused: self.unused().len(),
            cached_dynamic: (self.with_any(CACHED) - self.preadded).len(),
            cached: self.with_any(CACHED).len(),
            waiting: self.with_any(WAITING).len(),
            ahead: self.ahead.len(),
        }
    }
}
