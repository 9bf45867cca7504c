//! Giving pages and regions back.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_vm::{Kind, Space};

use crate::args::Side;
use crate::spaces::{Spaces, parts};
use crate::terms::{Part, Terms, Traits};
use crate::{Errno, Result, exports, host, require, turn};

/// More stack than a call takes, with a host call that saves the largest vector state.
const OWN_STACK_BYTES: usize = 24 << 10;

pub fn uncommit(side: Side, range: PageRange) -> Result {
    if range.is_empty() {
        return Ok(());
    }
    turn::alone(|spaces| {
        let space = spaces.check(side, range, |part| {
            require(!part.is_reserved(), Errno::Access)
        })?;
        spaces.change(side, range, || {
            parts(space, range).try_for_each(|part| {
                let kept = trim(space, &part, Traits::MAY_CACHE | Traits::ON_DEMAND)?;
                Ok(space.discard(kept, None)?)
            })
        })
    })
}

pub fn dealloc(side: Side, range: PageRange) -> Result {
    turn::alone(|spaces| {
        spaces.change(side, range, || {
            let mut outcome = Err(Errno::Invalid);
            for space in spaces.of(side) {
                for part in parts(space, range) {
                    let part = spare_own_stack(spaces, space, part)?;
                    trim(space, &part, Traits::MAY_CACHE)?;
                    spaces.step(|| space.release(part.range))?;
                    outcome = Ok(());
                }
            }
            outcome
        })
    })
}

/// At start the SDK frees all but the top few KB of the stack that it runs on, and then allocates
/// that range again. The manager and a host call need more, so the nearest pages stay until then.
/// Returns the rest of `part`.
fn spare_own_stack(spaces: &Spaces, space: &Space, part: Part) -> Result<Part> {
    let here = page_floor((&raw const part).addr());
    let is_near = part.range.start() <= here && here < part.range.end() + OWN_STACK_BYTES;
    if !(is_near && part.has(Traits::LOADED) && part.perms == Perms::RW) {
        return Ok(part);
    }
    let cut = here.saturating_sub(OWN_STACK_BYTES).max(part.range.start());
    let spared = Part {
        range: PageRange::new(cut, part.range.end()),
        perms: Perms::empty(),
        kind: Kind::Held,
        terms: Terms::anonymous(Traits::UNDERFOOT, 0),
    };
    spaces.step(|| space.describe(spared.into()))?;
    let range = PageRange::new(part.range.start(), cut);
    Ok(Part { range, ..part })
}

/// Trims a part's pages. Returns those that lazy free keeps, which takes these traits.
fn trim(space: &Space, part: &Part, keeping: Traits) -> Result<PageRange> {
    if part.perms == Perms::RW || part.is_reserved() || part.has(Traits::TCS) {
        let may_keep = part.perms == Perms::RW && part.has(keeping);
        let kept_bytes = if may_keep {
            exports::lazy_free_bytes()
        } else {
            0
        };
        return Ok(space.shed(part.range, kept_bytes / PAGE_SIZE));
    }
    let mut outcome = Ok(());
    if !part.perms.contains(Perms::READ) {
        // EACCEPT needs a mapping. The pages themselves still allow nothing.
        space.each_used_run(part.range, |run| {
            outcome = outcome.and_then(|()| host::protect(run, part.perms, Perms::READ));
        });
    }
    outcome?;
    space.remove(part.range);
    host::map(part.range)?;
    Ok(part.range.first_pages(0))
}
