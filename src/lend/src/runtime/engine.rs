//! The manager of one stay, and its view of the enclave. It runs outside, and enters for each batch of leaves.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bellows_abi::layout::Area;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::{Policy, Tuning};
use bellows_abi::ring::Ring;
use bellows_pal::BareEnclave;
use bellows_vm::sync::{Parker, set_parker};
use bellows_vm::{Job, Machine, Manager, Owner, Page, RecordPage, Space};
use bellows_worker::{Worker, futex};
use parking_lot::Mutex;

use super::gate::{self, Change, Door};
use super::{signals, sys};
use crate::layout::{POOL, THREAD_LEN, THREADS, USER};

/// The gate, the first thread's pages and the SECS.
const FIXED_PAGES: usize = 6;
/// An entry costs as much as accepting two pages.
const ACCEPT_BATCH: usize = 64;
/// An entry counts 1 in the upper half of [`Host::visits`], and 1 in the lower until it ends.
const VISIT: u64 = 1 << 32;

static CPUS: LazyLock<u16> = LazyLock::new(|| {
    thread::available_parallelism().map_or(1, |it| it.get().try_into().unwrap_or(u16::MAX))
});
static PARKER: Parker = Parker {
    spinning_helps: || *CPUS > 1,
    wait: |word, value| futex::wait(word, value, None),
    wake: |word: &AtomicU32| {
        _ = sys::call(
            libc::SYS_futex,
            &[
                sys::address(word),
                sys::flag(libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG),
                sys::flag(i32::MAX),
            ],
        )
    },
};

pub struct Host {
    pub enclave: BareEnclave,
    pub ring: Ring,
    pub worker: Worker,
    /// A bit for each job that has been scheduled, and the thread that does them.
    pub doorbell: AtomicU8,
    pub background: OnceLock<thread::Thread>,
    visits: AtomicU64,
    began: Instant,
    records: Mutex<Vec<usize>>,
    /// The next address for a thread's pages, and those that threads have left.
    threads: Mutex<(usize, Vec<usize>)>,
}

/// It owns what the manager takes to be `'static`, and so lends all of that only for as long as itself.
pub struct Engine {
    space: Option<Space>,
    manager: NonNull<Manager>,
    host: NonNull<Host>,
}

// SAFETY: both pointers are boxes of values that are `Send` and `Sync`.
unsafe impl Send for Engine {}
// SAFETY: as above.
unsafe impl Sync for Engine {}

impl Engine {
    pub fn new(enclave: BareEnclave, commit_limit: Option<usize>) -> Result<Self> {
        set_parker(&PARKER);
        let host = NonNull::from(Box::leak(Box::new(Host {
            enclave,
            ring: Ring::new(),
            worker: Worker::new(*CPUS),
            doorbell: AtomicU8::new(0),
            background: OnceLock::new(),

            visits: AtomicU64::new(0),
            began: Instant::now(),
            records: Mutex::default(),
            threads: Mutex::new((gate::FIRST_TCS + THREAD_LEN, Vec::new())),
        })));
        let tuning = Tuning {
            commit_limit,
            ..Policy::Adaptive.tuning(0)
        };
        // SAFETY: `drop` frees the space, the manager and the host in that order.
        let manager = NonNull::from(Box::leak(Box::new(Manager::new(
            unsafe { host.as_ref() },
            tuning,
            FIXED_PAGES,
        ))));
        let mut engine = Self {
            space: None,
            manager,
            host,
        };
        let area = Area {
            span: USER,
            added: PageRange::sized(USER.start(), 0),
        };
        // SAFETY: as above.
        let space = Space::new(unsafe { manager.as_ref() }, area, POOL, Owner::Program);
        engine.space = Some(space.map_err(|error| anyhow!("the manager cannot start: {error:?}"))?);
        Ok(engine)
    }

    pub fn space(&self) -> &Space {
        self.space
            .as_ref()
            .expect("it is there from `new` to `drop`")
    }

    pub fn manager(&self) -> &Manager {
        // SAFETY: it lives as long as `self`.
        unsafe { self.manager.as_ref() }
    }

    pub fn host(&self) -> &Host {
        // SAFETY: it lives as long as `self`.
        unsafe { self.host.as_ref() }
    }

    pub fn door(&self, tcs: usize) -> Door {
        Door {
            tcs,
            function: self
                .host()
                .enclave
                .driver()
                .enter_function()
                .expose_provenance(),
        }
    }

