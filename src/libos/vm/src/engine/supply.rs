//! Getting the host to add pages.
//!
//! Everything here only decides when to try EACCEPT. If the worker lies or dies, the leaf's own
//! fault still adds the page.

use crate::sync::acquisitions;
use core::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_abi::policy::AddPages;
use bellows_abi::ring::{Producer, Ticket, Urgency};

use crate::Machine;
use crate::pages::{Chunk, PageSet};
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
    /// When this lane has been served up to this ticket, which is that of the run's end.
    Served(Urgency, Ticket),
}

pub struct Supply {
    machine: &'static dyn Machine,
    method: AddPages,
    lanes: Mutex<Lanes>,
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
        let lanes = Lanes {
            producers: [Producer::new(Urgency::Now), Producer::new(Urgency::Ahead)],
            served: [0; 2],
            progress_at: Duration::ZERO,
            abandoned_at: None,
        };
        Self {
            machine,
            method,
            lanes: Mutex::new(lanes),
        }
    }

    /// The lanes, with the worker's latest report.
    fn lanes(&self) -> MutexGuard<'_, Lanes> {
        let mut lanes = self.lanes.lock();
        let had_work = lanes.backlog() > 0;
        let served = lanes
            .producers
            .each_mut()
            .map(|lane| lane.served(self.machine.ring()));
        if !had_work || served != lanes.served {
            lanes.served = served;
            lanes.progress_at = self.machine.now();
        }
        lanes
    }

    pub fn acquisitions(&self) -> u64 {
        acquisitions(&self.lanes)
    }

    fn is_older(&self, time: Duration, age: Duration) -> bool {
        self.machine.now().abs_diff(time) > age
    }

    /// Wakes the worker, if it sleeps with work to do.
    pub fn kick(&self) {
        if self.lanes().backlog() > 0 && self.machine.ring().take_sleeper() {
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
        if self.method == AddPages::Worker
            && let Some(arrival) = self.ask_worker(run, is_new)
        {
            self.kick();
            return arrival;
        }
        self.machine.populate(run);
        Arrival::Now
    }

    fn ask_worker(&self, run: PageRange, is_new: bool) -> Option<Arrival> {
        let mut lanes = self.lanes();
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
            return Some(Arrival::Served(Urgency::Ahead, ticket));
        }
        let ticket = lanes.producers[Urgency::Now as usize].post(self.machine.ring(), run)?;
        Some(Arrival::Served(Urgency::Now, ticket))
    }

    /// Asks for pages that the background will accept, on the terms of [`Supply::ask_now`]. False
    /// if the ring is full. It never exits: waking the worker is left to the background too.
    pub fn ask_ahead(&self, run: PageRange) -> bool {
        let post =
            || self.lanes().producers[Urgency::Ahead as usize].post(self.machine.ring(), run);
        self.method != AddPages::Worker || post().is_some()
    }

    /// Spins until all but the last `slack` pages of a run have arrived. False if the worker stops.
    pub fn wait(&self, arrival: Arrival, slack: usize) -> bool {
        let Arrival::Served(lane, end) = arrival else {
            return true;
        };
        let (ring, wanted) = (self.machine.ring(), end.saturating_sub(slack as u64));
        let (start, mut looked_at) = (self.machine.now(), self.machine.now());
        // Any number of threads may wait, so they read the host's claim with no lock, and only
        // now and then check that it is making progress.
        while ring.claim(lane) < wanted {
            if self.is_older(looked_at, THREAD_PATIENCE / LOOKS) {
                let mut lanes = self.lanes();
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
            .lanes()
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
        let lanes = self.lanes();
        if self.is_older(lanes.progress_at, BACKGROUND_PATIENCE) {
            self.drain(lanes);
        }
    }

    /// Sees to it that the host will not read `run` again, which after a trim would add pages
    /// that are in no record.
    pub fn retire(&self, run: PageRange) {
        let lanes = self.lanes();
        if lanes.unserved().any(|request| request.overlaps(run)) {
            self.drain(lanes);
        }
    }

    fn drain(&self, mut lanes: MutexGuard<'_, Lanes>) {
        self.machine.drain_ring();
        lanes.producers.iter_mut().for_each(Producer::retire_all);
    }
}
