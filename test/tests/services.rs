//! The calls that servers, databases and shells rely on.

use std::path::Path;
use std::{env, fs};

use bellows_test::{Instance, Program};

fn check(name: &str, folders: &[&str]) {
    let program = Program::compile(name);
    let instance = Instance::new([&program]);
    for folder in folders {
        instance.build().run().check(&program, folder);
    }
}

fn with_programs(names: &[&str]) -> Instance {
    let instance = Instance::new([]);
    for name in names {
        instance.add(&[&format!("/bin/{name}")]);
    }
    instance
}

fn shell(instance: &Instance, script: &str) -> String {
    let outcome = instance.run().output("/bin/sh", &["-ec", script]);
    outcome.success().stdout
}

#[test]
fn programs_hear_of_their_files() {
    check("notifying", &["/tmp", "/dev/shm"]);
}

#[test]
fn bytes_move_between_files() {
    check("moving", &["/tmp", "/dev/shm"]);
}

#[test]
fn processes_wait_for_each_other() {
    check("ipc", &["/tmp"]);
}

#[test]
fn terminals_control_jobs() {
    check("terminals", &["/tmp"]);
}

#[test]
fn lowered_limits_hold() {
    check("limits", &["/tmp"]);
}

#[test]
fn interfaces_are_the_hosts() {
    check("interfaces", &["/tmp"]);
}

#[test]
fn permissions_hold_for_other_users() {
    check("permissions", &["/tmp", "/dev/shm"]);
}

/// `fixtures/store-given-key-v1` has a program's key and an extended attribute. It is never made again.
#[test]
fn programs_mount_folders_and_stores() {
    let program = Program::compile("mounting");
    let instance = Instance::new([&program]);
    instance.write("shared/file", "of the host");
    instance.build();
    let pass = |case| {
        let args = ["-C", "/dev/shm", case];
        instance.run().output(&program.path, &args).success()
    };
    pass("memory_and_host_folders_are_mounted");
    pass("ranges_are_zeroed_and_moved");
    let args = ["-C", "/tmp", "ranges_are_zeroed_and_moved"];
    instance.run().output(&program.path, &args).success();
    pass("makes_a_store");
    assert!(pass("finds_the_store").stderr.contains("another key"));

    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/store-given-key-v1");
    let store = instance.path("keyed/store");
    if env::var_os("BELLOWS_WRITE_FIXTURE").is_some() && !fixture.exists() {
        let mut bytes = fs::read(&store).unwrap();
        let last = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        bytes.truncate((last + 1).next_multiple_of(4096));
        fs::write(&fixture, bytes).unwrap();
    }
    fs::copy(fixture, store).unwrap();
    pass("finds_the_store");
}

#[test]
fn what_is_unsupported_is_logged_once_by_name() {
    let program = Program::compile("unsupported");
    let instance = Instance::new([&program]);
    let run = instance.build().run().env("OCCLUM_LOG_LEVEL", "warn");
    let log = run.output(&program.path, &[]).success().stderr;
    for name in [
        "bpf:",
        "FICLONE",
        "F_NOTIFY",
        "MADV_MERGEABLE",
        "CLONE_NEWNET",
    ] {
        assert_eq!(log.matches(name).count(), 1, "{name} in {log}");
    }
}

#[test]
fn memory_sizes_follow_the_commit_limit() {
    let instance = with_programs(&["sh", "cat", "head"]);
    instance.tune("commit_limit", "100MB").build();
    let script =
        "head -n 1 /proc/meminfo; cat /sys/fs/cgroup/memory.max /proc/self/cgroup /proc/1/comm
        echo 500 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj";
    let found = shell(&instance, script);
    assert_eq!(
        found,
        "MemTotal:         102400 kB\n104857600\n0::/\ninit\n500\n"
    );
}

#[test]
fn the_settings_of_occlums_glibc_take_effect() {
    let instance = with_programs(&["sh", "cat"]);
    instance.write("image/opt/occlum/glibc/etc/timezone", "Asia/Tokyo\n");
    assert_eq!(shell(instance.build(), "cat /etc/timezone"), "Asia/Tokyo\n");
}

#[test]
fn programs_start_as_the_configured_user_and_stop_by_their_signal() {
    let instance = with_programs(&["sh", "id", "stat", "sleep"]);
    instance.write("image/data/file", "");
    let attributes = r#"{"version": 1, "files": {"/data/": {"uid": 33, "gid": 34}}}"#;
    instance.write("image-attributes.json", attributes);
    instance
        .set("process.user", "33:34")
        .set("process.groups", [5]);
    instance.set("process.stop_signal", "SIGUSR1").build();
    let script =
        "id -u; id -G; echo >/data/new; echo >/tmp/new; stat -c %u:%g /data /data/file /data/new";
    assert_eq!(shell(&instance, script), "33\n34 5\n33:34\n0:0\n33:34\n");

    let stopped = instance.script(
        r#"mkfifo ready
        "$OCCLUM" run /bin/sh -c 'trap "exit 7" USR1; echo; while :; do sleep 0.01; done' >ready &
        read -r _ <ready; kill $!; wait $!"#,
    );
    assert_eq!(stopped.status, 7, "{stopped:?}");
}

#[test]
fn an_interactive_bash_manages_jobs_under_run_and_exec() {
    let instance = with_programs(&["bash", "cat"]);
    let driver = bellows_test::source("interactive.py");
    instance
        .build()
        .script(&format!(
            r#"python3 '{0}' "$OCCLUM" run /bin/bash
        "$OCCLUM" start; trap '"$OCCLUM" stop' EXIT
        python3 '{0}' "$OCCLUM" exec /bin/bash"#,
            driver.display()
        ))
        .success();
}
