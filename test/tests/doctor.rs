//! `occlum doctor`, and hardware mode's refusals.

use bellows_test::{HostRead, Instance, Machine, Program};

const CHECKS: [&str; 8] = [
    "CPU",
    "SGX2",
    "Kernel",
    "vDSO",
    "Device",
    "EPC",
    "Addresses",
    "AEX-Notify",
];

#[test]
fn doctor_foretells_whether_hardware_mode_works_here() {
    let report = Machine::Hardware.doctor(&[]);
    for check in CHECKS {
        let mut lines = report.stdout.lines();
        assert!(lines.any(|line| line.starts_with(check)), "{report:?}");
    }
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(Machine::Hardware);
    let run = instance.build().run().output(&program.path, &["nothing"]);
    assert_eq!(run.status, report.status, "{run:?}\n{report:?}");

    let remedies = |text: &str| text.matches("Remedy: ").count();
    assert_eq!(remedies(&report.stdout) > 0, report.status == 1);
    assert_eq!(remedies(&run.stderr), remedies(&report.stdout));
    assert_eq!(run.stderr.contains("SGX_MODE=SIM"), report.status == 1);
}

#[test]
fn under_the_library_it_is_ready_and_says_that_it_is_emulated() {
    let report = Machine::Library(HostRead::Returns).doctor(&[]).success();
    assert!(
        report.stdout.contains("ready, but on the emulator"),
        "{report:?}"
    );
}

#[test]
fn measuring_finds_the_host_reads_outcome_and_ends_with_a_cost_file() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(Machine::Emulator(HostRead::Returns));
    instance.build();
    for read in [HostRead::Returns, HostRead::Faults] {
        let report = Machine::Library(read).doctor(&["--measure"]);
        let report = report.success().stdout;
        assert!(report.starts_with("EMULATED"), "{report}");
        assert!(
            report.contains(&format!("page {}.", read.name())),
            "{report}"
        );

        instance.write("costs.json", report.lines().last().unwrap());
        let run = instance.run().emulator_flags(&["--costs", "costs.json"]);
        run.output(&program.path, &["nothing"]).success();
    }
}

#[test]
fn hardware_mode_finds_aex_notify_and_runs_with_or_without_it() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]).on(Machine::Library(HostRead::Returns));
    instance.build();
    for (has, is_used) in [("0", false), ("1", true)] {
        let run = instance.run().env("SGXEMU_AEX_NOTIFY", has);
        let run = run.env("SGXEMU_STATS", "counts.json");
        run.output(&program.path, &["touch_four_pages"]).success();
        let counts = std::fs::read(instance.path("counts.json")).unwrap();
        let counts: serde_json::Value = serde_json::from_slice(&counts).unwrap();
        let mut enclaves = counts["enclaves"].as_array().unwrap().iter();
        assert_eq!(enclaves.any(|it| it["leaves"]["edeccssa"] != 0), is_used);
    }
}
