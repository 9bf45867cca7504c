//! What the memory manager promises, judged by the emulator's event counts. On hardware only the
//! programs' results are checked.

use std::fmt::Debug;
use std::fs;
use std::ops::RangeBounds;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bellows_test::{
    DYNAMIC_POLICIES, HostRead, Instance, Machine, Outcome, Program, Stats, native, on_emulator,
    source,
};

const MIB: u64 = 1 << 20;
const PAGES_PER_MIB: u64 = 256;
/// The pages in a block of `workloads.c`.
const BLOCK: u64 = 32 * PAGES_PER_MIB;
/// The most user pages that a new instance adds before start.
const PRE_ADDED: u64 = 8 * PAGES_PER_MIB;
/// The fewest pages that a block must get at run time.
const FRESH: u64 = BLOCK - PRE_ADDED;
/// The rounds of the `churn` case.
const ROUNDS: u64 = 4;

/// Keeps the tests apart, since an enclave's background threads need a core of their own.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn expect(stats: &Stats, key: &str, range: impl RangeBounds<u64> + Debug) {
    if on_emulator() {
        stats.expect(key, range);
    }
}

/// Asserts that nine pages in ten cost the program no fault. How many of those the worker adds, and
/// how many a host call in its place, depends on whether the machine has a core to spare; the
/// manager's own tests fix that share on a fake machine.
#[track_caller]
fn expect_pages_added_in_batches(stats: &Stats) {
    if on_emulator() {
        let added = stats.get("leaves/eaug");
        stats.expect("app_exits_by_cause/eaug_fault", ..=added / 10);
        stats.expect("worker_pages", 1..=added);
    }
}

struct Workloads {
    program: Program,
    instance: Instance,
    _turn: MutexGuard<'static, ()>,
}

impl Workloads {
    fn new() -> Self {
        Self::on(Machine::chosen())
    }

    fn on(machine: Machine) -> Self {
        let turn = take_turn();
        let program = Program::compile("workloads");
        Self {
            instance: Instance::new([&program]).on(machine),
            program,
            _turn: turn,
        }
    }

    fn under(policy: &str) -> Self {
        let workloads = Self::new();
        workloads.instance.build_with(policy);
        workloads
    }

    /// Checks a policy under each outcome of a host read.
    fn under_each_host_read(policy: &str, check: impl Fn(Self)) {
        for machine in [Machine::chosen(), Machine::with_other_host_read()] {
            let workloads = Self::on(machine);
            workloads.instance.build_with(policy);
            check(workloads);
        }
    }

    fn run(&self, case: &str) -> (Outcome, Stats) {
        self.instance.run().measure(&self.program.path, &[case])
    }

    #[track_caller]
    fn count(&self, case: &str) -> Stats {
        let (outcome, stats) = self.run(case);
        assert_eq!(outcome.success().stdout, format!("ok {case}\n"));
        stats
    }

    /// Asserts that each round of `churn` adds its pages, an exit each, and trims them.
    fn churn_page_by_page(&self) -> Stats {
        let stats = self.count("churn");
        for key in ["leaves/eaug", "leaves/emodt", "app_exits"] {
            expect(&stats, key, ROUNDS * FRESH..);
        }
        expect(&stats, "worker_pages", 0..=0);
        stats
    }

    /// Asserts that later rounds of `churn` reuse the pages of the first.
    fn churn_from_the_cache(&self) -> Stats {
        let stats = self.count("churn");
        expect(&stats, "leaves/eaug", FRESH..2 * BLOCK);
        stats
    }
}

/// Runs the benchmark under each policy, and asserts that it prints what it prints natively.
fn gcbench<const N: usize>(
    machine: Machine,
    depth: &str,
    flags: &[&str],
    policies: [&str; N],
) -> [Stats; N] {
    const PYTHON: &str = "/usr/bin/python3";
    let _turn = take_turn();
    let script = source("../../demos/gcbench/gcbench.py");
    let expected = native(PYTHON, &[script.to_str().unwrap(), depth], "").success();
    let library = native(
        PYTHON,
        &["-c", "import os; print(os.path.dirname(os.__file__))"],
        "",
    );

    let instance = Instance::new([]).on(machine);
    instance.add(&[PYTHON, library.success().stdout.trim_end()]);
    fs::copy(script, instance.path("image/gcbench.py")).unwrap();
    policies.map(|policy| {
        let run = instance.build_with(policy).run().emulator_flags(flags);
        let (found, stats) = run.measure(PYTHON, &["/gcbench.py", depth]);
        assert_eq!(found, expected);
        stats
    })
}

