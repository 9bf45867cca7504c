//! Who holds the heap.
//!
//! An allocation is charged to its thread's payer until it is freed, by whichever thread. Accounts
//! form a tree, and what is left in one that is dropped passes to its parent.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::AcqRel;
use core::sync::atomic::Ordering::Relaxed;

use spin::{Lazy, Once};

use crate::thread::page::Thread;

/// The most accounts on a path from a root. One that would lie deeper becomes its parent's sibling.
const MAX_DEPTH: usize = 16;

/// In a ledger's count, it says that the account has been dropped.
const CLOSED: usize = 1 << (usize::BITS - 1);

static PAGE_COPIES: Once<Arc<Account>> = Once::new();

/// What an account pays for. Each has an arena, or else a little of one would pin the blocks that
/// another frees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    General,
    Lasting,
    PageCopies,
}

/// The part of an account that allocations refer to. It lives until it is closed and empty.
#[repr(align(32))]
pub(super) struct Ledger {
    /// It includes those of the closed ledgers below, so an heir outlives them. See [`CLOSED`].
    bytes: AtomicUsize,
    heir: *const Self,
    pub purpose: Purpose,
    pub excess_pages: AtomicUsize,
}

impl Ledger {
    /// Its account must live.
    pub fn charge(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

/// Takes `bytes` off a ledger and off its heirs, as far as they have inherited them. No arena may
/// be locked.
///
/// # Safety
/// The ledger must be null, or have been charged with that much.
pub(super) unsafe fn refund(mut at: *const Ledger, bytes: usize) {
    // SAFETY: the charge keeps each ledger alive until it is taken off, and no longer.
    while let Some(heir) = unsafe { at.as_ref() }.map(|ledger| ledger.heir) {
        // SAFETY: as above.
        let left = unsafe { &(*at).bytes }.fetch_sub(bytes, AcqRel) - bytes;
        if left & CLOSED == 0 {
            return;
        }
        if left == CLOSED {
            // SAFETY: it is a box, and being closed and empty nothing refers to it any more.
            drop(unsafe { Box::from_raw(at.cast_mut()) });
        }
        at = heir;
    }
}

/// The heap that one party holds.
pub struct Account {
    ledger: NonNull<Ledger>,
    parent: Option<Arc<Self>>,
}

// SAFETY: a ledger's changing fields are atomic, and it is freed only once it is closed.
unsafe impl Send for Account {}
// SAFETY: as for `Send`.
unsafe impl Sync for Account {}

impl Account {
    /// An empty account.
    #[must_use]
    pub fn new(parent: Option<&Arc<Self>>) -> Arc<Self> {
        let has_room_below = |it: &&Arc<Self>| it.lineage().count() < MAX_DEPTH;
        let parent = parent.and_then(|parent| parent.lineage().find(has_room_below));
        Self::open(parent.cloned(), Purpose::General)
    }

    fn open(parent: Option<Arc<Self>>, purpose: Purpose) -> Arc<Self> {
        charging(None, || {
            let ledger = Box::new(Ledger {
                bytes: AtomicUsize::new(0),
                heir: parent.as_ref().map_or(ptr::null(), |it| it.ledger.as_ptr()),
                purpose,
                excess_pages: AtomicUsize::new(0),
            });
            let ledger = NonNull::from(Box::leak(ledger));
            Arc::new(Self { ledger, parent })
        })
    }

    fn ledger(&self) -> &Ledger {
        // SAFETY: it is not closed while the account lives.
        unsafe { self.ledger.as_ref() }
    }

    /// Its allocations, with their share of the reserve, and what dropped accounts have left it.
    #[must_use]
    pub fn bytes(&self) -> usize {
        self.ledger().bytes.load(Relaxed)
    }

    /// The pages of records that the manager has made for it, beyond the manager's share.
    #[must_use]
    pub fn excess_pages(&self) -> usize {
        self.ledger().excess_pages.load(Relaxed)
    }

    /// The account, and then its ancestors.
    pub fn lineage(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        core::iter::successors(Some(self), |account| account.parent.as_ref())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let heir = self.parent.as_ref().map(|parent| &parent.ledger().bytes);
        let bytes = &self.ledger().bytes;
        // The heir has them first, since a refund takes them off it as soon as this is closed.
        let left = loop {
            let left = bytes.load(Relaxed);
            heir.inspect(|it| _ = it.fetch_add(left, Relaxed));
            if bytes
                .compare_exchange(left, left | CLOSED, AcqRel, Relaxed)
                .is_ok()
            {
                break left;
            }
            heir.inspect(|it| _ = it.fetch_sub(left, Relaxed));
        };
        if left == 0 {
            // SAFETY: it is a box, it is closed and empty, and this was its account.
            drop(unsafe { Box::from_raw(self.ledger.as_ptr()) });
        }
    }
}

/// The account of what outlives every process.
#[must_use]
pub fn lasting() -> &'static Arc<Account> {
    static LASTING: Lazy<Arc<Account>> = Lazy::new(|| Account::open(None, Purpose::Lasting));
    &LASTING
}

/// The account of programs' pages that are out of place. They do not count against the heap's
/// ceiling.
#[must_use]
pub fn page_copies() -> &'static Arc<Account> {
    PAGE_COPIES.call_once(|| Account::open(None, Purpose::PageCopies))
}

/// The bytes in that account. It does not allocate.
#[must_use]
pub fn copied_bytes() -> usize {
    PAGE_COPIES.get().map_or(0, |account| account.bytes())
}

/// Has the calling thread's allocations charged to `account`, and returns the one before.
pub fn set_payer(account: Option<Arc<Account>>) -> Option<Arc<Account>> {
    let new = account.map_or(ptr::null(), Arc::into_raw);
    let old = Thread::current().payer.replace(new);
    // SAFETY: the field is null or owns a count of its `Arc`.
    (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
}

/// The account that the calling thread's allocations are charged to.
#[must_use]
pub fn payer() -> Option<Arc<Account>> {
    let payer = Thread::current().payer.get();
    // SAFETY: the field is null or owns a count, which it keeps.
    (!payer.is_null()).then(|| Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(payer) })))
}

/// Runs `work` with another payer, or with none.
pub fn charging<T>(account: Option<&Arc<Account>>, work: impl FnOnce() -> T) -> T {
    let before = set_payer(account.cloned());
    let value = work();
    set_payer(before);
    value
}

/// Gives an allocation, which does not change the payer, the ledger to charge.
pub(super) fn with_ledger<T>(allocate: impl FnOnce(Option<&Ledger>) -> T) -> T {
    // SAFETY: the field is null or owns a count of the account.
    allocate(unsafe { Thread::current().payer.get().as_ref() }.map(Account::ledger))
}
