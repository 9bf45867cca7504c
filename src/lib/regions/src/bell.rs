//! Waiting for another enclave: first by spinning, which takes no exit, and then asleep.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{hint, thread};

use bellows_untrusted::AtomicU64;

use crate::platform::Area;

/// About what it costs to sleep and be woken. On one processor, spinning only delays the other side.
static SPIN: LazyLock<Duration> = LazyLock::new(|| match thread::available_parallelism() {
    Ok(count) if count.get() > 1 => Duration::from_micros(50),
    _ => Duration::ZERO,
});
/// How long a waiter sleeps before it looks whether the other side has died.
pub const PERIOD: Duration = Duration::from_millis(100);

/// How one kind of wait has gone lately. Where spinning fails, as with more parties than processors, it only
/// keeps the other side from running. So it is then tried ever more seldom.
#[derive(Default)]
pub struct Patience {
    failures: Cell<u8>,
    skips: Cell<u8>,
}

impl Patience {
    const MAX_FAILURES: u8 = 5;

    fn time(&self) -> Duration {
        match self.skips.replace(self.skips.get().saturating_sub(1)) {
            // The other side is likely to be asleep by now, and so to take longer.
            0 if self.failures.get() > 1 => 2 * *SPIN,
            0 => *SPIN,
            _ => Duration::ZERO,
        }
    }

    fn note(&self, has_helped: bool) {
        self.failures.set(if has_helped {
            0
        } else {
            Self::MAX_FAILURES.min(self.failures.get() + 1)
        });
        self.skips.set((1 << self.failures.get()) / 4 * 2);
    }
}

/// When a wait ends, if ever.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub fn remaining(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| {
            end.saturating_duration_since(Instant::now())
        })
    }
}

/// Three words: how often it has rung, and how many threads spin and sleep on it.
#[derive(Clone, Copy)]
pub struct Bell<'a>(pub &'a dyn Area, pub usize);

/// Why a waiter looks again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Rung,
    /// It has slept, and heard nothing.
    Silence,
}

impl<'a> Bell<'a> {
    fn words(self) -> [&'a AtomicU64; 3] {
        [0, 8, 16].map(|at| self.0.word(self.1 + at))
    }

    /// For a seat that was another's, who may have died on it.
    pub fn reset(self) {
        self.words().iter().for_each(|word| word.store(0, SeqCst));
    }

    /// Makes sure that some waiter looks.
    pub fn ring(self) {
        let [rings, spinners, sleepers] = self.words();
        rings.fetch_add(1, SeqCst);
        if spinners.load(SeqCst) == 0 && sleepers.load(SeqCst) != 0 {
            self.0.wake(self.1);
        }
    }

    /// Makes sure that every waiter does.
    pub fn ring_for_all(self) {
        self.words()[0].fetch_add(1, SeqCst);
        self.0.wake(self.1);
    }

    /// Calls `look` at each ring, for as long as rings come quickly. A caller that gets `None` must
    /// look once more, since a ring may have been left to it.
    pub fn spin<T>(self, patience: &Patience, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let [rings, spinners, _] = self.words();
        spinners.fetch_add(1, SeqCst);
        let (time, mut has_spun) = (patience.time(), false);
        let found = loop {
            let seen = rings.load(SeqCst);
            if let Some(found) = look() {
                break Some(found);
            }
            has_spun = !time.is_zero();
            let began = Instant::now();
            while rings.load(SeqCst) == seen && began.elapsed() < time {
                hint::spin_loop();
            }
            if rings.load(SeqCst) == seen {
                break None;
            }
        };
        spinners.fetch_sub(1, SeqCst);
        if has_spun {
            patience.note(found.is_some());
        }
        found
    }

    /// Calls `look`, and if that finds nothing, sleeps until a ring or for a while.
    pub fn sleep<T>(
        self,
        deadline: Deadline,
        look: impl FnOnce() -> Option<T>,
    ) -> Result<T, Occasion> {
        let [rings, _, sleepers] = self.words();
        let seen = rings.load(SeqCst);
        if let Some(found) = look() {
            return Ok(found);
        }
        sleepers.fetch_add(1, SeqCst);
        self.0.wait(self.1, seen, deadline.remaining().min(PERIOD));
        sleepers.fetch_sub(1, SeqCst);
        Err(if rings.load(SeqCst) == seen {
            Occasion::Silence
        } else {
            Occasion::Rung
        })
    }
}
