//! Foreseeing whether a thread is about to park.
//!
//! A thread that will park within microseconds can leave its wake-ups and its writes until then,
//! which saves an exit for each. What it did the last few times is the forecast. A wrong one costs
//! only time, since a background task sees to whatever is left for too long.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::page::Thread;
use crate::clock;

/// A few times what it takes to wake a thread through the host.
const SOON_NS: u64 = 60_000;
/// The forecast moves by this share of its error. One long run, as when the host has taken the
/// processor away, counts as no more than this many times [`SOON_NS`].
const INERTIA: u64 = 8;

/// Something that a thread does between two parks.
#[derive(Clone, Copy)]
pub enum Moment {
    /// It comes out of a park.
    Resumed,
    /// It unparks another thread.
    Unparked,
    /// It writes to a socket.
    Wrote,
}

/// Only the thread itself changes it.
pub(super) struct Pace {
    /// For each [`Moment`].
    forecasts: [Forecast; 3],
    /// The parks since the last that spinning has saved.
    vain_parks: AtomicU64,
}

struct Forecast {
    /// The uptime of the first such moment since the last park, or 0.
    since_ns: AtomicU64,
    /// How long the thread has lately run on from there.
    usual_ns: AtomicU64,
}

impl Pace {
    /// That of a thread that has yet to show that it is quick.
    pub fn new() -> Self {
        Self {
            forecasts: core::array::from_fn(|_| Forecast {
                since_ns: AtomicU64::new(0),
                usual_ns: AtomicU64::new(2 * SOON_NS),
            }),
            vain_parks: AtomicU64::new(0),
        }
    }

    /// For how long the thread is likely to run when it is next woken.
    pub fn usual_run_ns(&self) -> u64 {
        self.forecasts[Moment::Resumed as usize]
            .usual_ns
            .load(Relaxed)
    }

    /// Notes a moment, and says whether a park is likely to follow soon.
    pub fn note(&self, moment: Moment) -> bool {
        let (forecast, now) = (&self.forecasts[moment as usize], clock::uptime_ns());
        if forecast.since_ns.load(Relaxed) == 0 {
            forecast.since_ns.store(now, Relaxed);
        }
        let is_overdue = now.abs_diff(forecast.since_ns.load(Relaxed)) > 4 * SOON_NS;
        forecast.usual_ns.load(Relaxed) <= SOON_NS && !is_overdue
    }

    /// Whether to spin before a park: always while that works, and otherwise now and then.
    pub fn may_spin(&self) -> bool {
        let parks = self.vain_parks.load(Relaxed);
        self.vain_parks.store(parks + 1, Relaxed);
        parks < INERTIA || parks.is_multiple_of(INERTIA)
    }

    pub fn note_spin(&self, was_unparked: bool) {
        if was_unparked {
            self.vain_parks.store(0, Relaxed);
        }
    }

    pub fn note_park(&self) {
        let now = clock::uptime_ns();
        for Forecast { since_ns, usual_ns } in &self.forecasts {
            let (since, usual) = (since_ns.load(Relaxed), usual_ns.load(Relaxed));
            if since != 0 {
                let run = now.abs_diff(since).min(INERTIA * SOON_NS);
                usual_ns.store(usual - usual / INERTIA + run / INERTIA, Relaxed);
                since_ns.store(0, Relaxed);
            }
        }
    }
}

/// Notes a moment of the calling thread's, and says whether it is likely to park soon.
#[must_use]
pub fn parks_soon_after(moment: Moment) -> bool {
    let thread = Thread::current();
    let control = thread.control().filter(|_| thread.runs_program());
    control.is_some_and(|control| control.pace.note(moment))
}

/// Runs a host call that parking soon would have saved, and leaves its time out of the forecasts.
/// Otherwise a thread that makes such calls would never look quick enough to do without them.
pub(crate) fn uncounted<T>(call: impl FnOnce() -> T) -> T {
    let start = clock::uptime_ns();
    let value = call();
    let elapsed = clock::uptime_ns().saturating_sub(start);
    let forecasts = Thread::current()
        .control()
        .into_iter()
        .flat_map(|it| &it.pace.forecasts);
    for Forecast { since_ns, .. } in forecasts.filter(|it| it.since_ns.load(Relaxed) != 0) {
        since_ns.store(since_ns.load(Relaxed).saturating_add(elapsed), Relaxed);
    }
    value
}
