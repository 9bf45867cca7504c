//! Background work, in steps that each hold a lock for some microseconds.

use core::sync::atomic::Ordering;
use core::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Zeroing;

use super::Manager;

use super::locked::Locked;
use crate::pages::{List, State};

/// How long the worker is left to add pages: some tens of them.
const WORKER_POLL: Duration = Duration::from_micros(150);
/// Pages zeroed in a step.
const ZERO_PAGES: usize = 32;
/// How long after its last work zeroing looks again, so that steady churn costs no wake-ups.
const ZERO_LINGER: Duration = Duration::from_millis(1);
/// Chunks audited in a step, and the least time between steps.
const AUDIT_CHUNKS: usize = 64;
const AUDIT_INTERVAL: Duration = Duration::from_millis(2);
/// Auditing rests this many times as long as it works.
const AUDIT_REST: u32 = 10;
/// Pages trimmed in a step while the program runs, and while it is idle.
const BUSY_TRIM_PAGES: usize = 16;
const IDLE_TRIM_PAGES: usize = 128;
/// What a running thread loses to an interrupt. Each page trimmed takes one, and a speculative page takes
/// another to be made read-only.
const INTERRUPT_COST: Duration = Duration::from_micros(7);
/// How often trimming looks at the program, and how long that must stay outside to count as idle.
const IDLE_POLL: Duration = Duration::from_millis(20);

/// A running program is not interrupted for a surplus of less than this share of what it has mapped.
const TOLERATED_DIVISOR: usize = 4;

/// A kind of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// Accepts the pages that the worker has added.
    Accept,
    /// Zeroes cached pages.
    Zero,
    /// Finds out which pages committed speculatively were used, which allows further speculation.
    Audit,
    /// Gives back what has gone unused.
    Trim,
}

impl Job {
    /// Every job.
    pub const ALL: [Self; 4] = [Self::Accept, Self::Zero, Self::Audit, Self::Trim];
}

/// When a job wants its next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// As soon as the other jobs have had a turn.
    Again,
    /// After this long, whether or not it is scheduled meanwhile.
    After(Duration),
    /// When it is next scheduled.
    Idle,
}

/// What the jobs remember between steps.
pub struct Pacing {
    has_zeroed: bool,
    idle_mark: Option<u64>,
    /// When the program was last seen to have run.
    idle_since: Duration,
    /// When trimming has paid off what it cost the program.
    trim_resumes: Duration,
}

impl Pacing {
    pub const fn new() -> Self {
        Self {
            has_zeroed: false,
            idle_mark: None,
            idle_since: Duration::ZERO,
            trim_resumes: Duration::ZERO,
        }
    }
}

impl Manager {
    /// Does a little of `job`.
    pub fn step(&self, job: Job) -> Next {
        self.step_as(0, job)
    }

    /// The same, on one of several threads that do `job` at once. Each has a rank of its own, and
    /// the job is done only when it is for rank 0.
    pub fn step_as(&self, rank: usize, job: Job) -> Next {
        match job {
            Job::Accept => self.accept_step(rank),
            Job::Zero if self.zeroes_in_background() => self.zero_step(rank),
            Job::Audit | Job::Trim if rank > 0 => Next::Idle,
            Job::Audit => self.audit_step(),
            Job::Trim if self.tuning.background_trim => self.trim_step(),
            Job::Zero | Job::Trim => Next::Idle,
        }
    }

    /// Schedules the jobs that a call has given work. It may exit, so no lock should be held.
    pub(crate) fn schedule_jobs(&self) {
        let grown = self.grown_lists.swap(0, Ordering::Relaxed);
        let has_grown = |list: List| grown & (1 << list as u8) != 0;
        let has_surplus = |list| has_grown(list) && self.surplus(list) > 0;
        for job in Job::ALL {
            let has_work = match job {
                Job::Accept => has_grown(List::Arriving),
                Job::Zero => has_grown(List::Dirty) && self.zeroes_in_background(),
                Job::Audit => has_grown(List::Speculative) && self.needs_audit(),
                Job::Trim => has_surplus(List::Unused) || has_surplus(List::Speculative),
            };
            if has_work {
                self.machine.schedule(job);
            }
        }
    }

    fn accept_step(&self, rank: usize) -> Next {
        let Some((chunk, _)) = self.oldest_for(rank, List::Arriving) else {
            return Next::Idle;
        };
        let mut locked = Locked::new(self, chunk);
        let arriving = List::Arriving.pages(&locked);
        let arrived = self
            .supply
            .arrived(chunk, arriving, self.machine.accept_batch());
        if arrived.is_empty() && !arriving.is_empty() {
            drop(locked);
            self.supply.kick();
            self.supply.rescue();
            return Next::After(WORKER_POLL);
        }
        locked.accept(
            arrived & locked.with(State::Promised),
            Perms::RW,
            State::Speculative,
        );
        locked.accept(
            arrived & locked.with(State::Requested),
            Perms::RW,
            State::Clean,
        );
        drop(locked);
        self.supply.kick();
        Next::Again
    }

    fn zeroes_in_background(&self) -> bool {
        self.tuning.zeroing == Zeroing::Background
            && self.machine.spinning_helps()
            && self.works_on_unmapped()
    }

    fn zero_step(&self, rank: usize) -> Next {
        let oldest = self.oldest_for(rank, List::Dirty);
        let had_zeroed = core::mem::replace(&mut self.pacing.lock().has_zeroed, oldest.is_some());
        let Some((chunk, _)) = oldest else {
            return if had_zeroed {
                Next::After(ZERO_LINGER)
            } else {
                Next::Idle
            };
        };
        let mut locked = Locked::new(self, chunk);
        locked.clean(List::Dirty.pages(&locked).lowest(ZERO_PAGES));
        Next::Again
    }

