//! Making a region.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::{Error, Kind, Space};

use crate::args::{Flags, Mode, PageType, Side};
use crate::spaces::{Spaces, reservations};
use crate::terms::{Handler, Part, Traits};
use crate::{Errno, Result, host, records, require, turn};

/// Returns the region's address. `wish` is at address 0 if any will do.
pub fn alloc(side: Side, wish: PageRange, flags: Flags, handler: Option<Handler>) -> Result<usize> {
    let is_reserved = flags.mode.contains(Mode::RESERVE);
    // The driver can add only ordinary pages.
    require(
        is_reserved || flags.page_type == PageType::Regular,
        Errno::Fault,
    )?;
    let traits = traits(side, flags.mode, handler.is_some());
    turn::alone(|spaces| {
        let mut part = Part {
            range: wish,
            perms: if is_reserved {
                Perms::empty()
            } else {
                Perms::RW
            },
            kind: match flags.mode {
                _ if is_reserved => Kind::Held,
                mode if mode.contains(Mode::GROWS_DOWN) => Kind::Stack,
                _ => Kind::Sparse,
            },
            terms: spaces.new_terms(traits, handler),
        };
        let commits = !is_reserved && flags.mode.contains(Mode::COMMIT_NOW);
        // More records take addresses too, so the choice is made again after them.
        let space = loop {
            let space;
            (space, part.range) = place(spaces, side, wish, flags, &part)?;
            match prepare(space, &part, commits) {
                Ok(()) => break space,
                Err(_) => records::replenish(spaces.record_homes())?,
            }
        };
        clear(space, &part);
        // Mapping cached pages again would make each of them fault.
        if !is_reserved && !space.is_accepted(part.range) {
            host::map(part.range)?;
        }
        space.occupy(part.into())?;
        if commits {
            space.commit(part.range, None)?;
        }
        if part.is_lent() {
            space.lend(part.range);
        }
        Ok(part.range.start())
    })
}

fn traits(side: Side, mode: Mode, has_handler: bool) -> Traits {
    if mode.contains(Mode::RESERVE) {
        return Traits::empty();
    }
    let is_stack =
        side == Side::Runtime && mode.contains(Mode::COMMIT_ON_DEMAND | Mode::GROWS_DOWN);
    let mut traits = Traits::empty();
    traits.set(Traits::ON_DEMAND, mode.contains(Mode::COMMIT_ON_DEMAND));
    traits.set(Traits::GROWS, is_stack && !has_handler);
    traits.set(Traits::MAY_CACHE, !is_stack && !has_handler);
    traits
}

fn place<'a>(
    spaces: &'a Spaces,
    side: Side,
    wish: PageRange,
    flags: Flags,
    part: &Part,
) -> Result<(&'a Space, PageRange)> {
    if wish.start() != 0 {
        let mut taken = spaces.of(side).flat_map(|space| reservations(space, wish));
        let is_free = taken.all(|part| part.is_reserved() && !part.has(Traits::RECORDS));
        let space = require(is_free, Errno::Exists)
            .and_then(|()| spaces.covering(side, wish).ok_or(Errno::Perm));
        if space.is_ok() || flags.mode.contains(Mode::FIXED) {
            return Ok((space?, wish));
        }
    }
    let choose = |space: &'a Space| {
        let range = match flags.alignment {
            PAGE_SIZE if part.has(Traits::MAY_CACHE) => space.choose_on_cache(wish.len()),
            PAGE_SIZE => space.choose(wish.len()),
            alignment => space.lowest_free(wish.len(), alignment),
        };
        Some((space, range?))
    };
    spaces.of(side).find_map(choose).ok_or(Errno::NoMem)
}

/// Trims the pages under a new region that it must not start with.
fn clear(space: &Space, new: &Part) {
    let mut old = reservations(space, new.range);
    let underfoot = old
        .find(|old| old.has(Traits::UNDERFOOT))
        .map(|old| old.range);
    match underfoot {
        None if new.has(Traits::MAY_CACHE) => {}
        Some(stack) if new.is_lent() => {
            space.remove(PageRange::new(new.range.start(), stack.start()));
            space.remove(PageRange::new(stack.end(), new.range.end()));
        }
        _ => space.remove(new.range),
    }
}

fn prepare(space: &Space, part: &Part, commits: bool) -> core::result::Result<(), Error> {
    if part.is_lent() {
        space.prepare_loan(part.range)?;
    }
    space.prepare(if commits {
        part.range
    } else {
        PageRange::default()
    })
}
