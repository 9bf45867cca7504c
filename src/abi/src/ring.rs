//! The ring on which the enclave asks the host worker for pages.
//!
//! There are two lanes, so that a waiting thread never queues behind speculation. Each has one
//! producer and one consumer at a time. Progress is counted in pages and is only a hint: the
//! producer keeps its own copy of every request and clamps whatever the host reports.

use core::sync::atomic::Ordering;

use crate::page::{PAGE_SIZE, PageRange};
use crate::untrusted::AtomicU64;

/// The most rings that an enclave uses. Each has a lock of its own there.
pub const MAX_RINGS: usize = 4;

/// Requests that a lane holds.
pub const LANE_SLOTS: usize = 64;
/// The most pages in one request. The count shares a word with the page-aligned address.
pub const MAX_REQUEST_PAGES: usize = PAGE_SIZE - 1;

/// An atomic word, abstracted so that a model checker can supply its own.
pub trait Word: Default {
    /// An atomic load.
    fn load(&self, order: Ordering) -> u64;
    /// An atomic store.
    fn store(&self, value: u64, order: Ordering);
    /// An atomic exchange.
    fn swap(&self, value: u64, order: Ordering) -> u64;
}

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }
}

/// Which lane a request takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// A thread is waiting for the pages.
    Now = 0,
    /// The pages are speculative.
    Ahead = 1,
}

impl Urgency {
    /// Both lanes, in the order that they are served.
    pub const ALL: [Self; 2] = [Self::Now, Self::Ahead];
}

/// A word on a cache line of its own.
#[derive(Default)]
#[repr(C, align(64))]
struct Line<W>(W);

#[repr(C)]
struct Lane<W> {
    /// Requests ever posted; written by the enclave.
    posted: Line<W>,
    /// Pages ever served; written by the host.
    served: Line<W>,
    slots: [W; LANE_SLOTS],
}

/// The ring itself, in host memory. All zeros is its initial state.
#[repr(C)]
pub struct Ring<W = AtomicU64> {
    lanes: [Lane<W>; 2],
    /// 1 while the worker sleeps or is about to. Both sides only ever swap it, which orders a
    /// post against the worker's last look.
    asleep: Line<W>,
}

impl<W: Word> Default for Ring<W> {
    fn default() -> Self {
        Self {
            lanes: core::array::from_fn(|_| Lane {
                posted: Line::default(),
                served: Line::default(),
                slots: core::array::from_fn(|_| W::default()),
            }),
            asleep: Line::default(),
        }
    }
}

impl Ring {
    /// The initial state, for a `static`.
    #[must_use]
    pub const fn new() -> Self {
        const fn lane() -> Lane<AtomicU64> {
            Lane {
                posted: Line(AtomicU64::new(0)),
                served: Line(AtomicU64::new(0)),
                slots: [const { AtomicU64::new(0) }; LANE_SLOTS],
            }
        }
        Self {
            lanes: [lane(), lane()],
            asleep: Line(AtomicU64::new(0)),
        }
    }
}

impl<W: Word> Ring<W> {
    /// Called by the enclave after posting: whether it must wake the worker.
    pub fn take_sleeper(&self) -> bool {
        self.asleep.0.swap(0, Ordering::AcqRel) != 0
    }

    /// How far the host says it has come in a lane, unchecked.
    pub fn claim(&self, urgency: Urgency) -> Ticket {
        self.lanes[urgency as usize]
            .served
            .0
            .load(Ordering::Acquire)
    }

    /// Called by the worker, which must then look for work once more before it sleeps.
    pub fn announce_sleep(&self) {
        self.asleep.0.swap(1, Ordering::AcqRel);
    }
}

/// A place in a lane: the number of pages posted up to there.
pub type Ticket = u64;

/// The enclave's end of one lane.
pub struct Producer {
    urgency: Urgency,
    /// Each unretired request with the ticket of its end, at its number modulo the length.
    requests: [(PageRange, Ticket); LANE_SLOTS],
    posted: usize,
    retired: usize,
    pages_posted: Ticket,
    pages_served: Ticket,
}

