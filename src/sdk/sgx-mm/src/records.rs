//! Memory for the manager's records: one page of the image, and then addresses that it reserves.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::sync::Mutex;
use bellows_vm::{Error, Kind, Page, RecordPage, Reservation, Space};

use crate::runtime::{self, Change};
use crate::terms::{Terms, Traits};
use crate::{Errno, Result, host};

/// Addresses reserved at a time: the records of about 500 MB. Pages are added as they are needed.
const BATCH_SIZE: usize = 64 * PAGE_SIZE;
/// The same where addresses are short.
const SMALL_BATCH_SIZE: usize = 8 * PAGE_SIZE;

struct Supply {
    has_first_page: bool,
    /// Reserved, and not yet handed out.
    free: PageRange,
    /// Whether those are committed already.
    is_committed: bool,
}

static mut FIRST_PAGE: MaybeUninit<Page> = MaybeUninit::uninit();
static SUPPLY: Mutex<Supply> = Mutex::new(Supply {
    has_first_page: true,
    free: PageRange::new(0, 0),
    is_committed: false,
});

pub fn take_page() -> Option<RecordPage> {
    let mut supply = SUPPLY.lock();
    let (page, is_new) = if core::mem::take(&mut supply.has_first_page) {
        (&raw mut FIRST_PAGE, false)
    } else {
        let page = Some(supply.free.first_pages(1)).filter(|page| !page.is_empty())?;
        supply.free = PageRange::new(page.end(), supply.free.end());
        if !supply.is_committed {
            // SAFETY: `provide` left no page here, and this is the address's one turn.
            unsafe { runtime::accept(page, Change::Added) };
        }
        (page.start() as *mut MaybeUninit<Page>, true)
    };
    // SAFETY: the page is committed, is handed out once, and is never trimmed.
    let memory = unsafe { &mut *page };
    Some(RecordPage { memory, is_new })
}

fn left() -> usize {
    SUPPLY.lock().free.len()
}

/// Reserves `len` bytes of `space` for records, between two guard pages. The caller has the spaces
/// to itself.
fn provide(space: &Space, len: usize, commits: Commit) -> Result {
    // At the bottom, since the enclave's addresses can reach past those that the host knows.
    let range = len
        .checked_add(2 * PAGE_SIZE)
        .and_then(|len| space.lowest_free(len, PAGE_SIZE));
    let range = range.ok_or(Errno::NoMem)?;
    let inner = PageRange::sized(range.start() + PAGE_SIZE, len);
    space.remove(range);
    host::map(range).or(Err(Errno::NoMem))?;
    let is_committed = commits == Commit::Now;
    if is_committed {
        // SAFETY: the addresses are free, and hold no page now.
        unsafe { runtime::accept(inner, Change::Added) };
    }
    let mut supply = SUPPLY.lock();
    (supply.free, supply.is_committed) = (inner, is_committed);
    drop(supply);
    let reservation = Reservation {
        range,
        perms: Perms::empty(),
        kind: Kind::Held,
        tag: Terms::anonymous(Traits::RECORDS, 0).into(),
    };
    // Its own record may come from it. Unreserved, it would be given out twice.
    space.describe(reservation).or_else(|_| runtime::abort())
}

#[derive(PartialEq, Eq)]
enum Commit {
    Now,
    Later,
}

/// Commits `len` bytes of `space` for records, unless as many are left.
pub fn commit(space: &Space, len: usize) -> Result {
    if left() >= len {
        return Ok(());
    }
    provide(space, len, Commit::Now)
}

/// Sees to it that a page is left, from the first of `homes` that has room.
pub fn replenish(homes: [Option<&Space>; 2]) -> Result {
    let provides = |space: &Space| {
        let mut sizes = [BATCH_SIZE, SMALL_BATCH_SIZE, PAGE_SIZE].into_iter();
        sizes.any(|len| provide(space, len, Commit::Later).is_ok())
    };
    let has_page = left() > 0 || homes.into_iter().flatten().any(provides);
    has_page.then_some(()).ok_or(Errno::NoMem)
}

/// Repeats a step that may be repeated, for as long as it lacks only records and they can be had.
pub fn retry<T>(
    homes: [Option<&Space>; 2],
    mut step: impl FnMut() -> core::result::Result<T, Error>,
) -> Result<T> {
    loop {
        match step() {
            Err(Error::NoSpace) => replenish(homes)?,
            outcome => return Ok(outcome?),
        }
    }
}
