//! Addresses are plentiful and cost nothing, and a lack of them is explained.

use bellows_test::{DYNAMIC_POLICIES, HostRead, Instance, Linking, Machine, Program, on_emulator};

const SPAN: &str = "resource_limits.address_space_size";

#[test]
fn terabytes_can_be_reserved_with_no_work_for_each_page() {
    let program = Program::compile("reservations");
    let instance = Instance::new([&program]);
    // A step for each page would meet this limit, and not fill the host's memory.
    instance.tune("commit_limit", "256MB");
    for policy in DYNAMIC_POLICIES {
        instance.build_with(policy).run().check(&program, "/tmp");
    }
    let program = Program::link("reservations", Linking::NonPie);
    let instance = Instance::new([&program]).on(Machine::Library(HostRead::Returns));
    instance.build().run().check(&program, "/tmp");
}

#[test]
fn the_span_costs_no_epc() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]);
    let [small, large] = ["16GB", "16TB"].map(|size| {
        let run = instance.set(SPAN, size).build_with("demand").run();
        let (outcome, stats) = run.measure(&program.path, &["nothing"]);
        outcome.success();
        stats
    });
    if on_emulator() {
        assert_eq!(small.get("leaves/eadd"), large.get("leaves/eadd"));
        assert_eq!(small.get("leaves/eaug"), large.get("leaves/eaug"));
    }
}

#[test]
fn memory_that_no_machine_has_is_refused() {
    let program = Program::compile("too_long");
    let instance = Instance::new([&program]);
    let run = instance.build().run().env("OCCLUM_LOG_LEVEL", "warn");
    let outcome = run.output(&program.path, &["terabytes_of_memory_are_not_promised"]);
    let log = outcome.success().stderr;
    assert_eq!(log.matches("user_space_max_size").count(), 3, "{log}");
}

#[test]
fn a_lack_of_addresses_is_told_once_with_its_size_and_remedy() {
    let program = Program::compile("too_long");
    let instance = Instance::new([&program]);
    for (span, policy, remedy) in [
        ("16TB", "adaptive", "reserve less"),
        (
            "32GB",
            "adaptive",
            "raise resource_limits.address_space_size",
        ),
        (
            "16TB",
            "static",
            "raise resource_limits.user_space_max_size",
        ),
    ] {
        instance.set(SPAN, span).build_with(policy);
        let log = |level| {
            let run = instance.run().env("OCCLUM_LOG_LEVEL", level);
            let outcome = run.output(&program.path, &["no_addresses_for_32_tib"]);
            outcome.success().stderr
        };
        let (quiet, full) = (log("off"), log("warn"));
        assert_eq!(quiet.lines().count(), 1, "{quiet}");
        assert!(
            quiet.contains("33554432MB") && quiet.contains(remedy),
            "{quiet}"
        );
        assert!(full.contains("16777216MB"), "{full}");
    }
}
