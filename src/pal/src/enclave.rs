//! A loaded enclave's pages: adding them before start, and changing them after.
//!
//! Lock order: `ioctl`, then `removing` or the page tables.

mod bare;
mod page_tables;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, thread};

use bellows_abi::layout::Layout;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_emu::Role;
use memmap2::MmapMut;
use parking_lot::{Mutex, MutexGuard, RwLock};
use sgx_isa::{Attributes, AttributesFlags, PageType, Secs};
use zerocopy::FromBytes;

pub use self::bare::{BareBlueprint, BareEnclave};
use self::page_tables::PageTables;
use crate::blueprint::{Part, SSA_FRAME_SIZE, areas};
use crate::cpu;
use crate::driver::{Driver, Measure, ProtectionKey, Request};
use crate::elf::Page;
use crate::error::Error;
use crate::signed::SignedEnclave;

/// The source of unmeasured pages is one buffer of this many, used again and again.
const FILLER_PAGES: usize = 256;
/// Ioctls in a row that may finish nothing for no passing reason. EBUSY also means that a page
/// exists, which no retry changes. To a removal it means that the reclaimer holds the page, which
/// takes as long as the machine's swapping does.
const MAX_STALLS: u32 = 100;
/// The pause that lets the kernel finish an eviction or another ioctl.
const RETRY_PAUSE: Duration = Duration::from_micros(50);

/// An initialised enclave.
pub struct Enclave {
    pub driver: Box<dyn Driver>,
    /// Each thread's `tcs` is the one that can be entered.
    pub layout: Layout,
    /// Whether it has the AEXNOTIFY attribute.
    pub notifies: bool,
    /// The driver takes one ioctl at a time.
    ioctl: Mutex<()>,
    /// The pages being removed. Each host read holds this lock shared.
    removing: RwLock<PageRange>,
    pub(crate) removed_pages: AtomicU64,
    /// How many have reached the runtime.
    pub(crate) exceptions: AtomicU64,
    page_tables: PageTables,
}

/// The right to make ioctls.
struct Turn<'a> {
    driver: &'a dyn Driver,
    _guard: MutexGuard<'a, ()>,
}

/// A range that lies in one of the areas that grow and shrink.
#[derive(Clone, Copy)]
pub struct Dynamic {
    range: PageRange,
    /// What the host's mapping of that area allows.
    mapped: Perms,
}

/// One or more pages of programs' memory.
#[derive(Clone, Copy)]
pub struct UserPages(PageRange);

/// What the loader chooses, and the signature does not fix or must catch.
pub struct Contents<'a> {
    pub base: usize,
    pub parts: Vec<Part<'a>>,
    /// Every byte of the unmeasured pages.
    pub filler: u8,
}

impl Enclave {
    fn new(
        driver: Box<dyn Driver>,
        layout: Layout,
        notifies: bool,
        key: Option<ProtectionKey>,
    ) -> Self {
        Self {
            page_tables: PageTables::new(layout.user.added, key),
            driver,
            layout,
            notifies,
            ioctl: Mutex::default(),
            removing: RwLock::default(),
            removed_pages: AtomicU64::new(0),
            exceptions: AtomicU64::new(0),
        }
    }

    /// Creates, fills, initialises and maps an enclave.
    pub(crate) fn load(driver: Box<dyn Driver>, signed: &SignedEnclave) -> Result<Self, Error> {
        let contents = Contents {
            base: 0,
            parts: signed.blueprint.parts(),
            filler: 0,
        };
        Self::load_with(driver, signed, &contents)
    }

