//! Changing the permissions and the type of committed pages.

use bellows_abi::page::{PageRange, Perms};

use crate::args::{Side, TYPE_TCS};
use crate::runtime::{self, regular};
use crate::spaces::parts;
use crate::terms::{Part, Traits};
use crate::{Errno, Result, host, machine, require, turn};

/// A page that was accepted ahead counts as committed, since a read of it leaves no trace.
pub fn protect(side: Side, range: PageRange, perms: Perms) -> Result {
    turn::alone(|spaces| {
        let space = spaces.check(side, range, |part| part.check_regular(Perms::empty()))?;
        spaces.change(side, range, || {
            require(space.is_accepted(range), Errno::Invalid)?;
            // From here on they are not speculative.
            space.commit(range, None)?;
            for part in parts(space, range).filter(|part| part.perms != perms) {
                spaces.step(|| space.prepare(PageRange::default()))?;
                if let Err(error) = host::protect(part.range, part.perms, perms) {
                    // The host may have restricted them before it failed to map them.
                    if !part.perms.is_empty() {
                        runtime::extend(part.range, part.perms);
                    }
                    return Err(error);
                }
                space.protect(part.range, perms)?;
                host::finish_protecting(part.range, perms)?;
            }
            Ok(())
        })
    })
}

pub fn make_tcs(side: Side, page: PageRange) -> Result {
    turn::alone(|spaces| {
        let space = spaces.check(side, page, |_| Ok(()))?;
        let part = parts(space, page).next().ok_or(Errno::Invalid)?;
        spaces.change(side, page, || {
            require(space.is_accepted(page), Errno::Access)?;
            if part.has(Traits::TCS) {
                return Ok(());
            }
            part.check_regular(Perms::RW)?;
            require(part.perms == Perms::RW, Errno::Access)?;
            space.commit(page, None)?;
            spaces.step(|| space.prepare(PageRange::default()))?;
            let perms = u32::from(Perms::RW.bits());
            runtime::modify_ocall(page, regular(Perms::RW), TYPE_TCS | perms)?;
            machine::accept_tcs(page);
            let mut tcs = Part {
                perms: Perms::empty(),
                ..part
            };
            tcs.terms.traits |= Traits::TCS;
            Ok(space.describe(tcs.into())?)
        })
    })
}