    fn needs_audit(&self) -> bool {
        self.tuning.commit_ahead > 0
            && self.budget.totals().speculative > self.speculation_limit() / 2
    }

    /// Looks for used pages among the latest speculative pages.
    pub(super) fn audit(&self) {
        for chunk in self.newest(List::Speculative).take(AUDIT_CHUNKS) {
            Locked::new(self, chunk).sample();
        }
    }

    fn audit_step(&self) -> Next {
        if !self.needs_audit() {
            return Next::Idle;
        }
        let (start, before) = (self.now(), self.budget.totals().speculative);
        self.audit();
        if self.budget.totals().speculative == before {
            return Next::Idle;
        }
        let rest = self.now().saturating_sub(start).saturating_mul(AUDIT_REST);
        Next::After(rest.clamp(AUDIT_INTERVAL, IDLE_POLL))
    }

    /// The pages on `list` that background trimming may take once they are old enough.
    fn surplus(&self, list: List) -> usize {
        let totals = self.budget.totals();
        let (count, keep) = match list {
            List::Unused => (totals.unused, self.tuning.cache_keep),
            _ => (totals.speculative, self.tuning.cache_keep / 4),
        };
        if self.tuning.background_trim {
            self.budget
                .worth_trimming(count.saturating_sub(keep / PAGE_SIZE))
        } else {
            0
        }
    }

    /// Hears that a break, a stack or a file has grown over `range`. Those cannot move to where the
    /// cache is, so it serves them by being trimmed as fast, once the enclave has outgrown its budget.
    pub(crate) fn note_fixed_growth(&self, range: PageRange) {
        let surplus = self.surplus(List::Unused);
        let grow = |pages: usize| surplus.min(pages + range.page_count());
        self.displaced
            .update(Ordering::Relaxed, Ordering::Relaxed, grow);
    }

    pub(super) fn overgrowth(&self) -> usize {
        let pages = self.budget.overgrowth(self.tuning.cache_keep / PAGE_SIZE);
        pages.min(self.displaced.load(Ordering::Relaxed))
    }

    /// Trims some of that, and says whether it did.
    fn shed_overgrowth(&self) -> bool {
        let count = self
            .overgrowth()
            .min(self.surplus(List::Unused))
            .min(IDLE_TRIM_PAGES);
        // A newer one is likely to be part of some churn, and to be wanted again.
        let is_cold = |&(_, since): &(_, Duration)| self.now().abs_diff(since) >= IDLE_POLL;
        let is_due = count > 0 && self.tuning.trim_budget_permille > 0;
        let Some((chunk, _)) = self.oldest(List::Unused).filter(|it| is_due && is_cold(it)) else {
            return false;
        };
        let victim = (List::Unused, chunk);
        let trimmed = self.reclaim(&self.trimming.lock(), victim, count, PageRange::default());
        self.displaced
            .update(Ordering::Relaxed, Ordering::Relaxed, |it| {
                it.saturating_sub(trimmed)
            });
        true
    }

    fn trim_step(&self) -> Next {
        if self.shed_overgrowth() {
            return Next::Again;
        }
        let lists = [List::Unused, List::Speculative].into_iter();
        let candidates = lists.filter(|&list| self.surplus(list) > 0);
        let candidates = candidates.filter_map(|list| Some((list, self.oldest(list)?)));
        let Some((list, (chunk, since))) = candidates.min_by_key(|(_, (_, since))| *since) else {
            return Next::Idle;
        };
        let now = self.now();
        let decay = Duration::from_millis(self.tuning.cache_decay_ms.into());
        let age = now.abs_diff(since);
        if age < decay {
            return Next::After(IDLE_POLL.min(decay - age));
        }
        if list == List::Speculative {
            let mut locked = Locked::new(self, chunk);
            locked.sample();
            if list.pages(&locked).is_empty() {
                return Next::Again;
            }
        }

        let mark = self.machine.idle_mark();
        let mut pacing = self.pacing.lock();
        if mark.is_none() || core::mem::replace(&mut pacing.idle_mark, mark) != mark {
            pacing.idle_since = now;
        }
        // A program that only steps out for a host call, as to wake this thread, is not idle.
        let is_idle = now.abs_diff(pacing.idle_since) >= IDLE_POLL;
        let permille = self.tuning.trim_budget_permille;
        let is_tolerated = self.surplus(list) < self.budget.totals().mapped() / TOLERATED_DIVISOR;
        if !is_idle && (permille == 0 || is_tolerated || now < pacing.trim_resumes) {
            return Next::After(IDLE_POLL);
        }
        drop(pacing);

        let count = self.surplus(list).min(if is_idle {
            IDLE_TRIM_PAGES
        } else {
            BUSY_TRIM_PAGES
        });
        let trimmed = self.reclaim(
            &self.trimming.lock(),
            (list, chunk),
            count,
            PageRange::default(),
        );
        if !is_idle || self.machine.idle_mark() != mark {
            let interrupts = trimmed * if list == List::Speculative { 2 } else { 1 };
            let cost = INTERRUPT_COST * u32::try_from(interrupts).unwrap_or(u32::MAX);
            self.pacing.lock().trim_resumes = now + cost * 1000 / permille.max(1);
        }
        Next::Again
    }
}
