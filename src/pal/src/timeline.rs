//! The enclave's memory, now and over time. Reading it neither interrupts nor wakes the enclave.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use bellows_abi::entry::Gauges;
use bellows_abi::page::PAGE_SIZE;
use serde::{Deserialize, Serialize};

use crate::calls::Host;

/// The longest timeline. It is even, so that samples pair up.
const MAX_SAMPLES: usize = 512;
const FIRST_INTERVAL: Duration = Duration::from_millis(2);

/// The enclave's memory at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// All EPC, by the emulator's count. Absent on hardware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epc_bytes: Option<u64>,
    /// Absent until the enclave has booted, and for good if it does not allow logging.
    #[serde(flatten)]
    pub pages: Option<PageUse>,
}

/// What the manager says of its pages. The counts change one at a time, so they need not add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageUse {
    /// The next three, the LibOS's fixed pages and any being trimmed.
    pub held_bytes: u64,
    /// Accepted and mapped.
    pub in_use_bytes: u64,
    /// Accepted and free.
    pub cached_bytes: u64,
    /// Asked for or added, and not yet accepted.
    pub pending_bytes: u64,
    /// The live allocations of the LibOS heap, which are part of `in_use_bytes`.
    #[serde(default)]
    pub heap_bytes: u64,
}

/// One point of a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The time since loading began.
    pub seconds: f64,
    /// What was held then.
    #[serde(flatten)]
    pub memory: MemoryUse,
}

impl PageUse {
    fn read(gauges: &Gauges) -> Option<Self> {
        let bytes = |pages: &AtomicU64| {
            pages
                .load(Ordering::Relaxed)
                .saturating_mul(PAGE_SIZE as u64)
        };
        let pages = Self {
            held_bytes: bytes(&gauges.held),
            in_use_bytes: bytes(&gauges.in_use),
            cached_bytes: bytes(&gauges.cached),
            pending_bytes: bytes(&gauges.pending),
            heap_bytes: gauges.heap_bytes.load(Ordering::Relaxed),
        };
        (pages.in_use_bytes > 0).then_some(pages)
    }
}

impl MemoryUse {
    /// All EPC, by the best count that there is.
    #[must_use]
    pub fn total_bytes(&self) -> Option<u64> {
        self.epc_bytes.or(self.pages.map(|pages| pages.held_bytes))
    }
}

impl Host {
    /// The enclave's memory now. Any thread may ask.
    pub(crate) fn memory_use(&self) -> MemoryUse {
        MemoryUse {
            epc_bytes: self.enclave.driver.stats().map(|stats| stats.epc_bytes),
            pages: PageUse::read(&self.common.shared.gauges),
        }
    }

    /// Takes samples until `end` has a message, for which `self` must hold a sender.
    pub(crate) fn sample_until<T>(&self, end: &Receiver<T>, origin: Instant) -> (T, Vec<Sample>) {
        let mut timeline = Timeline::new();
        let sample = || Sample {
            seconds: origin.elapsed().as_secs_f64(),
            memory: self.memory_use(),
        };
        loop {
            timeline.push(sample());
            if let Ok(message) = end.recv_timeout(timeline.interval) {
                timeline.push(sample());
                return (message, timeline.samples);
            }
        }
    }
}

/// Samples that grow sparser as the run grows longer.
struct Timeline {
    samples: Vec<Sample>,
    interval: Duration,
}

impl Timeline {
    fn new() -> Self {
        Self {
            samples: Vec::new(),
            interval: FIRST_INTERVAL,
        }
    }

    /// When full, it keeps the higher of each two samples, so that a peak once seen stays.
    fn push(&mut self, sample: Sample) {
        if self.samples.len() == MAX_SAMPLES {
            let (pairs, _) = self.samples.as_chunks();
            let higher = |&[first, second]: &[Sample; 2]| {
                std::cmp::max_by_key(first, second, |sample| sample.memory.total_bytes())
            };
            self.samples = pairs.iter().map(higher).collect();
            self.interval *= 2;
        }
        self.samples.push(sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_is_bounded_and_keeps_its_order_peak_and_end() {
        let mut timeline = Timeline::new();
        let mut now = Duration::ZERO;
        for index in 0..5000 {
            now += timeline.interval;
            timeline.push(Sample {
                seconds: now.as_secs_f64(),
                memory: MemoryUse {
                    epc_bytes: Some(if index == 6 { 99 } else { 1 }),
                    pages: None,
                },
            });
        }
        let samples = timeline.samples;
        assert!((MAX_SAMPLES / 2..=MAX_SAMPLES).contains(&samples.len()));
        assert!(samples.is_sorted_by(|a, b| a.seconds < b.seconds));
        assert_eq!(samples[0].memory.epc_bytes, Some(99));
        assert_eq!(samples.last().unwrap().seconds, now.as_secs_f64());
    }

    #[test]
    fn gauges_that_were_never_published_are_absent_and_not_zero() {
        let gauges = Gauges::default();
        assert_eq!(PageUse::read(&gauges), None);
        gauges.held.store(3, Ordering::Relaxed);
        assert_eq!(PageUse::read(&gauges), None);
        gauges.in_use.store(2, Ordering::Relaxed);
        assert_eq!(PageUse::read(&gauges).unwrap().held_bytes, 3 * 4096);
    }
}
