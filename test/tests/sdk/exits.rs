//! What the emulator counts.

use std::thread;

use crate::kit::Host;

const PAGES_IN_256_MB: u64 = 1 << 16;

/// What a case adds to a count, beyond starting the enclave.
fn added(host: Host, case: &str, pointer: &str) -> u64 {
    let count = host.pass(case).count(pointer) - host.pass("nothing").count(pointer);
    println!("{case} on {host:?}: {count} {pointer}");
    count
}

#[test]
fn a_sequential_touch_takes_few_of_the_exits_of_a_page_per_fault() {
    let baseline = 16
        * added(
            Host::Stock,
            "sequential_touch_with_a_page_per_fault",
            "/app_exits",
        );
    assert_eq!(baseline / PAGES_IN_256_MB, 3);
    for (host, percent) in [
        (Host::Stock, 40),
        (Host::Library, 5),
        (Host::LibraryWhoseReadsFault, 5),
        (Host::LibraryOnOneProcessor, 5),
    ] {
        assert!(added(host, "sequential_touch", "/app_exits") <= baseline * percent / 100);
    }
}

#[test]
fn a_heap_grows_with_at_most_a_few_exits_for_a_step() {
    let (steps, pages) = (1024, 16 * 1024);
    assert!(added(Host::Stock, "heap_growth", "/app_exits") <= pages + 32);
    assert!(added(Host::Library, "heap_growth", "/app_exits") <= 3 * steps);
}

#[test]
fn scattered_touches_commit_only_their_pages() {
    // And a record for each 2 MB, three to a page.
    assert!(added(Host::Library, "scattered_touches", "/leaves/eaug") <= 1000 + 52);
}

#[test]
fn freeing_gives_back_what_was_added_ahead() {
    for host in [Host::Stock, Host::Library] {
        let held = |case| {
            let run = host.pass(case);
            run.count("/leaves/eadd") + run.count("/leaves/eaug") - run.count("/leaves/eremove")
        };
        // The stack may have grown by a step.
        assert!(held("guesses_are_given_back") <= held("nothing") + 8);
    }
}

#[test]
fn the_library_runs_a_worker_for_the_life_of_the_enclave_if_a_processor_is_free() {
    let beside = u64::from(thread::available_parallelism().unwrap().get() > 1);
    for (host, workers) in [
        (Host::Stock, 0),
        (Host::LibraryOnOneProcessor, 0),
        (Host::Library, beside),
        (Host::LibraryUnderPython, beside),
    ] {
        assert_eq!(
            host.pass("guesses_are_given_back").figure("workers"),
            workers,
            "{host:?}"
        );
    }
}
