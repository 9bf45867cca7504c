//! Mappings that are refused for their length.

use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::logging;
use bellows_rt::memory::{self, NoAddresses};
use bellows_vm::{Error, Kind, Placement, Request, Source};

use super::note_refusal;
use crate::errno::{Result, error};
use crate::system;

/// The longest mapping that is promised memory, unless the settings name more memory than that.
const LONGEST_PROMISE: usize = 64 << 30;

/// Has the manager reserve a range, and says so if there are no addresses for it anywhere. Only the
/// first refusal shows at every log level, since an allocator may try many lengths.
pub fn reserve(
    request: Request,
    source: Option<&dyn Source>,
) -> core::result::Result<PageRange, Error> {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    let result = memory::user().reserve(request, source);
    if result == Err(Error::NoSpace) && request.placement == Placement::Anywhere {
        let line = NoAddresses(request.len);
        if IS_REPORTED.swap(true, Ordering::Relaxed) {
            log::warn!("{line}");
        } else {
            logging::tell_user(format_args!("{line}"));
        }
    }
    result.inspect_err(|&error| note_refusal(error, request.len))
}

/// Refuses `len` more bytes of writable zeros if no machine is likely to have them, as Linux's
/// overcommit heuristic does. A program that asks for a terabyte by mistake then gets an error,
/// and does not fill the host's memory.
pub fn check_promise(len: usize, perms: Perms, kind: Kind) -> Result<()> {
    let longest = system::total_memory().max(LONGEST_PROMISE);
    if len <= longest || kind == Kind::Sparse || !perms.contains(Perms::WRITE) {
        return Ok(());
    }
    let key = match memory::manager().usage().limit {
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