#[test]
fn gcbench_under_adaptive_needs_few_exits_and_little_epc() {
    const UNHURRIED_SECONDS: u64 = 5;
    /// The default `trim_budget_permille`, at 7 µs for an interrupt.
    const TRIMS_PER_SECOND: u64 = 3000 / 7;
    let run = |policy| {
        let [stats] = gcbench(Machine::chosen(), "18", &["--timed"], [policy]);
        stats
    };
    let (adaptive, eager) = (run("adaptive"), run("eager"));
    if on_emulator() {
        // Trimming may cost a share of the time, so a run that is held up takes more interrupts.
        let delay = adaptive
            .time("run_seconds")
            .as_secs()
            .saturating_sub(UNHURRIED_SECONDS);
        let interrupts = adaptive
            .get("app_exits_by_cause/etrack")
            .min(delay * TRIMS_PER_SECOND);
        adaptive.expect("app_exits", ..=eager.get("app_exits") / 20 + interrupts);
        adaptive.expect("epc_peak_bytes", 32 * MIB..=128 * MIB);
        expect_pages_added_in_batches(&adaptive);
    }
}

#[test]
fn gcbench_runs_under_the_other_policies() {
    let [fixed, ..] = gcbench(
        Machine::chosen(),
        "14",
        &[],
        ["static", "demand", "retain", "batched"],
    );
    expect(&fixed, "leaves/eaug", 0..=0);
}

#[test]
fn gcbench_runs_through_the_hardware_layer() {
    for read in [HostRead::Returns, HostRead::Faults] {
        let [_, batched] = gcbench(Machine::Library(read), "14", &[], ["adaptive", "batched"]);
        batched.expect("host_calls/populate", 1..);
    }
}

#[test]
fn an_idle_enclave_gives_freed_memory_back() {
    let stats = Workloads::under("adaptive").count("free_512_mb_and_sleep");
    expect(&stats, "epc_peak_bytes", 512 * MIB..);
    expect(&stats, "epc_final_bytes", ..=48 * MIB);
}

#[test]
fn reserving_8_gib_does_no_work_per_page() {
    // Either run may end before its commit-ahead does, and the records take a few pages.
    const SLACK: u64 = 9 * PAGES_PER_MIB;
    let workloads = Workloads::new();
    for policy in DYNAMIC_POLICIES {
        workloads.instance.build_with(policy);
        let empty = workloads.count("nothing");
        let mut runs = vec![workloads.count("reserve_8_gib")];
        if policy == "adaptive" {
            runs.push(workloads.count("map_8_gib"));
        }
        for stats in runs.iter().filter(|_| on_emulator()) {
            for leaf in ["eaug", "eaccept", "emodt", "emodpr", "emodpe"] {
                let key = format!("leaves/{leaf}");
                stats.expect(&key, ..=empty.get(&key) + SLACK);
            }
        }
    }
}

#[test]
fn address_space_adds_no_pages() {
    let workloads = Workloads::new();
    let [small, large] = ["1GB", "32GB"].map(|size| {
        let key = "resource_limits.user_space_max_size";
        workloads.instance.set(key, size).build();
        workloads.count("nothing")
    });
    if on_emulator() {
        small.expect("leaves/eadd", 1..);
        assert_eq!(small.get("leaves/eadd"), large.get("leaves/eadd"));
    }
}

#[test]
fn commit_limit_is_a_real_cap() {
    check_commit_limit(Machine::chosen(), &DYNAMIC_POLICIES);
}

#[test]
fn commit_limit_holds_with_the_other_host_read() {
    check_commit_limit(Machine::with_other_host_read(), &["adaptive", "batched"]);
}

fn check_commit_limit(machine: Machine, policies: &[&str]) {
    let workloads = Workloads::on(machine);
    workloads.instance.tune("commit_limit", "64MB");
    for policy in policies {
        workloads.instance.build_with(policy);
        for (case, status, message_count) in [
            ("churn", 0, 0),
            ("alternate_mmap_and_brk", 0, 0),
            ("map_past_the_limit", 0, 1),
            ("populate_past_the_limit", 0, 1),
            ("touch_past_the_limit", 137, 1),
        ] {
            let (found, stats) = workloads.run(case);
            assert_eq!(found.status, status, "{found:?}");
            let messages = found
                .stderr
                .lines()
                .filter(|line| line.contains("commit_limit"));
            let names_peak: Vec<_> = messages.map(|line| line.contains("peak")).collect();
            assert_eq!(names_peak, vec![true; message_count], "{found:?}");
            expect(&stats, "epc_peak_bytes", 32 * MIB..=64 * MIB);
        }
    }
}

#[test]
fn static_adds_everything_before_start() {
    let stats = Workloads::under("static").count("churn");
    expect(&stats, "leaves/eadd", 512 * PAGES_PER_MIB..);
    expect(&stats, "leaves/eaug", 0..=0);
    expect(&stats, "leaves/emodt", 0..=0);
}

