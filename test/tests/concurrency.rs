//! Threads, processes, and the files and sockets between them.

use bellows_test::{Instance, Linking, Program};

const POLICIES: [&str; 3] = ["adaptive", "eager", "static"];

/// Checks the first program, in an image that holds them all.
fn compare(programs: &[Program], policies: &[&str]) {
    let instance = Instance::new(programs);
    for policy in policies {
        instance.build_with(policy);
        instance.run().check(&programs[0], "/tmp");
    }
}

#[test]
fn threads_and_futexes_work() {
    let program = Program::compile("threads");
    let instance = Instance::new([&program]);
    // glibc loads this to cancel a thread.
    instance.add(&["/lib/x86_64-linux-gnu/libgcc_s.so.1"]);
    for policy in POLICIES {
        instance.build_with(policy).run().check(&program, "/tmp");
    }
}

#[test]
fn signals_and_timers_interrupt_threads() {
    compare(&[Program::compile("interruptions")], &POLICIES);
}

#[test]
fn programs_are_started_awaited_and_stopped() {
    compare(&[Program::compile("spawning")], &["adaptive"]);
}

#[test]
fn fork_copies_and_shares() {
    compare(&[Program::compile("fork")], &POLICIES);
}

#[test]
fn programs_at_one_address_take_turns() {
    let linkings = [Linking::NonPie, Linking::Static];
    let programs = linkings.map(|linking| Program::link("fixed_address", linking));
    compare(&programs, &POLICIES);

    // With so few addresses, the gap before the break is most often where the larger one ends.
    let instance = Instance::new(&programs);
    instance
        .set("resource_limits.user_space_max_size", "64MB")
        .set("process.default_heap_size", "1MB")
        .build_with("static");
    for _ in 0..8 {
        instance.run().check(&programs[0], "/tmp");
    }
}

#[test]
fn pipes_and_event_files_wake_their_waiters() {
    compare(&[Program::compile("events")], &["adaptive"]);
}

#[test]
fn locks_and_named_memory_are_shared() {
    compare(&[Program::compile("sharing")], &["adaptive"]);
}

#[test]
fn proc_describes_processes_and_the_machine() {
    compare(&[Program::compile("proc")], &["adaptive"]);
}

#[test]
fn sockets_work_with_and_without_exitless_calls() {
    let program = Program::compile("sockets");
    let instance = Instance::new([&program]);
    instance.build().run().check(&program, "/tmp");
    instance.set("resource_limits.exitless", false);
    instance.build().run().check(&program, "/tmp");
}

#[test]
fn threads_that_call_the_host_at_once_each_get_their_own_answer() {
    let program = Program::compile("contention");
    let instance = Instance::new([&program]);
    for is_exitless in [true, false] {
        instance
            .set("resource_limits.exitless", is_exitless)
            .build();
        let folder = format!("exitless-{is_exitless}");
        instance.write(&format!("{folder}/.keep"), "");
        instance.run().check(&program, &format!("/host/{folder}"));
    }
    instance.run().check(&program, "/tmp");
}
