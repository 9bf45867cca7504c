//! What the machine has counted.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

use crate::arch::PAGE;
use crate::costs::{EVENTS, Event, Kind};
use crate::{Role, cpu};

/// A snapshot of one enclave's counters.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stats {
    /// AEXs and EEXITs on [`Role::App`] threads.
    pub app_exits: u64,
    /// AEXs and EEXITs on all other threads.
    pub background_exits: u64,
    /// `app_exits` by cause.
    pub app_exits_by_cause: BTreeMap<&'static str, u64>,
    /// `background_exits` by cause.
    pub background_exits_by_cause: BTreeMap<&'static str, u64>,
    /// Leaves that ran without faulting, and `aex`, by lower-case name.
    pub leaves: BTreeMap<&'static str, u64>,
    /// EAUGs caused by a host read on a [`Role::Worker`] thread.
    pub worker_pages: u64,
    /// All valid pages, pending and evicted ones and the SECS included.
    pub epc_bytes: u64,
    /// The highest that `epc_bytes` has been.
    pub epc_peak_bytes: u64,
    /// The driver's version pages, which it never frees. They are not in `epc_bytes`.
    pub version_bytes: u64,
    /// What [`Options::noise`](crate::Options::noise) has added.
    pub noise: NoiseCounts,
    /// The modelled cost of building the enclave.
    pub load_seconds: f64,
    /// The modelled cost of memory events on App threads.
    pub app_stall_seconds: f64,
    /// Real time that App threads waited for the driver's mutex. It is in neither the stall nor
    /// the overhead.
    pub app_driver_wait_seconds: f64,
    /// Real time that the emulator took on App threads beyond the modelled costs.
    pub emulator_overhead_seconds: f64,
    /// Faults that only restored a host protection. The enclave does not see them.
    pub silent_refaults: u64,
    /// Whether `cpuid` raises #UD inside the enclave; that takes CPUID faulting.
    pub cpuid_traps: bool,
}

/// The events of a noisy machine. Only a stale TLB entry's is among the counted exits.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NoiseCounts {
    /// Interrupts at some instruction.
    pub interrupts: u64,
    /// Page faults on host memory that the kernel repaired.
    pub host_page_faults: u64,
    /// Alignment checks for a split lock that the kernel forgave.
    pub split_locks: u64,
    /// Writes that faulted after EMODPE had allowed them.
    pub stale_tlb_faults: u64,
    /// The accesses to host memory seen that were not in aligned units of 8 bytes.
    pub narrow_host_accesses: u64,
}

/// How many pages one version page serves.
const VERSION_SLOTS: u64 = 512;

/// Why a thread left the enclave.
#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Eexit,
    /// A page fault that the kernel repaired with EAUG.
    Eaug,
    PageFault,
    InvalidOpcode,
    OtherException,
    Etrack,
    Shootdown,
    Signal,
    /// A page fault that the kernel repaired with ELDU.
    Evicted,
}

/// Indexed by [`Cause`].
const CAUSES: [&str; 9] = [
    "eexit",
    "eaug_fault",
    "page_fault",
    "invalid_opcode",
    "other_exception",
    "etrack",
    "shootdown",
    "signal",
    "evicted_page",
];

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Time(Count);

impl Time {
    pub fn add(&self, time: Duration) {
        self.0
            .add(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
    }

    fn seconds(&self) -> f64 {
        Duration::from_nanos(self.0.get()).as_secs_f64()
    }
}

#[derive(Default)]
pub struct Counters {
    events: [Count; EVENTS.len()],
    app_exits: [Count; CAUSES.len()],
    background_exits: [Count; CAUSES.len()],
    epc_pages: AtomicU64,
    epc_peak_pages: AtomicU64,
    version_pages: Count,
    pub interrupts: Count,
    pub host_page_faults: Count,
    pub split_locks: Count,
    pub stale_tlb_faults: Count,
    pub narrow_host_accesses: Count,
    pub worker_pages: Count,
    pub silent_refaults: Count,
    pub load: Time,
    pub stall: Time,
    pub driver_wait: Time,
    pub overhead: Time,
}

impl Counters {
    pub fn event(&self, event: Event, times: u32) {
        self.events[event as usize].add(times.into());
    }

    pub fn exit(&self, role: Role, cause: Cause) {
        let exits = if role == Role::App {
            &self.app_exits
        } else {
            &self.background_exits
        };
        exits[cause as usize].add(1);
    }

    /// Linux takes a version page whenever it adds to a multiple of 512 pages, and frees none
    /// when it removes one: see `sgx_encl_grow` and `sgx_encl_remove_pages`.
    pub fn page_added(&self) {
        let before = self.epc_pages.fetch_add(1, Relaxed);
        self.epc_peak_pages.fetch_max(before + 1, Relaxed);
        self.version_pages
            .add(before.is_multiple_of(VERSION_SLOTS).into());
    }

    pub fn version_pages(&self) -> usize {
        usize::try_from(self.version_pages.get()).unwrap_or(usize::MAX)
    }

    pub fn page_removed(&self) {
        self.epc_pages.fetch_sub(1, Relaxed);
    }

    pub fn snapshot(&self) -> Stats {
        let by_cause = |exits: &[Count]| -> BTreeMap<_, _> {
            CAUSES
                .into_iter()
                .zip(exits.iter().map(Count::get))
                .collect()
        };
        let app_exits_by_cause = by_cause(&self.app_exits);
        let background_exits_by_cause = by_cause(&self.background_exits);
        Stats {
            app_exits: app_exits_by_cause.values().sum(),
            background_exits: background_exits_by_cause.values().sum(),
            app_exits_by_cause,
            background_exits_by_cause,
            leaves: (EVENTS.iter().zip(&self.events))
                .filter(|((_, kind), _)| *kind == Kind::Processor)
                .map(|((name, _), count)| (*name, count.get()))
                .collect(),
            worker_pages: self.worker_pages.get(),
            epc_bytes: self.epc_pages.load(Relaxed) * PAGE as u64,
            epc_peak_bytes: self.epc_peak_pages.load(Relaxed) * PAGE as u64,
            version_bytes: self.version_pages.get() * PAGE as u64,
            noise: NoiseCounts {
                interrupts: self.interrupts.get(),
                host_page_faults: self.host_page_faults.get(),
                split_locks: self.split_locks.get(),
                stale_tlb_faults: self.stale_tlb_faults.get(),
                narrow_host_accesses: self.narrow_host_accesses.get(),
            },
            load_seconds: self.load.seconds(),
            app_stall_seconds: self.stall.seconds(),
            app_driver_wait_seconds: self.driver_wait.seconds(),
            emulator_overhead_seconds: self.overhead.seconds(),
            silent_refaults: self.silent_refaults.get(),
            cpuid_traps: cpu::cpuid_traps(),
        }
    }
}
