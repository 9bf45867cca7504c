//! A processor and a host that panic on whatever hardware or the driver would refuse.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::ring::{Consumer, Ring};
use bellows_vm::{Job, Machine, Manager, Page, RecordPage};

/// The pages outside every space at the start.
pub const FIXED_PAGES: usize = 10;
/// What the host leaves in the pages that it adds before start.
const JUNK: u64 = 0xbad_bad_bad;
const WORD: usize = size_of::<u64>();
/// What a look at the clock takes, so that every spin ends.
const TICK: Duration = Duration::from_micros(if cfg!(feature = "shuttle") { 50 } else { 1 });

/// How the host worker behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    /// It adds a page every few microseconds.
    Prompt,
    /// It takes longer over a page than a thread will wait.
    Slow,
    /// It does nothing unless the test drives it, though host calls still work.
    Dead,
    /// It reports pages that it has not added, and host calls add none either.
    Lying,
}

/// How the host closes unmapped memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Closing {
    /// With a protection key, which the background and the worker hold.
    #[default]
    Keyed,
    /// For every thread.
    Unkeyed,
    /// With a key, but it has mappings for only two closed runs.
    Cramped,
}

#[cfg(feature = "shuttle")]
use shuttle::thread_local;

thread_local! {
    /// Whether this thread is running a job.
    pub(crate) static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// An EPC page, with its first word. The manager's tests let that stand for its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Added, and not accepted.
    Pending,
    /// Accepted, with these permissions and this content.
    Accepted(Perms, u64),
}

/// Events, in pages where they apply to pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Added, for any cause.
    pub added: usize,
    /// Added by the worker.
    pub added_by_worker: usize,
    /// Added by the fault of an accept.
    pub added_by_accept: usize,
    /// Accepted.
    pub accepted: usize,
    /// Given more permissions or fewer.
    pub protected: usize,
    /// Removed.
    pub trimmed: usize,
    /// Zeroed.
    pub zeroed: usize,
    /// Found to be all zeros, which takes reading the whole page.
    pub found_zero: usize,
    /// Host calls to add a batch.
    pub populates: usize,
    /// Host calls that closed a range.
    pub closes: usize,
    /// Host calls that opened one.
    pub opens: usize,
    /// Faults of the program.
    pub faults: usize,
    /// Pages taken for records.
    pub records: usize,
}

/// All that changes. It is never locked across a switch of threads.
#[derive(Default)]
pub struct State {
    /// The EPCM.
    pub frames: BTreeMap<usize, Frame>,
    /// The events so far.
    pub counts: Counts,
    /// The virtual time.
    pub clock: Duration,
    /// What [`Machine::idle_mark`] returns.
    pub idle_mark: Option<u64>,
    /// Whether threads only take turns.
    pub has_one_processor: bool,
    /// When each job is next to run.
    pub due: [Option<Duration>; Job::ALL.len()],
    /// Faults that the manager is yet to finish with, each of which may have added a page.
    pub open_faults: usize,
    /// How the host closes pages.
    pub closing: Closing,
    /// The bytes after each page's first word, unless they are zeros.
    tails: BTreeMap<usize, Box<[u8]>>,
    closed: BTreeSet<usize>,
    /// The pages that are open until they are removed.
    opened_for_trim: BTreeSet<usize>,
    consumer: Consumer,
    /// When the worker next looks at the ring; `None` while it sleeps.
    worker_at: Option<Duration>,
}

impl State {
    /// All the EPC in use, in pages.
    pub fn epc(&self) -> usize {
        FIXED_PAGES + self.counts.records + self.frames.len()
    }

    /// Whether the page tables keep a program from the page.
    pub fn is_closed(&self, page: usize) -> bool {
        self.closed.contains(&page) && !self.opened_for_trim.contains(&page)
    }

    /// Lets `act` at the bytes of a page, unless such an access by a program would fault.
    pub fn access_bytes<T>(
        &mut self,
        page: usize,
        needed: Perms,
        act: impl FnOnce(&mut [u8]) -> T,
    ) -> Option<T> {
        let is_open = !self.is_closed(page);
        let Some(Frame::Accepted(perms, word)) = self.frames.get_mut(&page).filter(|_| is_open)
        else {
            return None;
        };
        if !perms.contains(needed) {
            return None;
        }
        let mut content = Page([0; PAGE_SIZE]);
        content.0[..WORD].copy_from_slice(&word.to_le_bytes());
        if let Some(tail) = self.tails.get(&page) {
            content.0[WORD..].copy_from_slice(tail);
        }
        let value = act(&mut content.0);
        *word = word_of(&content);
        self.set_tail(page, &content);
        Some(value)
    }

