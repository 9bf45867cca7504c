//! What is left of files that were never synced, however `occlum` ends.

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, thread};

use bellows_test::{Instance, Outcome, native, on_emulator};
use serde_json::Value;

use crate::{BLOCK, seeds};

/// Where a new store keeps its checkpoint.
const CHECKPOINT: Range<usize> = 6 * BLOCK..7 * BLOCK;

fn with_a_shell() -> Instance {
    let instance = Instance::new([]);
    instance.add(&["/bin/sh", "/bin/cat"]);
    instance
}

fn cat(instance: &Instance, path: &str) -> String {
    let outcome = instance.run().output("/bin/cat", &[path]).success();
    assert_eq!(outcome.stderr, "");
    outcome.stdout
}

/// The same, of what was committed.
fn cat_without_checkpoint(instance: &Instance, path: &str) -> String {
    let mut store = fs::read(instance.store()).unwrap();
    store[CHECKPOINT].fill(0);
    fs::write(instance.store(), store).unwrap();
    cat(instance, path)
}

fn send(signal: i32, pid: u32) {
    let script = format!("prlimit --pid={pid} --core=0 && kill -{signal} {pid}");
    native("/bin/sh", &["-c", &script], "").success();
}

fn server_pid(instance: &Instance) -> u32 {
    let json = instance.occlum("status", &["--json"]).success().stdout;
    let status: Value = serde_json::from_str(&json).unwrap();
    status["server"]["pid"]
        .as_u64()
        .unwrap()
        .try_into()
        .unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "never: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn assert_lost(outcome: &Outcome, status: i32, words: &str) {
    assert!(
        outcome.status == status && outcome.stderr.contains(words),
        "{outcome:?}"
    );
}

#[test]
fn closed_files_survive_kill_9_by_a_checkpoint() {
    let instance = with_a_shell();
    instance.build();
    // The checkpoint of many files is made by another thread than that of one.
    for count in [1, 500] {
        let script = format!(
            "while [ $((n += 1)) -le {count} ]; do echo kept >/tmp/{count}-$n; done
             echo ready; while read _; do echo >>/ticks; done"
        );
        let mut running = instance.run().start("/bin/sh", &["-c", &script]);
        assert_eq!(running.line(), "ready");
        let checkpoint = || fs::read(instance.store()).unwrap()[CHECKPOINT].to_vec();
        let before = checkpoint();
        wait_until("a later checkpoint", || {
            running.send("\n");
            checkpoint() != before
        });
        running.kill();
        assert_eq!(cat(&instance, &format!("/tmp/{count}-{count}")), "kept\n");
    }
}

#[test]
fn a_power_failure_among_checkpoints_leaves_whole_files() {
    if !on_emulator() {
        return;
    }
    const REPLACE: &str = "cat /bin/sh >/new; mv /new /file";
    let instance = with_a_shell();
    instance.add(&["/bin/mv", "/bin/sleep", "/bin/cmp"]);
    instance.build();
    let first = instance.run().output("/bin/sh", &["-ec", REPLACE]);
    first.success();
    for seed in seeds(8) {
        let run = instance.run_with_modes().env("BELLOWS_CRASH_STEPS", "16");
        let run = run.env("BELLOWS_CRASH_SEED", &(5 + 17 * seed).to_string());
        let script = format!("while :; do {REPLACE}; sleep 0.06; done");
        assert_eq!(
            run.start("/bin/sh", &["-ec", &script]).finish().status,
            128 + 9
        );
        instance
            .run()
            .output("/bin/cmp", &["/bin/sh", "/file"])
            .success();
    }
}

#[test]
fn any_other_fatal_signal_commits_first_and_then_acts() {
    let instance = with_a_shell();
    instance.build();
    for signal in [6, 7, 10, 11, 14, 24, 31, 34, 64] {
        let script = format!("echo {signal} >/file; echo ready; while :; do :; done");
        let running = instance.run().start("/bin/sh", &["-c", &script]);
        assert_eq!(running.line(), "ready");
        send(signal, running.id());
        let outcome = running.finish();
        assert_eq!(outcome.status, 128 + signal);
        assert_eq!(outcome.stderr, "killed by SIGKILL\n");
        assert_eq!(
            cat_without_checkpoint(&instance, "/file"),
            format!("{signal}\n")
        );
    }
}

#[test]
fn so_does_one_to_a_server() {
    let instance = with_a_shell();
    instance.build();
    for signal in [6, 10] {
        instance.occlum("start", &[]).success();
        let script = format!("echo {signal} >/file");
        instance
            .occlum("exec", &["/bin/sh", "-c", &script])
            .success();
        send(signal, server_pid(&instance));
        wait_until("the server's end", || {
            instance.occlum("status", &[]).stdout == "built\n"
        });
        assert_eq!(
            cat_without_checkpoint(&instance, "/file"),
            format!("{signal}\n")
        );
    }
}

/// The second change has its room set aside, so only writing it out can fail.
const BREAK_THE_DISK: &str = "echo old >/file; echo 0 >/host/disk-size; echo new >>/file";

#[test]
fn a_failed_last_commit_fails_the_run() {
    let instance = with_a_shell();
    instance.build();
    for (own, expected) in [(0, 1), (3, 3)] {
        let outcome = instance.script_on_a_small_disk(&format!(
            r#"rm -f disk-size; "$OCCLUM" run /bin/sh -ec '{BREAK_THE_DISK}; echo done; exit {own}'"#
        ));
        assert_eq!(outcome.stdout, "done\n");
        assert_lost(&outcome, expected, "could not be saved");
    }
}

#[test]
fn and_stop_even_with_no_socket() {
    let instance = with_a_shell();
    instance.build();
    for (step, words) in [
        (":", "could not be saved"),
        ("rm run/occlum_exec.sock", "not cleanly"),
    ] {
        let served = instance.script_on_a_small_disk(&format!(
            r#"rm -f disk-size; "$OCCLUM" start
               "$OCCLUM" exec /bin/sh -ec '{BREAK_THE_DISK}'; {step}"#
        ));
        assert_lost(&instance.occlum("stop", &[]), 1, words);
        served.success();
    }
}
