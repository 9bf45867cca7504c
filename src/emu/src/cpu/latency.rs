//! The time that it takes to get into the emulator and out again, which no clock inside can see.
//!
//! It is measured once, so that timed mode pads each event that much less.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::stubs::{self, enter_enclave};

const SAMPLES: usize = 31;

#[derive(Clone, Copy, Default)]
pub struct Latency {
    pub thunk: Duration,
    pub signal: Duration,
}

static MEASURED: OnceLock<Latency> = OnceLock::new();

thread_local! {
    static PROBE_ARRIVAL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn get() -> Latency {
    MEASURED.get().copied().unwrap_or_default()
}

/// Measures on a thread of its own, since entering changes a thread's signal stack.
pub fn measure() -> io::Result<()> {
    if MEASURED.get().is_none() {
        let probes = || Latency {
            thunk: median(through_thunk),
            signal: median(through_signal),
        };
        if let Ok(latency) = std::thread::Builder::new().spawn(probes)?.join() {
            MEASURED.get_or_init(|| latency);
        }
    }
    Ok(())
}

/// Called by the signal handler when it meets the probe's fault.
pub fn probe_arrived() {
    PROBE_ARRIVAL.set(Some(Instant::now()));
}

fn median(probe: fn() -> Duration) -> Duration {
    let mut samples: [_; SAMPLES] = std::array::from_fn(|_| probe());
    samples.sort_unstable();
    samples[SAMPLES / 2]
}

fn through_thunk() -> Duration {
    let mut run = [0; 32];
    run[0] = usize::MAX;
    let start = Instant::now();
    // SAFETY: no enclave has a TCS at that address, so EENTER faults and no register is lost.
    unsafe { enter_enclave(0, 0, 0, 2, 0, 0, run.as_mut_ptr().cast()) };
    start.elapsed()
}

fn through_signal() -> Duration {
    let start = Instant::now();
    // SAFETY: the probe faults, and the signal handler steps it on to its `ret`.
    unsafe { std::arch::asm!("call {}", in(reg) stubs::probe(), clobber_abi("C")) };
    PROBE_ARRIVAL
        .take()
        .map_or(Duration::ZERO, |arrival| arrival - start)
}
