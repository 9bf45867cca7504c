//! What hardware and Linux's driver do, and a quiet emulator hides.

use std::collections::{BTreeMap, BTreeSet};

use bellows_test::{HostRead, Instance, Linking, Machine, Program};

const EMULATOR: Machine = Machine::Emulator(HostRead::Returns);

fn with_letters(program: &Program) -> Instance {
    let instance = Instance::new([program]);
    instance.write("image/data/letters", &"x".repeat(8 << 20));
    instance
}

#[test]
fn a_quiet_machine_gives_what_linux_does() {
    let program = Program::compile("silicon");
    with_letters(&program)
        .build()
        .run()
        .check(&program, "/data");
}

#[test]
fn interrupts_and_repaired_faults_change_nothing() {
    let program = Program::compile("silicon");
    let instance = with_letters(&program).on(EMULATOR);
    instance.build();
    for flags in [&["--noise=1"][..], &["--noise=2", "--no-aex-notify"]] {
        let stats = instance
            .run()
            .emulator_flags(flags)
            .check(&program, "/data");
        for event in [
            "interrupts",
            "host_page_faults",
            "split_locks",
            "stale_tlb_faults",
        ] {
            stats.expect(&format!("noise/{event}"), 1..);
        }
        stats.expect("noise/narrow_host_accesses", 0..=0);
    }
}

#[test]
fn the_libos_reaches_host_memory_only_in_whole_words() {
    let mut seen = 0;
    for name in ["files", "sockets", "events"] {
        let program = Program::compile(name);
        let instance = Instance::new([&program]).on(EMULATOR);
        let run = instance.build().run().emulator_flags(&["--noise=3"]);
        let (outcome, stats) = run.measure(&program.path, &["-C", "/tmp"]);
        outcome.success();
        seen += stats.get("noise/host_page_faults");
        stats.expect("noise/narrow_host_accesses", 0..=0);
    }
    assert!(seen >= 10, "{seen}");
}

#[test]
fn each_enclave_has_addresses_of_its_own() {
    for (linking, policy, fixed) in [
        (Linking::Pie, "adaptive", &[][..]),
        (Linking::Pie, "static", &[]),
        (Linking::MuslStatic, "adaptive", &["program", "library"]),
    ] {
        let program = Program::link("addresses", linking);
        let instance = Instance::new([&program]);
        instance.build_with(policy);
        let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
        for _ in 0..8 {
            let output = instance.run().output(&program.path, &[]).success().stdout;
            for (part, address) in output.lines().filter_map(|line| line.split_once(" 0x")) {
                seen.entry(part.to_owned())
                    .or_default()
                    .insert(address.to_owned());
            }
        }
        assert_eq!(seen.len(), 6);
        seen.retain(|part, _| !fixed.contains(&part.as_str()));
        assert!(
            seen.values().all(|all| all.len() >= 4),
            "{policy}: {seen:?}"
        );
    }
}

#[test]
fn version_pages_pile_up_and_count_against_the_limit() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(EMULATOR);
    instance.tune("commit_limit", "64MB").build_with("eager");
    let (outcome, stats) = instance.run().measure(&program.path, &["churn"]);
    outcome.success();
    let (peak, versions) = (stats.get("epc_peak_bytes"), stats.get("epc_version_bytes"));
    assert!(versions > 2 * peak / 512, "{versions} for {peak}");

    let (_, stats) = instance
        .run()
        .measure(&program.path, &["churn", "touch_past_the_limit"]);
    let held = stats.get("epc_peak_bytes") + stats.get("epc_version_bytes");
    assert!((62 << 20..=64 << 20).contains(&held), "{held}");
}

#[test]
fn a_production_build_runs_where_the_tcs_flag_is_refused() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(Machine::Library(HostRead::Returns));
    instance.set("metadata.debuggable", false).build();
    for (notify, flags, taken) in [
        ("0", "strict", false),
        ("1", "strict", false),
        ("1", "any", true),
    ] {
        let counts = instance.path("counts.json");
        let run = (instance.run().env("SGXEMU_AEX_NOTIFY", notify))
            .env("SGXEMU_TCS_FLAGS", flags)
            .env("SGXEMU_STATS", counts.to_str().unwrap());
        run.output(&program.path, &["touch_three_pages"]).success();
        let counts: serde_json::Value =
            serde_json::from_slice(&std::fs::read(counts).unwrap()).unwrap();
        let mut enclaves = counts["enclaves"].as_array().unwrap().iter();
        assert_eq!(enclaves.any(|it| it["leaves"]["edeccssa"] != 0), taken);
    }
    let policy: serde_json::Value = serde_json::from_str(&instance.print("policy")).unwrap();
    assert_eq!(policy["mrenclave"].as_array().unwrap().len(), 2);
}

#[test]
fn an_enclave_that_a_suspend_has_taken_says_so() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(EMULATOR);
    let run = instance
        .build()
        .run_with_modes()
        .env("BELLOWS_SUSPEND", "1");
    let outcome = run.output(&program.path, &["churn"]);
    assert!(
        outcome.status == 1 && outcome.stderr.contains("suspended"),
        "{outcome:?}"
    );
}
