//! What a run cost, as `occlum run --stats` writes it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bellows_abi::call::{Counters, HostCall};
use bellows_abi::policy::Policy;
use parking_lot::Mutex;
use serde::Serialize;

use crate::doctor::library_is_loaded;
use crate::driver::Machine;
use crate::timeline::Sample;

/// Raised when a key goes or changes its meaning.
const VERSION: u32 = 1;

/// Numbers of events, by name.
type Counts = BTreeMap<&'static str, u64>;

/// The figures of one run. Counts cover all of it, and stalls start with the program.
#[derive(Clone, Debug, Serialize)]
pub struct Stats {
    /// The version of this format.
    pub version: u32,
    /// The preset behind the manager's knobs.
    pub policy: Policy,
    /// `emulator` or `hardware`.
    pub machine: &'static str,
    /// Whether the emulator padded each event to its cost.
    pub timed: bool,
    /// `emulated` or `measured`: the label that every time here must carry.
    pub timing: &'static str,
    /// The time up to the program's first instruction.
    pub load_seconds: f64,
    /// The time from there to its exit.
    pub run_seconds: f64,
    /// The time that the program's threads lost to memory: the sum of the next two.
    pub app_stall_seconds: f64,
    /// The part in exits and leaves, by the emulator's count, or on hardware by the LibOS's timer.
    pub machine_stall_seconds: f64,
    /// The part in the LibOS, waiting and zeroing included.
    pub libos_stall_seconds: f64,
    /// Absent on hardware.
    #[serde(flatten)]
    pub counts: Option<MachineCounts>,
    /// Host calls, by name.
    pub host_calls: Counts,
    /// How many of those were served over the ring.
    pub exitless_calls: u64,
    /// What the LibOS counted.
    pub libos: Counters,
    /// Memory over time, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Vec<Sample>>,
}

/// What only the machine can count.
#[derive(Clone, Debug, Serialize)]
pub struct MachineCounts {
    /// AEXs and EEXITs on the program's threads.
    pub app_exits: u64,
    /// AEXs and EEXITs on the LibOS's own threads.
    pub background_exits: u64,
    /// `app_exits`, by cause.
    pub app_exits_by_cause: Counts,
    /// `background_exits`, by cause.
    pub background_exits_by_cause: Counts,
    /// SGX leaves, by lower-case name.
    pub leaves: Counts,
    /// The EAUGs that the worker caused, with no exit.
    pub worker_pages: u64,
    /// The most EPC held, evicted pages included.
    pub epc_peak_bytes: u64,
    /// The EPC held as the program exited.
    pub epc_final_bytes: u64,
    /// The EPC in the driver's version pages by then, which is in neither of those.
    pub epc_version_bytes: u64,
    /// What `--noise` has added.
    pub noise: bellows_emu::NoiseCounts,
    /// The time that the emulator took beyond the costs, from the program's first instruction.
    pub emulator_overhead_seconds: f64,
    /// The same, before that instruction.
    pub load_emulator_overhead_seconds: f64,
    /// Real time that the running program waited for the emulated driver's mutex. It is part of
    /// the machine's stall.
    pub app_driver_wait_seconds: f64,
    /// Faults of the emulator's own, which the enclave does not see.
    pub silent_refaults: u64,
    /// Whether `cpuid` raised #UD in the enclave, as it does on hardware.
    pub cpuid_traps: bool,
}

/// Gathers the figures while the enclave runs.
pub(crate) struct Recorder {
    policy: Policy,
    timed: bool,
    origin: Instant,
    started: OnceLock<Mark>,
    host_calls: Mutex<Counts>,
    exitless_calls: AtomicU64,
}

/// The running totals at one moment, in seconds.
#[derive(Clone, Copy)]
struct Mark {
    elapsed: f64,
    stall: f64,
    overhead: f64,
    driver_wait: f64,
}

impl Recorder {
    /// Starts the clock on loading.
    pub(crate) fn new(policy: Policy, machine: &Machine) -> Self {
        Self {
            policy,
            timed: matches!(machine, Machine::Emulator(options) if options.timed),
            origin: Instant::now(),
            started: OnceLock::new(),
            host_calls: Mutex::default(),
            exitless_calls: AtomicU64::new(0),
        }
    }

    pub(crate) fn count(&self, call: &HostCall) {
        *self.host_calls.lock().entry(name(call)).or_default() += 1;
    }

    pub(crate) fn count_exitless(&self) {
        self.exitless_calls.fetch_add(1, Ordering::Relaxed);
    }

    /// The host calls so far, and how many of them took no exit.
    pub(crate) fn calls(&self) -> (Counts, u64) {
        let exitless = self.exitless_calls.load(Ordering::Relaxed);
        (self.host_calls.lock().clone(), exitless)
    }

    /// Marks the program's first instruction.
    pub(crate) fn start(&self, machine: Option<&bellows_emu::Stats>) {
        self.started.get_or_init(|| self.mark(machine));
    }

