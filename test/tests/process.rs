//! Signals, registers, exit statuses and the facts that a process can ask for.

use bellows_test::{Instance, Program, native};

fn check(name: &str, policies: &[&str]) {
    let program = Program::compile(name);
    let instance = Instance::new([&program]);
    for policy in policies {
        instance.build_with(policy).run().check(&program, "/tmp");
    }
}

#[test]
fn signals_reach_their_handlers() {
    check("signals", &["adaptive", "demand", "static"]);
}

#[test]
fn registers_survive_calls_faults_and_handlers() {
    check("registers", &["adaptive", "demand"]);
}

#[test]
fn clocks_identities_randomness_and_cpuid_work() {
    check("system", &["adaptive"]);
}

#[test]
fn unsupported_calls_give_enosys() {
    let program = Program::compile("unsupported");
    let instance = Instance::new([&program]);
    instance.build().run().output(&program.path, &[]).success();
}

#[test]
fn the_full_exit_status_is_passed_on() {
    let program = Program::compile("endings");
    let instance = Instance::new([&program]);
    instance.build();
    let scratch = instance.path("");
    for (case, status) in [
        ("exit_0", 0),
        ("exit_1", 1),
        ("exit_128", 128),
        ("exit_255", 255),
        ("exit_259", 3),
        ("last_thread_exits", 7),
        ("runs_ud2", 128 + 4),
        ("runs_int3", 128 + 5),
        ("aborts", 128 + 6),
        ("reads_past_a_file", 128 + 7),
        ("divides_by_zero", 128 + 8),
        ("kills_itself", 128 + 9),
        ("reads_null", 128 + 11),
        ("faults_with_sigsegv_blocked", 128 + 11),
        ("overflows_the_stack_with_no_room_for_the_handler", 128 + 11),
        ("terminates_itself", 128 + 15),
    ] {
        let expected = native(
            &program.host_path,
            &["-C", scratch.to_str().unwrap(), case],
            "",
        );
        assert_eq!(expected.status, status, "{case}, natively: {expected:?}");
        let found = instance.run().output(&program.path, &["-C", "/tmp", case]);
        assert_eq!(found.status, status, "{case}: {found:?}");
        assert_eq!(found.stdout, expected.stdout, "{case}");
    }
}