impl Producer {
    /// The end of an unused lane.
    #[must_use]
    pub const fn new(urgency: Urgency) -> Self {
        Self {
            urgency,
            requests: [(PageRange::new(0, 0), 0); LANE_SLOTS],
            posted: 0,
            retired: 0,
            pages_posted: 0,
            pages_served: 0,
        }
    }

    /// Posts 1 to [`MAX_REQUEST_PAGES`] pages, unless the lane is full. Returns their end's ticket.
    pub fn post<W: Word>(&mut self, ring: &Ring<W>, range: PageRange) -> Option<Ticket> {
        assert!((1..=MAX_REQUEST_PAGES).contains(&range.page_count()));
        self.served(ring);
        if self.posted - self.retired == LANE_SLOTS {
            return None;
        }
        let lane = &ring.lanes[self.urgency as usize];
        let slot = self.posted % LANE_SLOTS;
        self.pages_posted += range.page_count() as u64;
        self.requests[slot] = (range, self.pages_posted);
        self.posted += 1;
        lane.slots[slot].store(
            (range.start() | range.page_count()) as u64,
            Ordering::Relaxed,
        );
        lane.posted.0.store(self.posted as u64, Ordering::Release);
        Some(self.pages_posted)
    }

    /// How far the host says it has come. It never moves back, nor past what was posted.
    pub fn served<W: Word>(&mut self, ring: &Ring<W>) -> Ticket {
        self.retire_to(ring.claim(self.urgency));
        self.pages_served
    }

    /// Takes every request as served, after a host call that was to see to it.
    pub fn retire_all(&mut self) {
        self.retire_to(self.pages_posted);
    }

    fn retire_to(&mut self, ticket: Ticket) {
        self.pages_served = ticket.clamp(self.pages_served, self.pages_posted);
        while self.retired < self.posted
            && self.requests[self.retired % LANE_SLOTS].1 <= self.pages_served
        {
            self.retired += 1;
        }
    }

    /// The pages posted and, at the last look, not served.
    #[must_use]
    pub fn backlog(&self) -> u64 {
        self.pages_posted - self.pages_served
    }

    /// The unserved part of each request at the last look, oldest first, with the number of
    /// pages to be served before it.
    pub fn unserved(&self) -> impl Iterator<Item = (PageRange, usize)> {
        let mut before = 0;
        (self.retired..self.posted).map(move |number| {
            let (range, ticket) = self.requests[number % LANE_SLOTS];
            let left = usize::try_from(ticket - self.pages_served).unwrap_or(usize::MAX);
            let left = left.min(range.page_count());
            before += left;
            (
                PageRange::new(range.end() - left * PAGE_SIZE, range.end()),
                before - left,
            )
        })
    }
}

/// The host's end of both lanes.
#[derive(Default)]
pub struct Consumer {
    lanes: [Position; 2],
}

#[derive(Default)]
struct Position {
    taken: usize,
    next_page: usize,
    pages_left: usize,
    pages_served: Ticket,
}

impl Consumer {
    /// Calls `touch` on the most urgent page, then reports it served. False if there was none.
    pub fn serve_page<W: Word>(&mut self, ring: &Ring<W>, mut touch: impl FnMut(usize)) -> bool {
        Urgency::ALL
            .into_iter()
            .any(|urgency| self.serve_lane(ring, urgency, &mut touch))
    }

    /// The same for one lane.
    pub fn serve_lane<W: Word>(
        &mut self,
        ring: &Ring<W>,
        urgency: Urgency,
        touch: impl FnOnce(usize),
    ) -> bool {
        let (lane, position) = (
            &ring.lanes[urgency as usize],
            &mut self.lanes[urgency as usize],
        );
        if position.pages_left == 0 {
            if lane.posted.0.load(Ordering::Acquire) == position.taken as u64 {
                return false;
            }
            let slot = lane.slots[position.taken % LANE_SLOTS].load(Ordering::Relaxed);
            let slot = usize::try_from(slot).unwrap_or_default();
            position.taken += 1;
            position.next_page = slot - slot % PAGE_SIZE;
            position.pages_left = (slot % PAGE_SIZE).max(1);
        }
        touch(position.next_page);
        position.next_page += PAGE_SIZE;
        position.pages_left -= 1;
        position.pages_served += 1;
        lane.served
            .0
            .store(position.pages_served, Ordering::Release);
        true
    }
}
