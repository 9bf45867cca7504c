//! Getting the host to add pages.
//!
//! Everything here only decides when to try EACCEPT. If the worker lies or dies, the leaf's own
//! fault still adds the page.
//!
//! With several rings, each chunk keeps to one. No thread holds the locks of two.

use crate::sync::acquisitions;
use core::ops::Range;
use core::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_abi::policy::AddPages;
use bellows_abi::ring::{Producer, Ring, Ticket, Urgency};

use crate::Machine;
use crate::pages::{CHUNK_SIZE, Chunk, PageSet};
use crate::sync::{Mutex, MutexGuard};

/// How long a thread spins for a worker that makes no progress: a few times its wake-up latency.
const THREAD_PATIENCE: Duration = Duration::from_micros(400);
/// How often it looks for progress in that time.
const LOOKS: u32 = 4;
/// How long threads then do without it.
const WORKER_TIMEOUT: Duration = Duration::from_millis(5);
/// How long the background waits for such a worker: longer than a busy host keeps one off its core.
const BACKGROUND_PATIENCE: Duration = Duration::from_millis(25);
/// A thread waits behind at most this many pages of the slow lane before it jumps the queue.
const MAX_PAGES_BEFORE: usize = 32;

/// When a run of pages will have been added.
#[derive(Clone, Copy)]
pub enum Arrival {
    /// As far as it ever will be.
    Now,
    /// When this lane of this ring has been served up to this ticket, which is that of the run's end.
    Served(usize, Urgency, Ticket),
}

pub struct Supply {
    machine: &'static dyn Machine,
    method: AddPages,
    first: RingState,
}

/// The enclave's end of one ring.
pub struct RingState(Mutex<Lanes>);

impl RingState {
    /// That of an unused ring.
    #[must_use]
    pub const fn new() -> Self {
        Self(Mutex::new(Lanes {
            producers: [Producer::new(Urgency::Now), Producer::new(Urgency::Ahead)],
            served: [0; 2],
            progress_at: Duration::ZERO,
            abandoned_at: None,
        }))
    }
}

impl Default for RingState {
    fn default() -> Self {
        Self::new()
    }
}

struct Lanes {
    producers: [Producer; 2],
    served: [Ticket; 2],
    /// When the worker last made progress or was given work after having none.
    progress_at: Duration,
    /// When a thread last gave up on the worker.
    abandoned_at: Option<Duration>,
}

impl Lanes {
    fn backlog(&self) -> u64 {
        self.producers.iter().map(Producer::backlog).sum()
    }

    fn unserved(&self) -> impl Iterator<Item = PageRange> {
        self.producers
            .iter()
            .flat_map(Producer::unserved)
            .map(|(range, _)| range)
    }

    /// The ticket of `run`'s end in the slow lane, if the worker is about to reach it.
    fn imminent(&self, run: PageRange) -> Option<Ticket> {
        let mut requests = self.producers[Urgency::Ahead as usize].unserved();
        let (request, before) =
            requests.find(|(request, _)| request.contains(run.end() - PAGE_SIZE))?;
        let distance = before + PageRange::new(request.start(), run.end()).page_count();
        (distance <= run.page_count() + MAX_PAGES_BEFORE)
            .then(|| self.served[Urgency::Ahead as usize] + distance as u64)
    }
}

impl Supply {
    pub const fn new(machine: &'static dyn Machine, method: AddPages) -> Self {
        Self {
            machine,
            method,
            first: RingState::new(),
        }
    }

    fn ring_count(&self) -> usize {
        1 + self.machine.more_rings().0.len()
    }

    /// The index of the ring for the chunk that holds `address`.
    fn index_for(&self, address: usize) -> usize {
        address / CHUNK_SIZE % self.ring_count()
    }

    fn ring(&self, index: usize) -> (&Ring, &Mutex<Lanes>) {
        let (rings, states) = self.machine.more_rings();
        match index.checked_sub(1) {
            None => (self.machine.ring(), &self.first.0),
            Some(index) => (&rings[index], &states[index].0),
        }
    }

