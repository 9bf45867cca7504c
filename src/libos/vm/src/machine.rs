//! What the manager needs from below and from above.

use core::mem::MaybeUninit;
use core::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::ring::Ring;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Job;
use crate::RingState;
use crate::engine::BATCH_PAGES;

/// The content of a page.
#[derive(Clone, FromBytes, Immutable, IntoBytes)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

pub(crate) static ZERO_PAGE: Page = Page([0; PAGE_SIZE]);

/// Memory for the manager's own records, which never faults and is never given back.
pub struct RecordPage {
    /// The memory.
    pub memory: &'static mut MaybeUninit<Page>,
    /// Whether it was added just now, rather than before start.
    pub is_new: bool,
}

/// The processor and the host.
///
/// The methods that change a page do not fail: the manager asks only for what an honest host
/// must grant, and the implementation stops the enclave when EACCEPT shows that it did not.
pub trait Machine: Sync {
    /// EACCEPTs new pages, which are then zero and RW. Absent ones are added by the leaf's fault.
    fn accept(&self, range: PageRange);
    /// How many pages to accept at once, which a chunk stays locked for. More suit a machine on which each call is dear.
    fn accept_batch(&self) -> usize {
        BATCH_PAGES
    }
    /// Likewise, but the page gets its content and permissions in the same step.
    fn accept_copy(&self, page: usize, content: &Page, perms: Perms);
    /// Adds permissions, with no exit.
    fn extend(&self, range: PageRange, perms: Perms);
    /// Leaves the pages with exactly `perms`, all of which they have. It interrupts every thread.
    fn restrict(&self, range: PageRange, perms: Perms);
    /// Trims and removes accepted pages. It interrupts every thread.
    fn trim(&self, range: PageRange);
    /// Asks the host, with one exit, to add the pages that are absent. Only a hint.
    fn populate(&self, range: PageRange);

    /// Asks the host to make addresses fault, whatever pages they have. False if it will not, as
    /// one that knows no such call.
    fn close(&self, _: PageRange) -> bool {
        false
    }
    /// Undoes that. False if the host will not cut a closed run in two.
    fn open_within(&self, _: PageRange) -> bool {
        true
    }
    /// The same, for a range that has no closed page just after it.
    fn open_to_end(&self, _: PageRange) {}
    /// Lets waiting pages be accepted for a trim, even if they are closed before it ends.
    /// [`Machine::trim`] needs no such help.
    fn open_for_trim(&self, _: PageRange) {}
    /// Whether the worker, and the thread that runs the jobs, can use closed pages.
    fn background_reaches_closed(&self) -> bool {
        false
    }

    /// The ring to the host worker.
    fn ring(&self) -> &Ring;
    /// Further rings, each with room for its state. It must always give the same.
    fn more_rings(&self) -> (&[Ring], &[RingState]) {
        (&[], &[])
    }
    /// Wakes the host worker, with an exit.
    fn wake_worker(&self);
    /// Has the host serve all that is on the ring before it returns. Only a hint.
    fn drain_ring(&self);

    /// Zeroes writable pages.
    fn zero(&self, range: PageRange);
    /// Overwrites a writable page.
    fn write(&self, page: usize, content: &Page);
    /// Whether a readable page, which a program may be writing, is all zeros.
    fn is_zero(&self, page: usize) -> bool;
    /// Another page for records, unless their addresses have run out.
    fn record_page(&self) -> Option<RecordPage>;

    /// The time since some start. It may jump either way.
    fn now(&self) -> Duration;
    /// Whether the worker can run while this thread spins.
    fn spinning_helps(&self) -> bool;
    /// Which of [`crate::sync::SHARDS`] parts of a structure the calling thread is to use.
    fn shard(&self) -> usize {
        0
    }

    /// `None` while a program thread is inside; else a number that changes whenever one enters.
    fn idle_mark(&self) -> Option<u64>;
    /// Has [`crate::Manager::step`] called for `job` soon, on another thread. It must not allocate.
    fn schedule(&self, job: Job);
}

/// Where the pages of a mapping come from, if they do not start as zeros.
pub trait Source {
    /// The addresses that have content now. The rest of the mapping faults.
    fn range(&self) -> PageRange;
    /// Fills `into` with the pages from `address` on. False if they cannot be read.
    fn read(&self, address: usize, into: &mut [Page]) -> bool;
    /// The same pages, if they lie in the enclave already and so need no buffer.
    fn in_place(&self, _: PageRange) -> Option<&[Page]> {
        None
    }
}