    fn set_tail(&mut self, page: usize, content: &Page) {
        let tail = &content.0[WORD..];
        if tail == [0; PAGE_SIZE - WORD] {
            self.tails.remove(&page);
        } else {
            self.tails.insert(page, tail.into());
        }
    }

    /// Panics if the page tables keep the calling thread from the page.
    fn check_reach(&self, page: usize) {
        let holds_key = self.closing != Closing::Unkeyed && IS_BACKGROUND.with(Cell::get);
        assert!(holds_key || !self.is_closed(page), "{page:#x} is closed");
    }

    /// Takes on `closed`, unless that is more runs than before and than the host can afford.
    fn afford(&mut self, closed: BTreeSet<usize>) -> bool {
        let runs = |set: &BTreeSet<usize>| {
            let ends = set
                .iter()
                .filter(|&page| !set.contains(&(page + PAGE_SIZE)));
            ends.count()
        };
        let is_afforded =
            self.closing != Closing::Cramped || runs(&closed) <= runs(&self.closed).max(2);
        if is_afforded {
            self.closed = closed;
        }
        is_afforded
    }

    /// The permissions and content of a page, which must be accepted and allow `needed`.
    fn accepted(&mut self, page: usize, needed: Perms) -> (&mut Perms, &mut u64) {
        self.check_reach(page);
        let found = self.frames.get(&page).copied();
        match self.frames.get_mut(&page) {
            Some(Frame::Accepted(perms, word)) if perms.contains(needed) => (perms, word),
            _ => panic!("{page:#x} must be accepted with {needed:?}, but is {found:?}"),
        }
    }
}

/// The machine.
pub struct Fake {
    state: Mutex<State>,
    ring: Ring,
    worker: Worker,
    pub(crate) manager: OnceLock<Manager>,
}

/// Lets another thread run, in the race tests.
pub fn switch() {
    #[cfg(feature = "shuttle")]
    if !std::thread::panicking() {
        shuttle::thread::sleep(Duration::ZERO);
    }
}

fn word_of(page: &Page) -> u64 {
    u64::from_le_bytes(*page.0.first_chunk().unwrap())
}

fn check_perms(perms: Perms) {
    assert!(
        perms.contains(Perms::READ) || !perms.contains(Perms::WRITE),
        "W without R"
    );
}

impl Fake {
    pub(crate) fn new(worker: Worker, preadded: impl Iterator<Item = usize>) -> Self {
        let state = State {
            frames: preadded
                .map(|page| (page, Frame::Accepted(Perms::RW, JUNK)))
                .collect(),
            worker_at: Some(Duration::ZERO),
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            ring: Ring::default(),
            worker,
            manager: OnceLock::new(),
        }
    }

    /// The state, even while a failed test unwinds.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Panics if there is more EPC in use than the manager knows of, or than it may have.
    pub fn check_usage(&self, state: &State) {
        let (epc, usage) = (state.epc(), self.manager.get().unwrap().usage());
        assert!(
            epc <= usage.held + state.open_faults,
            "{epc} pages exist, unknown to {usage:?}"
        );
        assert!(
            usage.limit.is_none_or(|limit| epc <= limit),
            "{epc} pages pass {usage:?}"
        );
    }

    /// What the driver does on any touch. Returns how many pages that added.
    pub fn touch(&self, state: &mut State, page: usize) -> usize {
        if state.frames.contains_key(&page) {
            return 0;
        }
        state.frames.insert(page, Frame::Pending);
        state.counts.added += 1;
        self.check_usage(state);
        1
    }

    /// Has the worker serve one page. False if there was none.
    pub fn serve(&self, state: &mut State) -> bool {
        let mut next = None;
        state
            .consumer
            .serve_page(&self.ring, |page| next = Some(page));
        let is_reached =
            |&page: &usize| state.closing != Closing::Unkeyed || !state.is_closed(page);
        if let Some(page) = next
            .filter(|_| self.worker != Worker::Lying)
            .filter(is_reached)
        {
            state.counts.added_by_worker += self.touch(state, page);
        }
        next.is_some()
    }

    /// Lets time pass, in which the worker works.
    pub fn pass(&self, time: Duration) -> Duration {
        let mut state = self.state();
        state.clock += time;
        let pace = match self.worker {
            _ if std::thread::panicking() => return state.clock,
            Worker::Dead => return state.clock,
            Worker::Prompt | Worker::Lying => Duration::from_micros(3),
            Worker::Slow => Duration::from_micros(700),
        };
        while let Some(at) = state.worker_at.filter(|&at| at <= state.clock) {
            state.worker_at = self.serve(&mut state).then_some(at + pace);
            if state.worker_at.is_none() {
                self.ring.announce_sleep();
            }
        }
        state.clock
    }

    fn each_page(&self, range: PageRange, mut act: impl FnMut(&mut State, usize)) {
        assert!(!range.is_empty(), "the driver refuses an empty range");
        for page in range.pages() {
            switch();
            act(&mut self.state(), page);
        }
        switch();
    }

