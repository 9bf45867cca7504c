//! The calls by which the runtime starts the manager.

use bellows_abi::layout::MAX_ENCLAVE_SIZE;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::Kind;

use crate::args::{Flags, Mode, PageType, Side};
use crate::runtime::{self, FaultInfo, is_within_enclave};
use crate::spaces::reservations;
use crate::terms::{Handler, Part, Traits};
use crate::{Errno, Result, host, host_stack, records, require, turn};

pub fn init(user: PageRange, handler: extern "C" fn(&FaultInfo) -> i32) -> Result {
    require(is_within_enclave(user.start(), user.len()), Errno::Fault)?;
    let enclave = enclave_around(user);
    let is_small = enclave.start() / MAX_ENCLAVE_SIZE == (enclave.end() - 1) / MAX_ENCLAVE_SIZE;
    require(is_small, Errno::Fault)?;
    turn::open(|spaces| {
        host_stack::check()?;
        host::attach(enclave, user.first_pages(1))?;
        spaces.open(enclave, user)?;
        runtime::register_fault_handler(handler)
    })
}

/// All the addresses that the runtime says are the enclave's, by bisection.
fn enclave_around(user: PageRange) -> PageRange {
    let (mut start, mut end) = user.into();
    for step in (PAGE_SIZE.ilog2()..usize::BITS).rev().map(|bit| 1 << bit) {
        if start >= step && is_within_enclave(start - step, step) {
            start -= step;
        }
        if is_within_enclave(end, step) {
            end += step;
        }
    }
    PageRange::new(start, end)
}

pub fn commit_records(len: usize) -> Result {
    let len = len
        .checked_next_multiple_of(PAGE_SIZE)
        .ok_or(Errno::NoMem)?;
    turn::alone(|spaces| {
        let mut user = spaces.of(Side::User);
        user.try_for_each(|space| records::commit(space, len))
    })
}

/// Records pages that were loaded before start, or reserves addresses.
pub fn record_loaded(
    range: PageRange,
    flags: Flags,
    perms: Perms,
    handler: Option<Handler>,
) -> Result {
    let is_reserved = flags.mode.contains(Mode::RESERVE);
    let is_tcs = flags.page_type == PageType::Tcs;
    // The SDK's first-stage handler commits stack pages even if they were loaded.
    let may_be_stack = !is_reserved && flags.page_type == PageType::Regular && handler.is_none();
    let grows = if may_be_stack {
        Traits::GROWS
    } else {
        Traits::empty()
    };
    turn::alone(|spaces| {
        let part = Part {
            range,
            perms: if is_reserved || is_tcs {
                Perms::empty()
            } else {
                perms
            },
            kind: if is_reserved {
                Kind::Held
            } else {
                Kind::Sparse
            },
            terms: spaces.new_terms(Traits::LOADED | grows | flags.page_type.into(), handler),
        };
        let space = spaces
            .covering(Side::Runtime, range)
            .ok_or(Errno::Invalid)?;
        let check_free = || require(reservations(space, range).next().is_none(), Errno::Invalid);
        check_free()?;
        let loaded = if is_reserved {
            PageRange::default()
        } else {
            range
        };
        records::retry(spaces.record_homes_beside(range), || {
            if may_be_stack {
                space.prepare_loan(loaded)?;
            }
            space.prepare(loaded)
        })?;
        // With the user range full, the records may have gone here.
        check_free().or(Err(Errno::NoMem))?;
        space.remove(range);
        space.describe(part.into())?;
        space.enrol(loaded, if is_tcs { Perms::RW } else { perms })?;
        if part.is_lent() {
            space.lend(loaded);
        }
        Ok(())
    })
}
