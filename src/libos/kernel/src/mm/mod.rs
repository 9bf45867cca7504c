//! Processes' mappings, as Linux defines them, over the EDMM manager.
//!
//! This layer knows files and errnos, and holds no policy: when pages are committed, cached or
//! trimmed is the manager's business. Processes that need the same addresses take [`turns`].
//!
//! Locks, outermost first: the stage; an address space's maps (two only under the stage); the
//! manager's; whatever a [`Content`] takes.

mod access;
mod alias;
mod area;
mod brk;
mod content;
mod describe;
mod host_areas;
mod length;
mod map;
mod maps;
mod remap;
mod shared;
mod stubs;
mod syscall;
mod turns;

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::heap::{self, Shortage};
use bellows_rt::memory::{self, LimitReached};
use bellows_rt::{logging, stall};

pub use self::access::{FutexKey, UserAddr};
pub use self::content::{Content, Mappable};
use self::host_areas::HostAreas;
pub use self::map::{Backing, Map};
use self::maps::Maps;
pub use self::shared::Views;
pub use self::syscall::dispatch;
use self::turns::{Editor, Member};
pub use self::turns::{Forked, Turn};
use crate::errno::{Error, error};
use crate::{fs, oom};

/// Why a touch of memory was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unmapped,
    Forbidden,
    /// The file has no such page, or it cannot be read.
    Unreadable,
    /// The process must be killed; the user has been told why.
    OutOfMemory,
}

/// The memory of one process. Dropping it frees that memory, and takes the stage's lock.
pub struct AddressSpace(Arc<Member>, HostAreas);

impl Drop for AddressSpace {
    fn drop(&mut self) {
        stall::measure(|| self.edit().leave());
    }
}

impl AddressSpace {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Member::join(), HostAreas::default()))
    }

    fn edit(&self) -> Editor<'_> {
        Editor::new(&self.0)
    }

    /// Resolves a page fault, after which the access can be tried again. It may wait for [`oom`].
    pub fn fault(&self, address: usize, access: Perms) -> Result<(), Fault> {
        let result = oom::retrying(|| self.try_fault(address, access));
        if result == Err(Fault::OutOfMemory) {
            self.give_up();
        }
        result
    }

    fn try_fault(&self, address: usize, access: Perms) -> Result<(), Fault> {
        stall::measure(|| {
            let maps = self.0.maps.read();
            // Stubs lie in no area, and the host can make them fault like any page.
            if maps.stubs.iter().any(|stubs| stubs.range.contains(address)) {
                let resolved = memory::user().fault(address, access, None);
                return resolved.map_err(|_| Fault::Unmapped);
            }
            let area = maps.areas.get_key_value(&address);
            let Some((range, area)) = area.filter(|_| !maps.absent.contains(&address)) else {
                // The manager still has to hear of it, since the touch may have added a page.
                memory::user().refuse(address);
                // An absent area is in place once the thread has renewed its turn.
                return area.map(drop).ok_or(Fault::Unmapped);
            };
            let range = PageRange::new(range.start, range.end);
            let result = area.with_source(range, |source| {
                with_room(|| memory::user().fault(address, access, source))
                    .inspect_err(|&error| note_refusal(error, PAGE_SIZE))
            });
            result.map_err(|error| match error {
                bellows_vm::Error::Denied => Fault::Forbidden,
                bellows_vm::Error::Unreadable => Fault::Unreadable,
                _ => Fault::OutOfMemory,
            })
        })
    }

    /// Dooms the process, for want of memory.
    pub fn give_up(&self) {
        self.0.give_up();
    }

    /// Whether memory ran out where no error could say so. The process must not resume.
    pub fn is_out_of_memory(&self) -> bool {
        self.0.is_doomed()
    }
}

/// Makes a call of the manager's, and again if the file cache stood between it and the limit.
fn with_room<T>(call: impl Fn() -> Result<T, bellows_vm::Error>) -> Result<T, bellows_vm::Error> {
    match call() {
        Err(bellows_vm::Error::CommitLimit) if fs::give_way() > 0 => call(),
        result => result,
    }
}

/// Notes for [`oom`] that `len` bytes were wanted, if `commit_limit` is why they were refused.
fn note_refusal(error: bellows_vm::Error, len: usize) {
    if error == bellows_vm::Error::CommitLimit {
        heap::note_refusal(Shortage::Pages(len));
    }
}

/// Tells the user of the limit, once: an allocator may try many ways before it gives up.
fn report_limit() {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !IS_REPORTED.swap(true, Ordering::Relaxed) {
        logging::tell_user(format_args!("{LimitReached}"));
    }
}

/// The errno for the manager's refusal of a call.
fn refusal(error: bellows_vm::Error) -> Error {
    match error {
        bellows_vm::Error::NoSpace => error!(ENOMEM, "no room in user memory"),
        bellows_vm::Error::InUse => error!(EEXIST, "the addresses are in use"),
        bellows_vm::Error::Denied => error!(ENOMEM, "part of the range is not mapped"),
        bellows_vm::Error::Unreadable => error!(EFAULT, "the file cannot be read"),
        bellows_vm::Error::CommitLimit => {
            report_limit();
            error!(ENOMEM, "commit_limit is reached")
        }
    }
}