    fn accept_as(&self, range: PageRange, perms: Perms, content: &Page) {
        self.each_page(range, |state, page| {
            state.check_reach(page);
            state.counts.added_by_accept += self.touch(state, page);
            state.counts.accepted += 1;
            state.set_tail(page, content);
            let old = state
                .frames
                .insert(page, Frame::Accepted(perms, word_of(content)));
            assert_eq!(old, Some(Frame::Pending), "{page:#x} is accepted twice");
        });
    }
}

impl Machine for Fake {
    fn accept(&self, range: PageRange) {
        self.accept_as(range, Perms::RW, &Page([0; PAGE_SIZE]));
    }

    fn accept_copy(&self, page: usize, content: &Page, perms: Perms) {
        check_perms(perms);
        self.accept_as(PageRange::page_of(page), perms, content);
    }

    fn extend(&self, range: PageRange, perms: Perms) {
        self.each_page(range, |state, page| {
            state.counts.protected += 1;
            let (held, _) = state.accepted(page, Perms::empty());
            *held |= perms;
            check_perms(*held);
        });
    }

    fn restrict(&self, range: PageRange, perms: Perms) {
        check_perms(perms);
        self.each_page(range, |state, page| {
            state.counts.protected += 1;
            *state.accepted(page, perms).0 = perms;
        });
    }

    fn trim(&self, range: PageRange) {
        self.each_page(range, |state, page| {
            state.opened_for_trim.insert(page);
            *state.accepted(page, Perms::empty()).0 = Perms::empty()
        });
        self.each_page(range, |state, page| {
            let old = state.frames.remove(&page);
            assert!(
                matches!(old, Some(Frame::Accepted(perms, _)) if perms.is_empty()),
                "{page:#x} changed during its trim"
            );
            state.opened_for_trim.remove(&page);
            state.counts.trimmed += 1;
        });
    }

    fn populate(&self, range: PageRange) {
        self.state().counts.populates += 1;
        if self.worker != Worker::Lying {
            self.each_page(range, |state, page| _ = self.touch(state, page));
        }
    }

    fn close(&self, range: PageRange) -> bool {
        switch();
        let mut state = self.state();
        state.counts.closes += 1;
        let mut closed = state.closed.clone();
        closed.extend(range.pages());
        let is_closed = state.afford(closed);
        drop(state);
        switch();
        is_closed
    }

    fn open_within(&self, range: PageRange) -> bool {
        switch();
        let mut state = self.state();
        state.counts.opens += 1;
        let mut closed = state.closed.clone();
        closed.retain(|&page| !range.contains(page));
        state.afford(closed)
    }

    fn open_to_end(&self, range: PageRange) {
        assert!(self.open_within(range), "{range:?} cuts a closed run");
    }

    fn open_for_trim(&self, range: PageRange) {
        self.each_page(range, |state, page| _ = state.opened_for_trim.insert(page));
    }

    fn background_reaches_closed(&self) -> bool {
        self.state().closing != Closing::Unkeyed
    }

    fn ring(&self) -> &Ring {
        &self.ring
    }

    fn wake_worker(&self) {
        let state = &mut *self.state();
        state.worker_at.get_or_insert(state.clock);
    }

    fn drain_ring(&self) {
        switch();
        while self.serve(&mut self.state()) {}
    }

    fn zero(&self, range: PageRange) {
        self.each_page(range, |state, page| {
            state.counts.zeroed += 1;
            *state.accepted(page, Perms::WRITE).1 = 0;
            state.tails.remove(&page);
        });
    }

    fn write(&self, page: usize, content: &Page) {
        switch();
        let state = &mut *self.state();
        *state.accepted(page, Perms::WRITE).1 = word_of(content);
        state.set_tail(page, content);
    }

    fn is_zero(&self, page: usize) -> bool {
        let is_zero = {
            let state = &mut *self.state();
            *state.accepted(page, Perms::READ).1 == 0 && !state.tails.contains_key(&page)
        };
        self.state().counts.found_zero += usize::from(is_zero);
        switch();
        is_zero
    }

    fn record_page(&self) -> Option<RecordPage> {
        self.state().counts.records += 1;
        Some(RecordPage {
            memory: Box::leak(Box::new(MaybeUninit::uninit())),
            is_new: true,
        })
    }

    fn now(&self) -> Duration {
        self.pass(TICK)
    }

    fn spinning_helps(&self) -> bool {
        !self.state().has_one_processor
    }

    fn idle_mark(&self) -> Option<u64> {
        self.state().idle_mark
    }

    fn schedule(&self, job: Job) {
        self.state().due[job as usize].get_or_insert(Duration::ZERO);
    }
}
