//! An enclave in miniature: the manager, its two spaces, a program and an executor.

use std::time::Duration;

use bellows_abi::layout::Area;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Tuning;
use bellows_vm::{Error, Job, Kind, Manager, Next, Owner, Page, Placement, Request, Source, Space};

use crate::machine::{Counts, FIXED_PAGES, Fake, Frame, IS_BACKGROUND, Worker, switch};

/// Where the program's space starts: just short of a new chunk and a new gigabyte.
pub const PROGRAM_START: usize = (1 << 30) - 300 * PAGE_SIZE;
/// The floor of the program's space.
pub const FLOOR: usize = PROGRAM_START + 64 * PAGE_SIZE;
/// The system's space, which crosses a chunk boundary.
pub const SYSTEM_SPAN: PageRange = pages((64 << 30) - 200 * PAGE_SIZE, 700);
/// The pages below `commit_limit` that a program cannot have.
pub const RESERVE_PAGES: usize = 128;

/// `count` pages from `start` on.
pub const fn pages(start: usize, count: usize) -> PageRange {
    PageRange::sized(start, count * PAGE_SIZE)
}

/// A request for `count` pages of ordinary memory.
pub fn plain(count: usize, placement: Placement) -> Request {
    Request {
        len: count * PAGE_SIZE,
        placement,
        perms: Perms::RW,
        kind: Kind::Dense,
    }
}

/// A source in which every page differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File {
    /// What sets it apart from other files.
    pub id: u64,
    /// The pages that have content.
    pub range: PageRange,
    /// The pages on which a read fails.
    pub broken: PageRange,
}

impl File {
    /// The content of `page`.
    pub fn word(&self, page: usize) -> Result<u64, Error> {
        let is_readable = self.range.contains(page) && !self.broken.contains(page);
        is_readable
            .then_some(self.id << 40 | page as u64)
            .ok_or(Error::Unreadable)
    }
}

impl Source for File {
    fn range(&self) -> PageRange {
        self.range
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        let range = pages(address, into.len());
        assert!(self.range.covers(range), "a read passes the source's end");
        switch();
        range.pages().zip(into).all(|(page, bytes)| {
            let word = self.word(page);
            word.map(|word| bytes.0[..8].copy_from_slice(&word.to_le_bytes()))
                .is_ok()
        })
    }
}

/// What a program does to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store of this word.
    Write(u64),
    /// An instruction fetch.
    Execute,
}

impl Access {
    /// The permission that it takes.
    pub fn needs(self) -> Perms {
        match self {
            Self::Read => Perms::READ,
            Self::Write(_) => Perms::WRITE,
            Self::Execute => Perms::EXEC,
        }
    }
}

/// The enclave.
pub struct Rig {
    /// The machine.
    pub fake: &'static Fake,
    /// The manager.
    pub manager: &'static Manager,
    /// Programs' space.
    pub program: Space,
    /// The LibOS's space.
    pub system: Space,
}

impl Rig {
    /// An enclave whose program has `span` pages of addresses, the first `preadded` of them added.
    pub fn new(tuning: Tuning, worker: Worker, span: usize, preadded: usize) -> Self {
        let program = Area {
            span: pages(PROGRAM_START, span),
            added: pages(PROGRAM_START, preadded),
        };
        let system = Area {
            span: SYSTEM_SPAN,
            added: SYSTEM_SPAN.first_pages(preadded.min(16)),
        };
        let added = program.added.pages().chain(system.added.pages());
        let fake: &Fake = Box::leak(Box::new(Fake::new(worker, added)));
        let manager = fake
            .manager
            .get_or_init(|| Manager::new(fake, tuning, FIXED_PAGES));
        Self {
            fake,
            manager,
            system: Space::new(manager, system, SYSTEM_SPAN, Owner::System).unwrap(),
            program: Space::new(
                manager,
                program,
                PageRange::new(FLOOR, program.span.end()),
                Owner::Program,
            )
            .unwrap(),
        }
    }

    /// The space in which `address` lies.
    pub fn space(&self, address: usize) -> &Space {
        if address >= SYSTEM_SPAN.start() {
            &self.system
        } else {
            &self.program
        }
    }

