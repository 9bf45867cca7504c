//! The end of the run, and the counts that go to the host with it.

use bellows_abi::call::LockCounts;
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};

use bellows_abi::call::{Counters, Ending, HostCall, Report};
use bellows_abi::page::PAGE_SIZE;
use bellows_rt::{heap, host, logging, stall};

use crate::Kernel;
use crate::signal::Signal;

/// Room for a [`Report`] whose every number takes postcard's longest form.
const REPORT_SIZE: usize = 2 * size_of::<Report>();

#[derive(Default)]
pub struct Counts {
    pub syscalls_patched: Count,
    pub syscalls_trapped: Count,
    pub page_faults: Count,
    /// The most processor time, in ticks, that `/proc` has shown.
    pub busy_ticks: AtomicU64,
}

/// How often something has happened.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One thread's part of a [`Count`]. It is added in batches, and when it is dropped.
pub struct LocalCount {
    total: &'static Count,
    unreported: Cell<u16>,
}

impl LocalCount {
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

impl Drop for LocalCount {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Ends the run because the LibOS heap cannot grow. The caller may hold any lock.
pub fn out_of_memory(kernel: &Kernel) -> ! {
    logging::tell_user(format_args!("{}", bellows_rt::memory::LimitReached));
    kernel.vfs.stores.commit_if_unused();
    report(kernel, Signal::KILL.ending())
}

/// Gives the host the enclave's last word.
pub fn report(kernel: &Kernel, ending: Ending) -> ! {
    let (libos_stall_ns, machine_stall_ns) = stall::take_totals();
    let usage = kernel.memory.manager.usage();
    let (lists, lanes) = kernel.memory.manager.acquisitions();
    let counters = Counters {
        locks: LockCounts {
            regions: bellows_rt::memory::user().acquisitions(),
            lanes,
            lists,
            heap: heap::acquisitions(),
            buffers: kernel.vfs.scratch.acquisitions(),
        },
        libos_stall_ns,
        machine_stall_ns,
        syscalls_patched: kernel.counts.syscalls_patched.get(),
        syscalls_trapped: kernel.counts.syscalls_trapped.get(),
        page_faults: kernel.counts.page_faults.get(),
        held_peak_bytes: (usage.peak * PAGE_SIZE) as u64,
        held_final_bytes: (usage.held * PAGE_SIZE) as u64,
        heap_final_bytes: heap::in_use().saturating_sub(kernel.memory.clean_bytes()) as u64,
    };
    let report = Report {
        ending,
        has_lost_files: kernel.vfs.stores.has_lost_changes(),
        counters,
    };
    let mut buffer = [0; REPORT_SIZE];
    let encoded = postcard::to_slice(&report, &mut buffer).expect("every report fits the buffer");
    _ = host::call(HostCall::Exit { len: encoded.len() }, encoded);
    bellows_rt::halt()
}