#[test]
fn eager_commits_at_mmap_and_trims_at_munmap() {
    let eager = Workloads::under("eager");
    expect(&eager.count("touch_three_pages"), "leaves/eaug", FRESH..);
    eager
        .churn_page_by_page()
        .expect("libos/page_faults", ..FRESH);
}

#[test]
fn demand_commits_a_page_per_fault_and_trims_at_munmap() {
    let demand = Workloads::under("demand");
    expect(
        &demand.count("touch_four_pages"),
        "leaves/eaug",
        ..FRESH / 2,
    );
    demand
        .churn_page_by_page()
        .expect("libos/page_faults", ROUNDS * FRESH..);
}

#[test]
fn retain_commits_a_mapping_on_its_fourth_fault_and_never_trims() {
    let retain = Workloads::under("retain");
    expect(&retain.count("touch_three_pages"), "leaves/eaug", ..FRESH);
    expect(&retain.count("touch_four_pages"), "leaves/eaug", FRESH..);
    retain.churn_from_the_cache();
    let stats = retain.count("free_128_mb");
    expect(&stats, "leaves/emodt", 0..=0);
    expect(&stats, "epc_final_bytes", 128 * MIB..);
}

#[test]
fn batched_exits_once_per_batch_and_bounds_its_cache() {
    Workloads::under_each_host_read("batched", |batched| {
        expect(&batched.count("touch_three_pages"), "leaves/eaug", FRESH..);
        let stats = batched.churn_from_the_cache();
        expect(&stats, "app_exits", ..FRESH / 2);
        expect(&stats, "worker_pages", 0..=0);
        // The cache holds 15% of 512 MB, so over a block goes back and about two stay.
        let stats = batched.count("free_128_mb");
        expect(&stats, "leaves/emodt", BLOCK..2 * BLOCK);
    });
}

#[test]
fn adaptive_adds_through_the_worker_and_reuses_freed_pages() {
    Workloads::under_each_host_read("adaptive", |adaptive| {
        let stats = adaptive.churn_from_the_cache();
        expect(&stats, "app_exits", ..FRESH / 2);
        expect_pages_added_in_batches(&stats);

        let run = adaptive
            .instance
            .run_with_modes()
            .env("BELLOWS_WORKER", "dead");
        let (outcome, stats) = run.measure(&adaptive.program.path, &["churn"]);
        outcome.success();
        expect(&stats, "worker_pages", 0..=0);
    });
}

#[test]
fn a_program_larger_than_the_epc_is_paged_unseen() {
    let workloads = Workloads::under("adaptive");
    if on_emulator() {
        let run = workloads
            .instance
            .run()
            .emulator_flags(&["--epc-size", "16MB"]);
        let (outcome, stats) = run.measure(&workloads.program.path, &["churn"]);
        outcome.success();
        for key in [
            "leaves/ewb",
            "leaves/eldu",
            "app_exits_by_cause/evicted_page",
        ] {
            stats.expect(key, BLOCK / 2..);
        }
    }
}

#[test]
fn aex_notify_leaves_one_exit_of_a_demand_faults_three() {
    let workloads = Workloads::new();
    let Workloads {
        instance, program, ..
    } = &workloads;
    instance.tune("aex_notify", true).build_with("demand");
    let with = workloads.count("free_128_mb");
    let run = instance.run().emulator_flags(&["--no-aex-notify"]);
    let (outcome, without) = run.measure(&program.path, &["free_128_mb"]);
    outcome.success();
    if on_emulator() {
        let faults = with.get("libos/page_faults");
        assert!(faults > 3 * BLOCK);
        with.expect("leaves/edeccssa", faults..);
        with.expect("app_exits", ..faults + faults / 10);
        without.expect("leaves/edeccssa", 0..=0);
        without.expect("app_exits", 3 * faults - faults / 10..);
    }
}

#[test]
fn siblings_switch_with_no_exit_and_hold_unchanged_pages_once() {
    let stats = Workloads::under("adaptive").count("switch_10000_times");
    expect(&stats, "app_exits_by_cause/eexit", ..2500);
    expect(&stats, "epc_peak_bytes", ..BLOCK * 4096 + (24 << 20));
}

#[test]
fn each_of_many_children_takes_a_few_exits() {
    let stats = Workloads::under("adaptive").count("wake_300_children");
    expect(&stats, "app_exits_by_cause/eexit", ..300 * 30);
}

#[test]
fn a_program_that_has_run_before_finds_its_pages_loaded() {
    let workloads = Workloads::new();
    workloads.instance.add(&["/usr/bin/true"]);
    workloads.instance.build_with("adaptive");
    // The first run loads about 200.
    expect(
        &workloads.count("start_100_programs"),
        "leaves/eacceptcopy",
        ..100 * 30,
    );
}