    pub(crate) fn finish(&self, machine: Option<bellows_emu::Stats>, libos: Counters) -> Stats {
        let end = self.mark(machine.as_ref());
        let start = self.started.get().copied().unwrap_or(end);
        let seconds = |nanoseconds| Duration::from_nanos(nanoseconds).as_secs_f64();
        let driver_wait = end.driver_wait - start.driver_wait;
        let (machine_name, timing, machine_stall_seconds) = match machine {
            Some(_) => (
                "emulator",
                "emulated",
                end.stall - start.stall + driver_wait,
            ),
            None if library_is_loaded() => {
                ("emulator", "emulated", seconds(libos.machine_stall_ns))
            }
            None => ("hardware", "measured", seconds(libos.machine_stall_ns)),
        };
        let libos_stall_seconds = seconds(libos.libos_stall_ns);
        Stats {
            version: VERSION,
            policy: self.policy,
            machine: machine_name,
            timed: self.timed,
            timing,
            load_seconds: start.elapsed,
            run_seconds: end.elapsed - start.elapsed,
            app_stall_seconds: machine_stall_seconds + libos_stall_seconds,
            machine_stall_seconds,
            libos_stall_seconds,
            counts: machine.map(|machine| MachineCounts {
                app_exits: machine.app_exits,
                background_exits: machine.background_exits,
                app_exits_by_cause: machine.app_exits_by_cause,
                background_exits_by_cause: machine.background_exits_by_cause,
                leaves: machine.leaves,
                worker_pages: machine.worker_pages,
                epc_peak_bytes: machine.epc_peak_bytes,
                epc_final_bytes: machine.epc_bytes,
                epc_version_bytes: machine.version_bytes,
                noise: machine.noise,
                emulator_overhead_seconds: end.overhead - start.overhead,
                load_emulator_overhead_seconds: start.overhead,
                app_driver_wait_seconds: driver_wait,
                silent_refaults: machine.silent_refaults,
                cpuid_traps: machine.cpuid_traps,
            }),
            host_calls: self.host_calls.lock().clone(),
            exitless_calls: self.exitless_calls.load(Ordering::Relaxed),
            libos,
            timeline: None,
        }
    }

    fn mark(&self, machine: Option<&bellows_emu::Stats>) -> Mark {
        Mark {
            elapsed: self.origin.elapsed().as_secs_f64(),
            stall: machine.map_or(0.0, |machine| machine.app_stall_seconds),
            overhead: machine.map_or(0.0, |machine| machine.emulator_overhead_seconds),
            driver_wait: machine.map_or(0.0, |machine| machine.app_driver_wait_seconds),
        }
    }
}

fn name(call: &HostCall) -> &'static str {
    match call {
        HostCall::Launch => "launch",
        HostCall::StartBackground => "start_background",
        HostCall::Started => "started",
        HostCall::Exit { .. } => "exit",
        HostCall::Abort { .. } => "abort",
        HostCall::Log { .. } => "log",
        HostCall::Clock => "clock",
        HostCall::CpuTime { .. } => "cpu_time",
        HostCall::StartThread { .. } => "start_thread",
        HostCall::EndThread => "end_thread",
        HostCall::JoinThread { .. } => "join_thread",
        HostCall::Interrupt { .. } => "interrupt",
        HostCall::MakeTcs(_) => "make_tcs",
        HostCall::Cpuid { .. } => "cpuid",
        HostCall::Yield => "yield",
        HostCall::Wait { .. } => "wait",
        HostCall::Wake { .. } => "wake",
        HostCall::WakeWorker => "wake_worker",
        HostCall::DrainRing => "drain_ring",
        HostCall::Populate(_) => "populate",
        HostCall::Restrict(..) => "restrict",
        HostCall::Trim(_) => "trim",
        HostCall::Remove(_) => "remove",
        HostCall::AllowExec(_) => "allow_exec",
        HostCall::Close(_) => "close",
        HostCall::Open(_) => "open",
        HostCall::OpenForTrim(_) => "open_for_trim",
        HostCall::Attest(_) => "attest",
        HostCall::MapArea { .. } => "map_area",
        HostCall::Area(_) => "area",
        HostCall::UnmapArea { .. } => "unmap_area",
        HostCall::File(_) => "file",
        HostCall::Store(_) => "store",
        HostCall::Serve(_) => "serve",
        HostCall::Socket(call) => crate::sockets::name(call),
        HostCall::WakeCallWorker { .. } => "wake_call_worker",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_reports_the_two_timers_and_no_machine_counts() {
        let counters = Counters {
            libos_stall_ns: 250_000_000,
            machine_stall_ns: 500_000_000,
            ..Counters::default()
        };
        let stats = Recorder::new(Policy::Eager, &Machine::Hardware).finish(None, counters);
        let json = serde_json::to_value(stats).unwrap();
        assert_eq!(json["machine"], "hardware");
        assert_eq!(json["app_stall_seconds"], 0.75);
        assert_eq!(json["run_seconds"], 0.0);
        for key in ["app_exits", "leaves", "epc_peak_bytes", "counts"] {
            assert_eq!(json.get(key), None);
        }
    }
}
