//! Page faults.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use super::commit::commit_part;
use crate::machine::{self, MANAGER};
use crate::spaces::Spaces;
use crate::terms::{Handler, Traits};
use crate::{Errno, Result, marks, require, runtime, turn};

const PRESENT: u32 = 1;
const WRITE: u32 = 1 << 1;
const FETCH: u32 = 1 << 4;

/// What is to become of a fault.
pub enum Verdict {
    Retry,
    /// It is for the enclave's other handlers.
    Search,
    /// The region's handler decides. No lock is held by then.
    Ask(Handler),
}

/// Its frame is gone by the time that a handler runs, since handlers nest.
#[inline(never)]
pub fn fault(address: usize, error_code: u32) -> Verdict {
    if !runtime::is_within_enclave(address, 1) {
        // The ring is outside, and so is the stack of a host call.
        return if marks::is_own_fault(address) {
            Verdict::Retry
        } else {
            Verdict::Search
        };
    }
    let page = PageRange::sized(address - address % PAGE_SIZE, PAGE_SIZE);
    let access = match error_code {
        code if code & FETCH != 0 => Perms::EXEC,
        code if code & WRITE != 0 => Perms::WRITE,
        _ => Perms::READ,
    };
    if (access != Perms::EXEC && MANAGER.commit_lent(page)) || marks::is_own_fault(address) {
        return Verdict::Retry;
    }
    // An access that the region allows cannot be failed.
    turn::together(|spaces| resolve(spaces, page, access, error_code))
        .unwrap_or_else(|_| runtime::abort())
}

fn resolve(spaces: &Spaces, page: PageRange, access: Perms, error_code: u32) -> Result<Verdict> {
    let Some((space, part)) = spaces.at(page) else {
        return Ok(Verdict::Search);
    };
    if let Some(handler) = part.terms.handler() {
        return Ok(Verdict::Ask(handler));
    }
    // Growing a stack reads records with no mark. All of them are mapped, so the kernel has
    // repaired a fault on an absent one.
    if part.has(Traits::RECORDS) && error_code & PRESENT == 0 && access != Perms::EXEC {
        return Ok(Verdict::Retry);
    }
    if !part.perms.contains(access) {
        return Ok(Verdict::Search);
    }
    require(
        part.has(Traits::ON_DEMAND) || space.is_accepted(page),
        Errno::Fault,
    )?;
    if part.perms == Perms::RW && !part.is_lent() {
        space.fault(page.start(), access, None)?;
        machine::audit();
    } else {
        // Only an RW page can be accepted ahead unseen.
        commit_part(space, &part)?;
    }
    Ok(Verdict::Retry)
}
