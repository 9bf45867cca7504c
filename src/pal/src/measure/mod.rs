//! Measures what SGX events cost on this machine, with a tiny enclave of its own.
//!
//! User space sees only sums of events, such as an EENTER with its EEXIT. This file times those
//! [`Sums`], and `report` turns them into a cost table.

mod program;
mod report;
mod stopwatch;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use bellows_abi::config::Config;
use bellows_abi::image::ImageRoot;
use bellows_abi::layout::InitialThread;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_worker::Probe;
use sgx_isa::Enclu;
use zerocopy::{FromZeros, IntoBytes};

pub use self::report::CostReport;
use self::stopwatch::{Lap, Stopwatch};
use crate::blueprint::{Blueprint, lay_out};
use crate::clock::Clock;
use crate::doctor::library_is_loaded;
use crate::driver::{BuildStep, Machine};
use crate::enclave::Enclave;
use crate::error::Error;
use crate::host_memory::empty_shared;
use crate::key::SigningKey;
use crate::signed::SignedEnclave;
use crate::sigstruct::Identity;
use crate::tcs_threads::TcsThreads;
use crate::thread::Thread;

/// The pages in one timing, over which the cost of the call around them is spread.
const PAGES: usize = 256;
/// Timings of each sum, of which the median counts.
const ROUNDS: usize = 15;

/// SECINFO flags for a new page, a read-only one, a writable one, and each change to be accepted.
const ADDED: usize = 0x20b;
const READABLE: usize = 0x201;
const WRITABLE: usize = 0x203;
const RESTRICTED: usize = 0x221;
const TRIMMED: usize = 0x410;

/// Timings of one thing, in microseconds.
#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn add(&mut self, time: Duration, events: usize) {
        self.0.push(time.as_secs_f64() * 1e6 / events as f64);
    }

    fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(start.elapsed(), PAGES);
        result
    }

    fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
    }
}

/// What can be timed, for one page or one event.
#[derive(Default)]
struct Sums {
    create: Samples,
    add: Samples,
    add_measured: Samples,
    init: Samples,
    round_trip: Samples,
    read_hole: Samples,
    read_pending: Samples,
    reads_fault: bool,
    accept: Samples,
    accept_hole: Samples,
    accept_copy: Samples,
    extend: Samples,
    restrict: Samples,
    trim: Samples,
    remove: Samples,
}

/// Loads an enclave in hardware mode, laid out by a `config` that has EDMM, and times it. A
/// process calls this once.
pub fn measure_costs(config: Config, identity: Identity) -> Result<CostReport, Error> {
    let clock = Clock::start();
    let libos = program::image(4 * PAGES);
    let manifest = lay_out(config, ImageRoot::default(), libos.pages.as_bytes().len())?;
    let driver = Machine::Hardware.open(manifest.layout.size)?;
    let blueprint = Blueprint { manifest, libos };
    let signed = SignedEnclave::of(blueprint, identity, &SigningKey::generate())?;

    let (laps, timed_laps) = mpsc::channel();
    let enclave = Enclave::load(Box::new(Stopwatch { driver, laps }), &signed)?;
    let mut sums = Sums::default();
    for Lap { step, time, pages } in timed_laps.try_iter() {
        match step {
            BuildStep::Create => sums.create.add(time, 1),
            BuildStep::Init => sums.init.add(time, 1),
            _ if pages < PAGES / 4 => {}
            BuildStep::Add => sums.add.add(time, pages),
            BuildStep::AddMeasured => sums.add_measured.add(time, pages),
        }
    }

    let shared = empty_shared();
    let tcs_thread =
        TcsThreads::default().add(enclave.layout.threads[InitialThread::Main as usize].tcs);
    let mut bench = Bench {
        thread: Thread::new(&enclave, &shared, &tcs_thread)?,
        enclave: &enclave,
        pages: PageRange::sized(enclave.layout.user.added.end(), PAGES * PAGE_SIZE),
    };
    for _ in 0..ROUNDS {
        bench.round(&mut sums)?;
    }
    let ghz = clock.sample().ticks_per_second as f64 / 1e9;
    Ok(CostReport::new(&sums, ghz, library_is_loaded()))
}

struct Bench<'a> {
    enclave: &'a Enclave,
    thread: Thread<'a>,
    /// Absent between rounds.
    pages: PageRange,
}

impl Bench<'_> {
    fn round(&mut self, sums: &mut Sums) -> Result<(), Error> {
        sums.round_trip
            .time(|| (0..PAGES).try_for_each(|_| self.thread.next_call().map(drop)))?;

        self.read_pages(sums);
        self.leaf(Enclu::EAccept, ADDED, &mut sums.accept)?;
        let pages = self.enclave.dynamic(self.pages)?;
        sums.restrict
            .time(|| self.enclave.restrict(pages, Perms::READ))
            .map_err(Error::during("restrict pages"))?;
        self.leaf(Enclu::EAccept, RESTRICTED, &mut Samples::default())?;
        self.leaf(Enclu::EModpe, WRITABLE, &mut sums.extend)?;
        self.free(sums)?;

        self.read_pages(sums);
        self.leaf(Enclu::EAcceptcopy, READABLE, &mut sums.accept_copy)?;
        self.free(sums)?;

        self.leaf(Enclu::EAccept, ADDED, &mut sums.accept_hole)?;
        self.free(sums)
    }

    /// Has the pages added, as the worker does, and then reads them again.
    fn read_pages(&self, sums: &mut Sums) {
        let probe = Probe::install();
        let count_faults = || self.pages.pages().filter(|&page| !probe.read(page)).count();
        sums.read_hole.time(count_faults);
        sums.reads_fault = sums.read_pending.time(count_faults) > 0;
    }

    fn free(&mut self, sums: &mut Sums) -> Result<(), Error> {
        let pages = self.enclave.dynamic(self.pages)?;
        let trimmed = sums.trim.time(|| self.enclave.trim(pages));
        trimmed.map_err(Error::during("trim pages"))?;
        self.leaf(Enclu::EAccept, TRIMMED, &mut Samples::default())?;
        let removed = sums.remove.time(|| self.enclave.remove(pages));
        removed.map_err(Error::during("remove pages"))
    }

    /// Runs a leaf on every page, in one entry.
    fn leaf(&mut self, leaf: Enclu, flags: usize, samples: &mut Samples) -> Result<(), Error> {
        let order = [leaf as usize, flags, self.pages.start(), PAGES];
        let request = &mut self.thread.next_call()?.request;
        request[..size_of_val(&order)].copy_from_slice(order.as_bytes());
        let block = samples.time(|| self.thread.next_call())?;
        block.request.zero();
        // EMODPE has no code, and leaves RAX alone.
        if block.result == 0 || leaf == Enclu::EModpe {
            return Ok(());
        }
        Err(Error::Leaf {
            leaf: leaf as u32,
            flags,
            code: block.result,
        })
    }
}
