//! Reserving addresses, and mappings that are refused for their length.

use core::sync::atomic::Ordering;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::logging;
use bellows_base::rt::memory::NoAddresses;
use bellows_vm::{Error, Kind, Placement, Request, Source};

use crate::Memory;

/// The longest mapping that is promised memory, unless the settings name more memory than that.
const LONGEST_PROMISE: usize = 64 << 30;

impl Memory {
    /// Has the manager keep `len` bytes of addresses, with no memory.
    pub(crate) fn hold(&self, len: usize, placement: Placement) -> Result<PageRange> {
        let request = Request {
            len,
            placement,
            perms: Perms::empty(),
            kind: Kind::Held,
        };
        self.reserve(request, None)
    }

    /// The same, in place of whatever is at `range`.
    pub(crate) fn hold_over(&self, range: PageRange) -> Result<()> {
        self.hold(range.len(), Placement::Replace(range.start()))
            .map(drop)
    }

    /// Has the manager reserve a range, and says so if there are no addresses for it anywhere. Only the
    /// first refusal shows at every log level, since an allocator may try many lengths.
    pub(crate) fn reserve(
        &self,
        request: Request,
        source: Option<&dyn Source>,
    ) -> Result<PageRange> {
        let attempt = || self.with_room(request.len, || self.pages.reserve(request, source));
        let lacks_addresses =
            |result| result == Err(Error::NoSpace) && request.placement == Placement::Anywhere;
        let mut result = attempt();
        if lacks_addresses(result) && self.drop_kept(self.span) > 0 {
            result = attempt();
        }
        if lacks_addresses(result) {
            let line = NoAddresses(request.len);
            if self.is_length_reported.swap(true, Ordering::Relaxed) {
                log::warn!("{line}");
            } else {
                logging::tell_user(format_args!("{line}"));
            }
        }
        result.map_err(|error| self.refusal(error))
    }

    /// Refuses `len` more bytes of writable zeros if no machine is likely to have them, as Linux's
    /// overcommit heuristic does. A program that asks for a terabyte by mistake then gets an error,
    /// and does not fill the host's memory.
    pub fn check_promise(&self, len: usize, perms: Perms, kind: Kind) -> Result<()> {
        let longest = self.settings.total.max(LONGEST_PROMISE);
        if len <= longest || kind == Kind::Sparse || !perms.contains(Perms::WRITE) {
            return Ok(());
        }
        let key = match self.manager.usage().limit {
            Some(_) => "edmm.commit_limit",
            None => "user_space_max_size",
        };
        log::warn!(
            "a writable mapping of {}MB without MAP_NORESERVE was refused, since the most is {}MB; \
             raise resource_limits.{key} in Occlum.json and run `occlum build`",
            len >> 20,
            longest >> 20,
        );
        Err(error!(ENOMEM, "more memory than could be had"))
    }
}