    /// A ring's lanes, with the worker's latest report.
    fn lanes(&self, index: usize) -> MutexGuard<'_, Lanes> {
        let (ring, lanes) = self.ring(index);
        let mut lanes = lanes.lock();
        let had_work = lanes.backlog() > 0;
        let served = lanes.producers.each_mut().map(|lane| lane.served(ring));
        if !had_work || served != lanes.served {
            lanes.served = served;
            lanes.progress_at = self.machine.now();
        }
        lanes
    }

    pub fn acquisitions(&self) -> u64 {
        (0..self.ring_count())
            .map(|index| acquisitions(self.ring(index).1))
            .sum()
    }

    fn is_older(&self, time: Duration, age: Duration) -> bool {
        self.machine.now().abs_diff(time) > age
    }

    /// Wakes the worker, if it sleeps with work to do.
    pub fn kick(&self) {
        self.kick_for(0..self.ring_count());
    }

    fn kick_for(&self, mut rings: Range<usize>) {
        if rings.any(|index| self.lanes(index).backlog() > 0) && self.machine.ring().take_sleeper()
        {
            self.machine.wake_worker();
        }
    }

    /// Asks for pages that this thread will accept at once. `is_new` says that some have not been
    /// asked for before. Their chunk must be locked, so that no trim can come between.
    pub fn ask_now(&self, run: PageRange, is_new: bool) -> Arrival {
        // One page costs no less by any other way than by EACCEPT's fault.
        if self.method == AddPages::Fault || run.page_count() == 1 {
            return Arrival::Now;
        }
        let index = self.index_for(run.start());
        if self.method == AddPages::Worker
            && let Some(arrival) = self.ask_worker(index, run, is_new)
        {
            self.kick_for(index..index + 1);
            return arrival;
        }
        self.machine.populate(run);
        Arrival::Now
    }

    fn ask_worker(&self, index: usize, run: PageRange, is_new: bool) -> Option<Arrival> {
        let mut lanes = self.lanes(index);
        if !is_new && !lanes.unserved().any(|request| request.overlaps(run)) {
            return Some(Arrival::Now);
        }
        let is_trusted = lanes
            .abandoned_at
            .is_none_or(|at| self.is_older(at, WORKER_TIMEOUT));
        if !is_trusted || !self.machine.spinning_helps() {
            return None;
        }
        if let Some(ticket) = lanes.imminent(run).filter(|_| !is_new) {
            return Some(Arrival::Served(index, Urgency::Ahead, ticket));
        }
        let ticket = lanes.producers[Urgency::Now as usize].post(self.ring(index).0, run)?;
        Some(Arrival::Served(index, Urgency::Now, ticket))
    }

    /// Asks for pages that the background will accept, on the terms of [`Supply::ask_now`]. False
    /// if the ring is full. It never exits: waking the worker is left to the background too.
    pub fn ask_ahead(&self, run: PageRange) -> bool {
        let index = self.index_for(run.start());
        let post =
            || self.lanes(index).producers[Urgency::Ahead as usize].post(self.ring(index).0, run);
        self.method != AddPages::Worker || post().is_some()
    }

    /// Spins until all but the last `slack` pages of a run have arrived. False if the worker stops.
    pub fn wait(&self, arrival: Arrival, slack: usize) -> bool {
        let Arrival::Served(index, lane, end) = arrival else {
            return true;
        };
        let (ring, wanted) = (self.ring(index).0, end.saturating_sub(slack as u64));
        let (start, mut looked_at) = (self.machine.now(), self.machine.now());
        // Any number of threads may wait, so they read the host's claim with no lock, and only
        // now and then check that it is making progress.
        while ring.claim(lane) < wanted {
            if self.is_older(looked_at, THREAD_PATIENCE / LOOKS) {
                let mut lanes = self.lanes(index);
                looked_at = self.machine.now();
                if lanes.served[lane as usize] >= wanted {
                    break;
                }
                if self.is_older(lanes.progress_at.max(start), THREAD_PATIENCE) {
                    lanes.abandoned_at = Some(looked_at);
                    return false;
                }
            }
            (0..16).for_each(|_| core::hint::spin_loop());
        }
        true
    }

    /// Those of `pages` that the background can accept without a fault, as far as it can know.
    /// Their chunk must be locked.
    pub fn arrived(&self, chunk: &Chunk, pages: PageSet, at_most: usize) -> PageSet {
        let outstanding = |set, request| set - chunk.part_of(request);
        let arrived = self
            .lanes(self.index_for(chunk.base))
            .unserved()
            .fold(pages, outstanding)
            .lowest(at_most);
        if self.method == AddPages::Batch {
            arrived
                .runs(chunk.base)
                .for_each(|run| self.machine.populate(run));
        }
        arrived
    }

    /// Has the host serve the ring without the worker, if that has stopped.
    pub fn rescue(&self) {
        for lanes in (0..self.ring_count()).map(|index| self.lanes(index)) {
            if self.is_older(lanes.progress_at, BACKGROUND_PATIENCE) {
                self.drain(lanes);
            }
        }
    }

    /// Sees to it that the host will not read `run` again, which after a trim would add pages
    /// that are in no record.
    pub fn retire(&self, run: PageRange) {
        let lanes = self.lanes(self.index_for(run.start()));
        if lanes.unserved().any(|request| request.overlaps(run)) {
            self.drain(lanes);
        }
    }

    fn drain(&self, mut lanes: MutexGuard<'_, Lanes>) {
        self.machine.drain_ring();
        lanes.producers.iter_mut().for_each(Producer::retire_all);
    }
}
