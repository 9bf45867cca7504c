//! The end of the run, and the counts that go to the host with it.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bellows_abi::call::{Counters, Ending, HostCall, Report};
use bellows_abi::page::PAGE_SIZE;
use bellows_rt::{heap, host, logging, memory, stall};

use crate::fs;
use crate::signal::Signal;

/// Room for a [`Report`] whose every number takes postcard's longest form.
const REPORT_SIZE: usize = 2 * size_of::<Report>();

pub static SYSCALLS_PATCHED: Count = Count::new();
pub static SYSCALLS_TRAPPED: Count = Count::new();
pub static PAGE_FAULTS: Count = Count::new();

static HAS_LOST_FILES: AtomicBool = AtomicBool::new(false);

/// How often something has happened.
pub struct Count(AtomicU64);

impl Count {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One thread's part of a [`Count`]. It is added in batches, and when it is dropped.
pub struct Tally {
    total: &'static Count,
    unreported: Cell<u16>,
}

impl Tally {
    pub fn new(total: &'static Count) -> Self {
        Self {
            total,
            unreported: Cell::new(0),
        }
    }

    pub fn add_one(&self) {
        self.unreported.set(self.unreported.get() + 1);
        if self.unreported.get() == u16::MAX {
            self.flush();
        }
    }

    fn flush(&self) {
        self.total
            .0
            .fetch_add(self.unreported.take().into(), Ordering::Relaxed);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Ends the run because the LibOS heap cannot grow. The caller may hold any lock.
pub fn out_of_memory() -> ! {
    logging::tell_user(format_args!("{}", memory::LimitReached));
    fs::commit_if_unused();
    report(Signal::KILL.ending())
}

/// Makes the run fail, for a loss of which no program can be told. The caller tells the user.
pub fn note_lost_files() {
    HAS_LOST_FILES.store(true, Ordering::Relaxed);
}

/// Gives the host the enclave's last word.
pub fn report(ending: Ending) -> ! {
    let (libos_stall_ns, machine_stall_ns) = stall::take_totals();
    let usage = memory::manager().usage();
    let counters = Counters {
        libos_stall_ns,
        machine_stall_ns,
        syscalls_patched: SYSCALLS_PATCHED.get(),
        syscalls_trapped: SYSCALLS_TRAPPED.get(),
        page_faults: PAGE_FAULTS.get(),
        held_peak_bytes: (usage.peak * PAGE_SIZE) as u64,
        held_final_bytes: (usage.held * PAGE_SIZE) as u64,
        heap_final_bytes: heap::in_use() as u64,
    };
    let report = Report {
        ending,
        has_lost_files: HAS_LOST_FILES.load(Ordering::Relaxed),
        counters,
    };
    let mut buffer = [0; REPORT_SIZE];
    let encoded = postcard::to_slice(&report, &mut buffer).expect("every report fits the buffer");
    _ = host::call(HostCall::Exit { len: encoded.len() }, encoded);
    bellows_rt::halt()
}
