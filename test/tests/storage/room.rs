//! The room that a store takes, on the disk and in the enclave.

use bellows_test::{Outcome, on_emulator};

use crate::{MIB, Storing, lines, numbers};

/// Runs a case on a disk that has room for a store of `limit` bytes.
fn on_a_small_disk(storing: &Storing, limit: u64, args: &[&str], input: &[u64]) -> Outcome {
    let (instance, path) = (&storing.instance, &storing.program.path);
    instance.write("disk-size", &limit.to_string());
    instance.write("input", &lines(input));
    let script = format!(r#""$OCCLUM" run {path} {} <input"#, args.join(" "));
    instance.script_on_a_small_disk(&script).success()
}

#[test]
fn a_full_disk_gives_enospc_loses_nothing_and_can_be_cleared() {
    const LIMIT: u64 = 16 * MIB;
    let storing = Storing::built();
    storing.pass("writes", &[1, MIB]);
    let args = ["-C", "/tmp", "fills_the_disk"];
    let written = numbers(&on_a_small_disk(&storing, LIMIT, &args, &[]))[0];
    assert!(written > LIMIT / 2, "only {written} bytes fit");

    let limit = storing.store_size();
    on_a_small_disk(&storing, limit, &["makes_room"], &[written]);
    storing.pass("reads", &[1, MIB]);
}

#[test]
fn disk_size_is_a_limit() {
    let storing = Storing::new();
    storing.instance.set_layer("disk_size", "16MB").build();
    let filled = storing.attempt(&["-C", "/tmp", "fills_the_disk"], &[]);
    let written = numbers(&filled.success())[0];
    assert!(written > 8 * MIB, "only {written} bytes fit");
    storing.attempt(&["makes_room"], &[written]).success();
    assert!(storing.store_size() <= 16 * MIB);
}

#[test]
fn rewriting_a_file_does_not_grow_the_store() {
    let storing = Storing::built();
    storing.pass("rewrites", &[8]);
    let settled = storing.store_size();
    for rounds in [60, 4, 4] {
        storing.pass("rewrites", &[rounds]);
        assert!(storing.store_size() <= settled);
    }
}

#[test]
fn a_deleted_file_that_was_open_at_a_crash_is_freed() {
    let storing = Storing::built();
    let size_after = |crashes| {
        for _ in 0..crashes {
            storing
                .start(&["-C", "/tmp", "holds_a_deleted_file"])
                .kill();
        }
        storing.store_size()
    };
    let settled = size_after(3);
    assert!(size_after(12) <= settled);
}

#[test]
fn the_cache_is_enclave_memory_up_to_cache_size() {
    let storing = Storing::new();
    let [small, large] = ["192KB", "16MB"].map(|size| {
        storing.instance.set_layer("cache_size", size).build();
        storing.pass("needs_the_caches_memory", &[32 * MIB, 0])
    });
    let machines_count = on_emulator().then_some("epc_peak_bytes");
    for key in machines_count.into_iter().chain(["libos/held_peak_bytes"]) {
        large.expect(key, small.get(key) + 10 * MIB..small.get(key) + 24 * MIB);
    }
}

#[test]
fn the_cache_stays_within_commit_limit_and_gives_way() {
    const LIMIT: u64 = 40 * MIB;
    let storing = Storing::new();
    storing.instance.tune("commit_limit", format!("{LIMIT}B"));
    storing.instance.set_layer("cache_size", "256MB");
    for policy in ["adaptive", "eager"] {
        storing.instance.build_with(policy);
        let stats = storing.pass("needs_the_caches_memory", &[48 * MIB, 28 * MIB]);
        if on_emulator() {
            stats.expect("epc_peak_bytes", ..=LIMIT);
        }
    }
}