    /// A TCS for another thread, which the calling one makes by its own.
    pub fn new_door(&self) -> Option<Door> {
        let (host, mut threads) = (self.host(), self.host().threads.lock());
        if let Some(tcs) = threads.1.pop() {
            return Some(self.door(tcs));
        }
        let pages = PageRange::sized(threads.0, THREAD_LEN);
        threads.0 = pages.end();
        drop(threads);
        if !THREADS.covers(pages) || !self.manager().has_room(pages.page_count(), Owner::System) {
            return None;
        }
        pages
            .pages()
            .for_each(|_| self.manager().count_unrecorded_page());
        host.populate(pages);
        host.accept(pages);
        gate::copy(
            sys::address(&gate::tcs(pages.start())),
            pages.start(),
            PAGE_SIZE,
        );
        host.enclave.make_tcs(pages.first_pages(1)).ok()?;
        gate::accept(pages.first_pages(1), &Change::MadeTcs);
        Some(self.door(pages.start()))
    }

    /// For a TCS that holds no frame.
    pub fn free_door(&self, door: Door) {
        self.host().threads.lock().1.push(door.tcs);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.space = None;
        // SAFETY: these are the boxes of `new` and `record_page`, and what refers to each has gone before it.
        unsafe {
            drop(Box::from_raw(self.manager.as_ptr()));
            for page in Box::from_raw(self.host.as_ptr()).records.get_mut() {
                drop(Box::from_raw(ptr::with_exposed_provenance_mut::<
                    MaybeUninit<Page>,
                >(*page)));
            }
        }
    }
}

impl Host {
    pub fn count_entry(&self) {
        self.visits.fetch_add(VISIT + 1, Relaxed);
    }

    pub fn count_exit(&self) {
        self.visits.fetch_sub(1, Relaxed);
    }
}

fn require<E: std::fmt::Display>(result: Result<(), E>) {
    if let Err(error) = result {
        signals::die(&format!("the SGX driver has failed: {error}"));
    }
}

impl Machine for Host {
    fn accept(&self, range: PageRange) {
        gate::accept(range, &Change::Added);
    }

    fn accept_batch(&self) -> usize {
        ACCEPT_BATCH
    }

    fn accept_copy(&self, page: usize, content: &Page, perms: Perms) {
        gate::accept_copy(page, &content.0, perms);
    }

    fn extend(&self, range: PageRange, perms: Perms) {
        gate::extend(range, perms);
    }

    fn restrict(&self, range: PageRange, perms: Perms) {
        require(self.enclave.restrict(range, perms));
        gate::accept(range, &Change::Restricted(perms));
    }

    fn trim(&self, range: PageRange) {
        require(self.enclave.trim(range));
        gate::accept(range, &Change::Trimmed);
        require(self.enclave.remove(range));
    }

    fn populate(&self, range: PageRange) {
        self.enclave.populate(range);
    }

    fn close(&self, range: PageRange) -> bool {
        self.enclave.close(range).is_ok()
    }

    fn open_within(&self, range: PageRange) -> bool {
        self.enclave.open(range).is_ok()
    }

    fn open_to_end(&self, range: PageRange) {
        require(self.enclave.open(range));
    }

    fn open_for_trim(&self, range: PageRange) {
        require(self.enclave.open_for_trim(range));
    }

    fn ring(&self) -> &Ring {
        &self.ring
    }

    fn wake_worker(&self) {
        self.worker.wake();
    }

    fn drain_ring(&self) {
        _ = self.worker.drain(std::slice::from_ref(&self.ring), |page| {
            self.populate(PageRange::page_of(page));
            Ok::<_, ()>(())
        });
    }

    fn zero(&self, range: PageRange) {
        gate::zero(range);
    }

    fn write(&self, page: usize, content: &Page) {
        gate::copy(sys::address(content), page, PAGE_SIZE);
    }

    fn is_zero(&self, page: usize) -> bool {
        gate::is_zero(page)
    }

    fn record_page(&self) -> Option<RecordPage> {
        let memory = Box::leak(Box::new_uninit());
        self.records.lock().push(sys::address_mut(memory));
        Some(RecordPage {
            memory,
            is_new: false,
        })
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn spinning_helps(&self) -> bool {
        *CPUS > 1
    }

    fn idle_mark(&self) -> Option<u64> {
        Some(self.visits.load(Relaxed)).filter(|visits| visits % VISIT == 0)
    }

    fn schedule(&self, job: Job) {
        if self.doorbell.fetch_or(1 << job as u8, SeqCst) & 1 << job as u8 == 0 {
            self.background.get().inspect(|thread| thread.unpark());
        }
    }
}
