//! Committing pages by name.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::{Page, Space};

use crate::args::Side;
use crate::machine::MANAGER;
use crate::spaces::parts;
use crate::terms::{Part, Traits};
use crate::{Errno, Result, host, require, runtime, turn};

/// The first branch is all that runs when a stack grows, so the rest has a frame of its own.
#[inline(always)]
pub fn commit(side: Side, range: PageRange) -> Result {
    if range.is_empty() || (side == Side::Runtime && MANAGER.commit_lent(range)) {
        return Ok(());
    }
    commit_regions(side, range)
}

#[inline(never)]
fn commit_regions(side: Side, range: PageRange) -> Result {
    turn::together(|spaces| {
        let space = spaces.check(side, range, |part| part.check_regular(Perms::WRITE))?;
        parts(space, range).try_for_each(|part| commit_part(space, &part))
    })
}

/// Commits ordinary pages that allow some access.
pub fn commit_part(space: &Space, part: &Part) -> Result {
    if part.is_lent() {
        return require(MANAGER.commit_lent(part.range), Errno::Fault);
    }
    let is_mapped = part.perms == Perms::RW || space.is_accepted(part.range);
    space.commit(part.range, None)?;
    if is_mapped {
        Ok(())
    } else {
        host::expose(part.range, part.perms)
    }
}

/// `content` has a page for each of `range`, and none of them faults. Its frame is not on the
/// stack while they are brought in.
#[inline(never)]
pub fn commit_data(side: Side, range: PageRange, content: &[Page], perms: Perms) -> Result {
    turn::alone(|spaces| {
        let space = spaces.check(side, range, |part| {
            part.check_regular(Perms::WRITE)?;
            require(part.has(Traits::ON_DEMAND), Errno::Invalid)
        })?;
        spaces.change(side, range, || {
            withdraw_speculation(space, range)?;
            for part in parts(space, range) {
                let content = &content[(part.range.start() - range.start()) / PAGE_SIZE..];
                spaces.step(|| space.commit_copy(Part { perms, ..part }.into(), content))?;
                host::expose(part.range, perms)?;
            }
            Ok(())
        })
    })
}

/// A page that was accepted ahead is trimmed, not written: only EACCEPTCOPY lets no other thread
/// see or change it before it has its permissions.
fn withdraw_speculation(space: &Space, range: PageRange) -> Result {
    let mut has_restricted = false;
    let is_free = space.withdraw(range, &mut |run, old, new| {
        has_restricted = true;
        host::protect(run, old, new).unwrap_or_else(|_| runtime::abort());
    });
    if has_restricted {
        // Only RW regions have speculative pages, and a page that is gone must be mapped RW again.
        let mut writable = parts(space, range).filter(|part| part.perms == Perms::RW);
        writable.try_for_each(|part| host::map(part.range))?;
    }
    require(is_free, Errno::Access)
}
