//! What all address spaces share: the manager's pages, and the ways to make room in them.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::{Error, Result};
use bellows_base::rt::heap::Shortage;
use bellows_base::rt::memory::LimitReached;
use bellows_base::rt::{heap, logging};
use bellows_base::{ensure, error};
use bellows_vm::{Manager, Space};
use spin::Once;

use crate::cache::{CacheBudget, CleanPages, KeptExtents};
use crate::timeshare::AddressSpaces;

/// A copy that a page fault cut short.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    /// The bytes copied before it.
    pub done: usize,
    pub address: usize,
    pub access: Perms,
}

type Copied<T> = core::result::Result<T, Interrupted>;

/// The processor's accesses to programs' memory. They know nothing of mappings.
pub trait UserAccess: Sync {
    fn read(&self, address: usize, into: &mut [u8]) -> Copied<()>;

    fn write(&self, address: usize, bytes: &[u8]) -> Copied<()>;

    /// The ranges do not overlap.
    fn copy(&self, to: usize, from: usize, len: usize) -> Copied<()>;

    /// Whether a page holds `bytes`.
    fn equals(&self, address: usize, bytes: &[u8]) -> Copied<bool> {
        let mut page = [0; PAGE_SIZE];
        self.read(address, &mut page).map(|()| page == bytes)
    }
    /// Reads a word in one piece.
    fn load(&self, address: usize) -> Copied<u32>;

    /// Atomically replaces a word if it is `old`, and returns what it was.
    fn compare_exchange(&self, address: usize, old: u32, new: u32) -> Copied<u32>;
}

/// How the layers above give memory back.
pub trait Reclaim: Sync {
    /// Frees their caches, and returns how many bytes. It takes only the locks of a `Content`.
    fn shrink_caches(&self) -> usize;

    /// Says whether to try again after a refusal. The caller holds no lock of this layer.
    fn make_room(&self, attempts: &mut Attempts, shortage: Shortage) -> bool;
}

/// One call's attempts to get memory.
#[derive(Default)]
pub struct Attempts {
    /// The bytes that the call is known to need.
    pub least: usize,
    pub waits: u32,
}

#[derive(Clone, Copy)]
pub struct Settings {
    /// The bytes of memory that programs are told of.
    pub total: usize,
    /// Whether the enclave outlives its processes.
    pub is_long_lived: bool,
    /// How far past its program a break starts: whole pages, random for each enclave.
    pub break_offset: usize,
    pub cache_budget: CacheBudget,
}

/// Programs' memory.
pub struct Memory {
    pub manager: &'static Manager,
    pub settings: Settings,
    /// Its addresses.
    pub span: PageRange,
    pub(crate) pages: &'static Space,
    pub(crate) access: &'static dyn UserAccess,
    pub(crate) spaces: AddressSpaces,
    pub(crate) clean: CleanPages,
    pub(crate) kept: KeptExtents,
    reclaim: Once<&'static dyn Reclaim>,
    is_limit_reported: AtomicBool,
    pub(crate) is_length_reported: AtomicBool,
}

impl Memory {
    /// It lasts as long as the enclave.
    pub fn new(
        manager: &'static Manager,
        pages: &'static Space,
        access: &'static dyn UserAccess,
        settings: Settings,
    ) -> &'static Self {
        Box::leak(Box::new(Self {
            manager,
            settings,
            span: pages.span(),
            pages,
            access,
            spaces: AddressSpaces::default(),
            clean: CleanPages::default(),
            kept: KeptExtents::default(),
            reclaim: Once::new(),
            is_limit_reported: AtomicBool::new(false),
            is_length_reported: AtomicBool::new(false),
        }))
    }

    /// Only the first call counts.
    pub fn set_reclaim(&self, reclaim: &'static dyn Reclaim) {
        self.reclaim.call_once(|| reclaim);
    }

    /// Frees what can be read again, and returns how many bytes.
    pub fn shrink_caches(&self) -> usize {
        self.drop_clean_pages()
            + self.drop_kept(self.span)
            + self.reclaim.get().map_or(0, |it| it.shrink_caches())
    }

    /// Says whether to try again after a refusal.
    pub fn make_room(&self, attempts: &mut Attempts, shortage: Shortage) -> bool {
        self.reclaim
            .get()
            .is_some_and(|it| it.make_room(attempts, shortage))
    }

    /// Makes a call again for as long as it fails with a refusal, and room can be made.
    pub fn retrying<T, E>(
        &self,
        mut call: impl FnMut() -> core::result::Result<T, E>,
    ) -> core::result::Result<T, E> {
        let mut attempts = Attempts::default();
        loop {
            heap::take_refusal();
            let result = call();
            match heap::take_refusal() {
                Some(shortage) if result.is_err() && self.make_room(&mut attempts, shortage) => {}
                _ => return result,
            }
        }
    }

    /// Makes a call of the manager's for `len` bytes, and again if caches stood between it and
    /// the limit. A refusal is noted for [`Self::retrying`].
    pub(crate) fn with_room<T>(
        &self,
        len: usize,
        call: impl Fn() -> core::result::Result<T, bellows_vm::Error>,
    ) -> core::result::Result<T, bellows_vm::Error> {
        let result = match call() {
            Err(bellows_vm::Error::CommitLimit) if self.shrink_caches() > 0 => call(),

            result => result,
        };
        if matches!(result, Err(bellows_vm::Error::CommitLimit)) {
            heap::note_refusal(Shortage::Pages(len));
        }
        result
    }

    /// Runs a copy on committed pages until it succeeds, since the host can make any page fault.
    /// It needs no look at the maps, so their lock may be held.
    pub(crate) fn copy_committed(
        &self,
        mut copy: impl FnMut(&dyn UserAccess) -> Copied<()>,
    ) -> Result<()> {
        while let Err(Interrupted {
            address, access, ..
        }) = copy(self.access)
        {
            let resolved = self.pages.fault(address, access, None);
            ensure!(resolved.is_ok(), EFAULT, "a committed page faulted");
        }
        Ok(())
    }

    /// Tells the user of the limit, once: an allocator may try many ways before it gives up.
    pub(crate) fn report_limit(&self) {
        if !self.is_limit_reported.swap(true, Ordering::Relaxed) {
            logging::tell_user(format_args!("{LimitReached}"));
        }
    }

    /// The errno for the manager's refusal of a call.
    pub(crate) fn refusal(&self, error: bellows_vm::Error) -> Error {
        match error {
            bellows_vm::Error::NoSpace => error!(ENOMEM, "no room in user memory"),
            bellows_vm::Error::InUse => error!(EEXIST, "the addresses are in use"),
            bellows_vm::Error::Pinned => error!(EFAULT, "the page is a sibling's"),
            bellows_vm::Error::Denied => error!(ENOMEM, "part of the range is not mapped"),
            bellows_vm::Error::Unreadable => error!(EFAULT, "the file cannot be read"),
            bellows_vm::Error::CommitLimit => {
                self.report_limit();
                error!(ENOMEM, "commit_limit is reached")
            }
        }
    }
}