    /// The events so far.
    pub fn counts(&self) -> Counts {
        self.fake.state().counts
    }

    /// The pages of the two spaces that are in the EPC.
    pub fn resident(&self) -> usize {
        self.fake.state().frames.len()
    }

    /// Reserves `count` pages of ordinary memory for the program.
    pub fn map(&self, count: usize) -> PageRange {
        self.program
            .reserve(plain(count, Placement::Anywhere), None)
            .unwrap()
    }

    /// Makes an access as the processor does, and returns the word that the page then holds.
    pub fn access(
        &self,
        page: usize,
        access: Access,
        source: Option<&dyn Source>,
    ) -> Result<u64, Error> {
        // Only another thread can undo what a fault has done.
        let attempts = if cfg!(feature = "shuttle") { 20 } else { 2 };
        for _ in 0..attempts {
            switch();
            let mut state = self.fake.state();
            let is_closed = state.is_closed(page);
            if let Some(Frame::Accepted(perms, word)) = state.frames.get_mut(&page)
                && !is_closed
                && perms.contains(access.needs())
            {
                if let Access::Write(new) = access {
                    *word = new;
                }
                return Ok(*word);
            }
            state.counts.faults += 1;
            state.open_faults += 1;
            if !is_closed {
                self.fake.touch(&mut state, page);
            }
            drop(state);
            let result = self.space(page).fault(page + 24, access.needs(), source);
            self.fake.state().open_faults -= 1;
            result?;
        }
        panic!("{access:?} of {page:#x} faults for ever");
    }

    /// Reads anonymous memory.
    pub fn read(&self, page: usize) -> Result<u64, Error> {
        self.access(page, Access::Read, None)
    }

    /// Writes each page's address into it.
    pub fn stamp(&self, pages: impl IntoIterator<Item = usize>) {
        for page in pages {
            self.access(page, Access::Write(page as u64), None).unwrap();
        }
    }

    /// Panics unless each page holds what [`Rig::stamp`] wrote.
    pub fn check_stamps(&self, pages: impl IntoIterator<Item = usize>) {
        for page in pages {
            assert_eq!(self.read(page), Ok(page as u64), "a write is lost");
        }
    }

    /// Panics unless each page reads as zero.
    pub fn check_zeros(&self, range: PageRange) {
        for page in range.pages() {
            assert_eq!(self.read(page), Ok(0), "{page:#x} is not fresh");
        }
    }

    /// Does a step of a job, as the background thread.
    pub fn step(&self, job: Job) -> Next {
        IS_BACKGROUND.with(|it| it.set(true));
        let next = self.manager.step(job);
        IS_BACKGROUND.with(|it| it.set(false));
        next
    }

    /// Gives a step to each job that is due, so that one the manager forgets to schedule never runs.
    pub fn step_due_jobs(&self) {
        for job in Job::ALL {
            let now = self.fake.pass(Duration::from_micros(1));
            if self.fake.state().due[job as usize]
                .take_if(|at| *at <= now)
                .is_some()
            {
                let delay = match self.step(job) {
                    Next::Again => Duration::ZERO,
                    Next::After(delay) => delay,
                    Next::Idle => continue,
                };
                let state = &mut *self.fake.state();
                state.due[job as usize] = Some(state.clock + delay);
            }
        }
    }

    /// Runs the background for `time`.
    pub fn run_for(&self, time: Duration) {
        let end = self.fake.state().clock + time;
        while self.fake.state().clock < end {
            self.step_due_jobs();
            let state = self.fake.state();
            let next = state.due.into_iter().flatten().fold(end, Duration::min);
            let rest = next.saturating_sub(state.clock);
            drop(state);
            self.fake.pass(rest);
        }
    }

    /// Has the program stay out until the background has nothing more to do.
    pub fn idle(&self) {
        self.fake.state().idle_mark = Some(1);
        self.run_for(Duration::from_secs(20));
        let mut state = self.fake.state();
        assert_eq!(state.due, [None; _], "the background never rests");
        state.idle_mark = None;
        while self.fake.serve(&mut state) {}
        self.fake.check_usage(&state);
    }
}
