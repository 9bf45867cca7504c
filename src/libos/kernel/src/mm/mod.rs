//! A process's mappings, as Linux defines them, over the EDMM manager.
//!
//! This layer knows files and errnos, and holds no policy: when pages are committed, cached or
//! trimmed is the manager's business.
//!
//! Locks, outermost first: an address space's maps; the manager's; whatever a [`Content`] takes.

mod access;
mod area;
mod brk;
mod content;
mod map;
mod remap;
mod shared;
mod stubs;
mod syscall;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PageRange, Perms};
use bellows_rt::memory::{self, LimitReached};
use bellows_rt::{RwLock, logging, stall};
use rangemap::RangeMap;

pub use self::access::UserAddr;
use self::area::Area;
use self::brk::Break;
pub use self::content::{Content, Mappable};
pub use self::map::{Backing, Map};
pub use self::shared::Views;
use self::stubs::Stubs;
pub use self::syscall::dispatch;
use crate::errno::{Error, error};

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

/// The memory of one process.
pub struct AddressSpace {
    maps: RwLock<Maps>,
    is_out_of_memory: AtomicBool,
}

struct Maps {
    owner: Weak<AddressSpace>,
    areas: RangeMap<usize, Area>,
    program_break: Break,
    stubs: Vec<Stubs>,
}

impl AddressSpace {
    pub fn new() -> Arc<Self> {
        Arc::new_cyclic(|owner| Self {
            maps: RwLock::new(Maps {
                owner: owner.clone(),
                areas: RangeMap::new(),
                program_break: Break::default(),
                stubs: Vec::new(),
            }),
            is_out_of_memory: AtomicBool::new(false),
        })
    }

    /// Resolves a page fault, after which the access can be tried again.
    pub fn fault(&self, address: usize, access: Perms) -> Result<(), Fault> {
        stall::measure(|| {
            let maps = self.maps.read();
            let area = maps.areas.get_key_value(&address);
            let area = area.map(|(range, area)| (PageRange::new(range.start, range.end), area));
            let result = match area {
                Some((range, area)) => area.with_source(range, |source| {
                    memory::user().fault(address, access, source)
                }),
                // The manager still has to hear of it, since the touch has added a page.
                None => memory::user().fault(address, access, None),
            };
            result.map_err(|error| match error {
                bellows_vm::Error::Denied if area.is_none() => Fault::Unmapped,
                bellows_vm::Error::Denied => Fault::Forbidden,
                bellows_vm::Error::Unreadable => Fault::Unreadable,
                _ => {
                    self.give_up();
                    Fault::OutOfMemory
                }
            })
        })
    }

    /// Whether memory ran out where no error could say so. The process must not resume.
    pub fn is_out_of_memory(&self) -> bool {
        self.is_out_of_memory.load(Ordering::Relaxed)
    }

    fn give_up(&self) {
        report_limit();
        self.is_out_of_memory.store(true, Ordering::Relaxed);
    }
}

impl Maps {
    /// The areas that overlap `range`, each cut down to it.
    fn within(&self, range: PageRange) -> impl Iterator<Item = (PageRange, &Area)> {
        let areas = self.areas.overlapping(range.start()..range.end());
        let cut =
            areas.map(move |(at, area)| (PageRange::new(at.start, at.end).intersect(range), area));
        cut.filter(|(part, _)| !part.is_empty())
    }

    /// The first of those, cut from the front of `range` together with any hole before it. Unlike
    /// an iterator, this lets the caller change the areas as it goes.
    fn take_first(&self, range: &mut PageRange) -> Option<(PageRange, Area)> {
        let (part, area) = self.within(*range).next()?;
        *range = PageRange::new(part.end(), range.end());
        Some((part, area.clone()))
    }

    fn is_free(&self, range: PageRange) -> bool {
        self.within(range).next().is_none()
    }

    fn is_mapped(&self, range: PageRange) -> bool {
        self.within(range)
            .map(|(part, _)| part.len())
            .sum::<usize>()
            == range.len()
    }

    fn set(&mut self, range: PageRange, area: Area) {
        self.areas.insert(range.start()..range.end(), area);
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