    /// The same, with the caller's choice of contents.
    pub fn load_with(
        driver: Box<dyn Driver>,
        signed: &SignedEnclave,
        contents: &Contents<'_>,
    ) -> Result<Self, Error> {
        let notifies = signed.manifest().config.tuning.aex_notify && driver.has_aex_notify();
        let mut layout = signed.manifest().layout.clone();
        let mut flags = signed.sigstruct.attributes.flags;
        if notifies {
            flags |= cpu::AEX_NOTIFY;
            for (thread, twin) in layout.threads.iter_mut().zip(layout.notifying_tcss.pages()) {
                thread.tcs = PageRange::page_of(twin);
            }
        }
        let key = driver.protection_key();
        let enclave = Self::new(driver, layout, notifies, key);
        let turn = enclave.turn();
        let mut secs = Secs {
            size: enclave.layout.size as u64,
            baseaddr: contents.base as u64,
            ssaframesize: SSA_FRAME_SIZE,
            miscselect: signed.sigstruct.miscselect,
            attributes: Attributes {
                flags,
                xfrm: cpu::xfrm(),
            },
            ..Secs::default()
        };
        signed.configuration.put_in(&mut secs);
        turn.complete(1, |_| Request::create(&secs)).map_err(
            |error| match cpu::SgxLeaves::read() {
                Some(sgx) if !sgx.kss && flags.contains(AttributesFlags::KSS) => Error::KssMissing,
                _ => Error::Create {
                    size: enclave.layout.size,
                    error,
                },
            },
        )?;
        let optional = if notifies {
            PageRange::default()
        } else {
            enclave.layout.notifying_tcss
        };
        let is_whole = turn
            .add(contents, optional)
            .map_err(Error::during("add the enclave's pages"))?;
        let sigstruct = if is_whole {
            &signed.sigstruct
        } else {
            &signed.plain_sigstruct
        };
        turn.complete(1, |_| Request::init(sigstruct))
            .map_err(|error| match error.raw_os_error() {
                Some(libc::EPERM) => Error::Signature,
                _ => Error::during("initialise the enclave")(error),
            })?;
        drop(turn);
        for (range, perms) in signed.blueprint.mappings() {
            let range = PageRange::sized(contents.base + range.start(), range.len());
            enclave
                .driver
                .mmap(range, perms)
                .map_err(Error::during("map the enclave"))?;
        }
        Ok(enclave)
    }

