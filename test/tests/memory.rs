//! Memory calls behave as on Linux under every policy.

use std::fs;

use bellows_test::{DYNAMIC_POLICIES, HostRead, Instance, Machine, Program, Run};

const PROGRAMS: [&str; 8] = [
    "mmap",
    "mprotect",
    "mremap",
    "advice",
    "brk",
    "user_copy",
    "random_memory",
    "file_map",
];

/// Runs every memory program with one key of `resource_limits.edmm` set.
fn check_all(
    machine: Machine,
    key: &str,
    value: impl Into<serde_json::Value>,
    run: fn(&Instance) -> Run,
) {
    let programs = PROGRAMS.map(Program::compile);
    let instance = Instance::new(&programs).on(machine);
    let value = value.into();
    if value == "static" {
        // As in Occlum without EDMM, `brk` and `mmap` then share a pool that the user must size.
        instance.set("resource_limits.user_space_max_size", "1GB");
        instance.set("process.default_heap_size", "320MB");
    }
    instance.tune(key, value).build();
    for program in &programs {
        run(&instance).check(program, "/tmp");
    }

    let [.., file_map] = &programs;
    run(&instance).check(file_map, "/host");
    let written = fs::read_to_string(instance.path("shared_writes_are_left_for_exit/f"));
    assert_eq!(written.unwrap(), "kept");
}

fn check_policy(policy: &str) {
    check_on(Machine::chosen(), policy);
}

fn check_on(machine: Machine, policy: &str) {
    check_all(machine, "policy", policy, Instance::run);
}

#[test]
fn adaptive() {
    check_policy("adaptive");
}

#[test]
fn static_policy() {
    check_policy("static");
}

#[test]
fn eager() {
    check_policy("eager");
}

#[test]
fn demand() {
    check_policy("demand");
}

#[test]
fn retain() {
    check_policy("retain");
}

#[test]
fn batched() {
    check_policy("batched");
}

#[test]
fn adaptive_with_strict_unmap() {
    check_all(Machine::chosen(), "strict_unmap", true, Instance::run);
}

#[test]
fn adaptive_with_the_other_host_read() {
    check_on(Machine::with_other_host_read(), "adaptive");
}

#[test]
fn batched_with_the_other_host_read() {
    check_on(Machine::with_other_host_read(), "batched");
}

#[test]
fn the_hardware_layer_when_host_reads_return() {
    check_on(Machine::Library(HostRead::Returns), "adaptive");
}

#[test]
fn the_hardware_layer_when_host_reads_fault() {
    check_on(Machine::Library(HostRead::Faults), "adaptive");
}

#[test]
fn adaptive_with_a_dead_worker() {
    check_all(Machine::chosen(), "policy", "adaptive", |instance| {
        instance.run_with_modes().env("BELLOWS_WORKER", "dead")
    });
}

#[test]
fn stale_accesses_fault_under_every_policy() {
    let program = Program::compile("stale_access");
    let instance = Instance::new([&program]);
    for policy in DYNAMIC_POLICIES.into_iter().chain(["static"]) {
        instance.build_with(policy).run().check(&program, "/tmp");
    }
}

#[test]
fn stale_accesses_fault_on_a_plainer_processor() {
    let program = Program::compile("stale_access");
    let instance = Instance::new([&program]);
    instance.build();
    for flags in [
        ["--no-protection-keys"].as_slice(),
        &["--no-aex-notify"],
        &["--no-protection-keys", "--no-aex-notify"],
    ] {
        instance.run().emulator_flags(flags).check(&program, "/tmp");
    }
}

#[test]
fn stale_accesses_fault_through_the_hardware_layer() {
    let program = Program::compile("stale_access");
    let instance = Instance::new([&program]).on(Machine::Library(HostRead::Faults));
    instance.build().run().check(&program, "/tmp");
}

#[test]
fn strict_unmap_leaves_nothing_to_the_hosts_page_tables() {
    let program = Program::compile("stale_access");
    let instance = Instance::new([&program]);
    instance.tune("strict_unmap", true);
    for policy in ["adaptive", "retain", "static"] {
        let stats = instance.build_with(policy).run().check(&program, "/tmp");
        assert!(!stats.has("host_calls/close"));
    }
}

#[test]
fn adaptive_without_protection_keys() {
    check_all(Machine::chosen(), "policy", "adaptive", |instance| {
        instance.run().emulator_flags(&["--no-protection-keys"])
    });
}

#[test]
fn writes_to_a_mapped_file_survive_other_threads() {
    let program = Program::compile("shared_writes");
    let instance = Instance::new([&program]);
    instance.build();
    for folder in ["/tmp", "/host", "/dev/shm"] {
        instance.run().check(&program, folder);
    }
}

#[test]
fn host_areas_lie_outside_and_go_with_their_process() {
    let program = Program::compile("host_areas");
    let instance = Instance::new([&program]);
    let run = instance.build().run();
    let (outcome, stats) = run.measure(&program.path, &["-C", "/tmp"]);
    outcome.success();
    // The host refuses two lengths.
    let given = stats.get("host_calls/map_area") - 2;
    assert_eq!(stats.get("host_calls/unmap_area"), given);

    instance.set("env.default", ["LIMITED=1"].as_slice());
    let run = instance.tune("commit_limit", "64MB").build().run();
    run.output(&program.path, &["room_follows_the_commit_limit"])
        .success();
}
