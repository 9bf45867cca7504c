//! The enclave's addresses: the user range, and the runtime's on either side of it.

use core::iter;

use bellows_abi::layout::Area;
use bellows_abi::page::PageRange;
use bellows_vm::{Error, Owner, Space};

use crate::args::Side;
use crate::machine::MANAGER;
use crate::terms::{Handler, Part, Terms, Traits};
use crate::{Errno, Result, records, require};

const BELOW: usize = 0;
const USER: usize = 1;
const ABOVE: usize = 2;

pub struct Spaces {
    /// By address. One that would be empty is left out.
    spaces: [Option<Space>; 3],
    regions_made: usize,
}

impl Spaces {
    pub const fn new() -> Self {
        Self {
            spaces: [const { None }; _],
            regions_made: 0,
        }
    }

    /// Divides the enclave.
    pub fn open(&mut self, enclave: PageRange, user: PageRange) -> Result {
        let below = PageRange::new(enclave.start(), user.start());
        let above = PageRange::new(user.end(), enclave.end());
        for (slot, span) in self.spaces.iter_mut().zip([below, user, above]) {
            if !span.is_empty() {
                let added = PageRange::default();
                *slot = Some(Space::new(
                    &MANAGER,
                    Area { span, added },
                    span,
                    Owner::Program,
                )?);
            }
        }
        Ok(())
    }

    /// The terms of a new region.
    pub fn new_terms(&mut self, traits: Traits, handler: Option<Handler>) -> Terms {
        self.regions_made += 1;
        match handler {
            Some(handler) => Terms::with_handler(traits, handler),
            None => Terms::anonymous(traits, self.regions_made),
        }
    }

    /// A side's spaces, in the order in which they are tried for room.
    pub fn of(&self, side: Side) -> impl Iterator<Item = &Space> {
        let indices: &[usize] = match side {
            Side::User => &[USER],
            Side::Runtime => &[ABOVE, BELOW],
        };
        indices
            .iter()
            .filter_map(|&index| self.spaces[index].as_ref())
    }

    pub fn covering(&self, side: Side, range: PageRange) -> Option<&Space> {
        self.of(side).find(|space| space.span().covers(range))
    }

    /// The reservation that holds `page`, on either side.
    pub fn at(&self, page: PageRange) -> Option<(&Space, Part)> {
        let mut spaces = self.spaces.iter().flatten();
        let space = spaces.find(|space| space.span().covers(page))?;
        Some((space, reservations(space, page).next()?))
    }

    /// The space of `range`, if there is no hole in it and each part passes `test`.
    pub fn check(
        &self,
        side: Side,
        range: PageRange,
        test: impl Fn(&Part) -> Result,
    ) -> Result<&Space> {
        let space = self.covering(side, range).ok_or(Errno::Invalid)?;
        let mut next = range.start();
        for part in parts(space, range) {
            require(part.range.start() == next, Errno::Invalid)?;
            test(&part)?;
            next = part.range.end();
        }
        require(next == range.end(), Errno::Invalid)?;
        Ok(space)
    }

    /// Where records go. The signer leaves too little of the user range for ours, so they prefer
    /// the addresses that round the enclave up to its size.
    pub fn record_homes(&self) -> [Option<&Space>; 2] {
        [ABOVE, USER].map(|index| self.spaces[index].as_ref())
    }

    /// The same while `loaded` is being recorded. The SDK loads nothing above the user range, but a
    /// runtime that does may have more there that it has not told of.
    pub fn record_homes_beside(&self, loaded: PageRange) -> [Option<&Space>; 2] {
        match self.record_homes() {
            [Some(above), user] if above.span().overlaps(loaded) => [user, Some(above)],
            homes => homes,
        }
    }

    /// Runs a step that may be repeated, with the records that it needs. The caller has the spaces
    /// to itself.
    pub fn step<T>(&self, step: impl FnMut() -> core::result::Result<T, Error>) -> Result<T> {
        records::retry(self.record_homes(), step)
    }

    /// Runs a change of a side's `range`, with its stack pages in the manager's own record.
    pub fn change<T>(&self, side: Side, range: PageRange, change: impl FnOnce() -> T) -> T {
        let each_lent = |act: fn(&Space, PageRange)| {
            for space in self.of(side) {
                let lent = parts(space, range).filter(Part::is_lent);
                lent.for_each(|part| act(space, part.range));
            }
        };
        each_lent(Space::recall);
        let outcome = change();
        each_lent(Space::lend);
        outcome
    }
}

/// The reservations in `range`, lowest first. Each is looked up when its turn comes.
pub fn reservations(space: &Space, range: PageRange) -> impl Iterator<Item = Part> {
    let mut rest = range;
    iter::from_fn(move || {
        let part = Part::from(space.first_in(rest)?);
        rest = PageRange::new(part.range.end(), rest.end());
        Some(part)
    })
}

/// The same, but for the manager's own.
pub fn parts(space: &Space, range: PageRange) -> impl Iterator<Item = Part> {
    reservations(space, range).filter(|part| !part.has(Traits::RECORDS))
}