    fn turn(&self) -> Turn<'_> {
        Turn {
            driver: &*self.driver,
            _guard: self.ioctl.lock(),
        }
    }

    /// Checks a range that the enclave has named.
    pub fn dynamic(&self, range: PageRange) -> Result<Dynamic, Error> {
        let area = areas(&self.layout)
            .into_iter()
            .find(|(area, _)| !range.is_empty() && area.span.covers(range));
        area.map(|(_, mapped)| Dynamic { range, mapped })
            .ok_or_else(|| Error::BadRequest(format!("{range:?} is not in its dynamic memory")))
    }

    /// Reads each page, so that the driver adds those that are absent. A read waits only for a
    /// removal of its own page.
    pub fn populate(&self, pages: Dynamic) {
        for page in pages.range.pages() {
            let mut removing = self.removing.read();
            while removing.contains(page) {
                drop(removing);
                drop(self.turn());
                removing = self.removing.read();
            }
            self.driver.host_read(page);
        }
    }

    /// The same for a page that the ring names.
    pub(crate) fn add(&self, address: usize) -> Result<(), Error> {
        let page = PageRange::covering(address, 1).unwrap_or_default();
        self.dynamic(page).map(|page| self.populate(page))
    }

    pub fn restrict(&self, pages: Dynamic, perms: Perms) -> io::Result<()> {
        self.turn()
            .change(pages.range, |rest| Request::restrict(rest, perms))
    }

    pub(crate) fn make_tcs(&self, pages: Dynamic) -> io::Result<()> {
        self.turn()
            .change(pages.range, |rest| Request::retype(rest, PageType::Tcs))
    }

    pub fn trim(&self, pages: Dynamic) -> io::Result<()> {
        self.turn()
            .change(pages.range, |rest| Request::retype(rest, PageType::Trim))?;
        self.open_for_trim(pages)
    }

    pub(crate) fn open_for_trim(&self, pages: Dynamic) -> io::Result<()> {
        self.page_tables.open_for_trim(&*self.driver, pages.range)
    }

    /// Removes trimmed pages. They are inaccessible meanwhile, because a fault while the driver
    /// has dropped its lock leaves a stale page-table entry.
    pub(crate) fn remove(&self, Dynamic { range, mapped }: Dynamic) -> io::Result<()> {
        let turn = self.turn();
        *self.removing.write() = range;
        let remove = || turn.change(range, Request::remove);
        let removed = (self.page_tables).during_removal(&*self.driver, (range, mapped), remove);
        *self.removing.write() = PageRange::default();
        removed?;
        self.removed_pages
            .fetch_add(range.page_count() as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Checks a range of programs' memory that the enclave has named.
    pub fn user(&self, range: PageRange) -> Result<UserPages, Error> {
        let is_valid = !range.is_empty() && self.layout.user.span.covers(range);
        let pages = is_valid.then_some(UserPages(range));
        pages.ok_or_else(|| Error::BadRequest(format!("{range:?} is not in its user memory")))
    }

    /// Gives pre-added pages the mapping that the rest of their area has.
    pub(crate) fn allow_exec(&self, UserPages(range): UserPages) -> io::Result<()> {
        self.page_tables.allow_exec(&*self.driver, range)
    }

    pub(crate) fn close(&self, UserPages(range): UserPages) -> io::Result<()> {
        self.page_tables.close(&*self.driver, range)
    }

    pub fn open(&self, UserPages(range): UserPages) -> io::Result<()> {
        self.page_tables.open(&*self.driver, range)
    }

    /// Whether closed memory stays open to threads that run no program.
    pub(crate) fn background_reaches_closed(&self) -> bool {
        self.page_tables.key.is_some()
    }

    /// Says what the calling thread is for. Each thread that reaches the enclave must.
    pub(crate) fn set_thread_role(&self, role: Role) {
        self.driver.set_thread_role(role);
        if let Some(key) = self.page_tables.key {
            key.set_held(role != Role::App);
        }
    }
}

impl Turn<'_> {
    /// Says whether the processor took the `optional` pages too. A page that it refuses is not measured.
    fn add(&self, contents: &Contents<'_>, optional: PageRange) -> io::Result<bool> {
        let mut is_whole = true;
        let mut filler = MmapMut::map_anon(FILLER_PAGES * PAGE_SIZE)?;
        if contents.filler != 0 {
            filler.fill(contents.filler);
        }
        let filler = <[Page]>::ref_from_bytes(&filler).expect("a mapping is whole pages");
        for part in &contents.parts {
            let secinfo = part.kind.secinfo();
            let added = self.change(part.range, |rest| {
                let count = rest.page_count();
                let (pages, measure) = match &part.measured {
                    Some(pages) => (&pages[pages.len() - count..], Measure::Yes),
                    None => (&filler[..count.min(FILLER_PAGES)], Measure::No),
                };
                Request::add(pages, rest.start(), &secinfo, measure)
            });
            match added {
                Err(_) if optional.overlaps(part.range) => is_whole = false,
                added => added?,
            }
        }
        Ok(is_whole)
    }

    /// Works through a range, asking each time for the pages that are left.
    fn change<'a>(
        &self,
        range: PageRange,
        request: impl Fn(PageRange) -> Request<'a>,
    ) -> io::Result<()> {
        self.complete(range.len(), |done| {
            request(PageRange::new(range.start() + done, range.end()))
        })
    }

    /// Makes ioctls until `total` is done, through short counts and passing failures. One that
    /// has no count is done when it succeeds.
    fn complete<'a>(
        &self,
        total: usize,
        request_from: impl Fn(usize) -> Request<'a>,
    ) -> io::Result<()> {
        let (mut done, mut stalls) = (0, 0);
        while done < total {
            let mut request = request_from(done);
            let result = self.driver.ioctl(&mut request);
            let count = request
                .count()
                .unwrap_or(if result.is_ok() { total } else { 0 });
            done += count;
            if count > 0 {
                stalls = 0;
            }
            let error = match result {
                Ok(()) if count > 0 => continue,
                Ok(()) => io::Error::from_raw_os_error(libc::EBUSY),
                Err(error) => error,
            };
            match error.raw_os_error() {
                Some(libc::EINTR) => continue,
                Some(libc::EAGAIN) => {}
                Some(libc::EBUSY) if request.is_removal() => {}
                Some(libc::EBUSY) if stalls < MAX_STALLS => stalls += 1,
                _ => return Err(error),
            }
            thread::sleep(RETRY_PAUSE);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
