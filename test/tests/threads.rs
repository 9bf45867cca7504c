//! What threads and the clock cost, by counts, and that saving exits strands nobody.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bellows_test::{Instance, Linking, Program, Stats, on_emulator};

const KIB: u64 = 1 << 10;
/// These are as in `scheduling.c`.
const WAKE_UPS: u64 = 8 * 2000;
const STARTS: u64 = 4000;
const IDLERS: u64 = 500;
const GROWN_PAGES: u64 = 64 * 4 * 256;

/// Keeps the tests apart, since a thread that is often preempted does not look quick.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs one case of a program, on this machine or as if it had so many processors.
fn count(name: &str, case: &str, cpus: Option<&str>) -> Stats {
    let (_turn, program) = (take_turn(), Program::compile(name));
    let instance = Instance::new([&program]);
    instance.build();
    let run = match cpus {
        Some(cpus) => instance.run_with_modes().env("BELLOWS_CPUS", cpus),
        None => instance.run(),
    };
    let (outcome, stats) = run.measure(&program.path, &[case]);
    assert_eq!(outcome.success().stdout, format!("ok {case}\n"));
    stats
}

#[test]
fn threads_that_take_turns_behave_as_on_linux() {
    let (_turn, program) = (take_turn(), Program::compile("scheduling"));
    let instance = Instance::new([&program]);
    instance.build().run().check(&program, "/tmp");
    instance
        .run_with_modes()
        .env("BELLOWS_CPUS", "64")
        .check(&program, "/tmp");
}

#[test]
fn the_clocks_behave_as_on_linux() {
    for linking in [Linking::Pie, Linking::Static] {
        let (_turn, program) = (take_turn(), Program::link("clocks", linking));
        let instance = Instance::new([&program]);
        for aex_notify in [true, false] {
            instance
                .tune("aex_notify", aex_notify)
                .build()
                .run()
                .check(&program, "/tmp");
        }
    }
}

#[test]
fn reading_the_clock_takes_no_system_call() {
    count("clocks", "no_thread_sees_time_go_back", None).expect("libos/syscalls_patched", ..500);
}

#[test]
fn a_thread_that_wakes_another_and_blocks_hands_over_with_no_exit() {
    count("scheduling", "ring", None).expect("host_calls/wake", ..WAKE_UPS / 10);
    count("scheduling", "starts", None).expect("host_calls/wake", ..STARTS / 5);
}

#[test]
fn an_idle_thread_holds_at_most_96_kib() {
    let peak = |case| count("scheduling", case, None).get("libos/held_peak_bytes");
    let each = (peak("idle_threads") - peak("one_idle_thread")) / (IDLERS - 1);
    assert!(each <= 96 * KIB, "{each} bytes");
}

#[test]
fn the_pages_of_stacks_that_grew_are_counted_and_given_back() {
    let stats = count("scheduling", "deep_threads_come_and_go", None);
    stats.expect("host_calls/start_thread", 40..);
    if on_emulator() {
        let held = stats.get("libos/held_final_bytes");
        stats.expect("epc_final_bytes", held - 256 * KIB..=held + 256 * KIB);
    }
}

#[test]
fn growing_on_64_threads_takes_few_shared_locks() {
    let stats = count("scheduling", "many_threads_grow", Some("64"));
    for (lock, most) in [
        ("regions", GROWN_PAGES / 16),
        ("lanes", GROWN_PAGES),
        ("lists", GROWN_PAGES),
        ("heap", GROWN_PAGES / 4),
    ] {
        stats.expect(&format!("libos/locks/{lock}"), 1..most);
    }
}

#[test]
fn a_busy_background_gets_helpers_where_there_are_processors() {
    let few = count("scheduling", "a_large_block_is_freed", Some("2"));
    assert!(!few.has("host_calls/start_thread"));
    let many = count("scheduling", "a_large_block_is_freed", Some("64"));
    many.expect("host_calls/start_thread", 1..=8);
}
