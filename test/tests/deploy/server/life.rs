//! Starting and stopping.

use std::fs;

use bellows_test::{Instance, on_emulator};
use rustix::process::Signal;

use super::{SOCKET, Served, eventually, refused, signal};

#[test]
fn status_follows_the_instance() {
    let fresh = Instance::new([]);
    assert_eq!(fresh.occlum("status", &[]).stdout, "initialized\n");
    refused(&fresh.occlum("start", &[]), "occlum build");

    let app = Served::built();
    assert_eq!(app.status(), "built");
    refused(&app.shell(":"), "occlum start");
    refused(&app.occlum("stop", &[]), "no server is running");
    refused(&app.occlum("stop", &["--grace=-1"]), "number of seconds");

    refused(&app.occlum("start", &["--config-svn", "1"]), "enable_kss");

    let run = app
        .run()
        .start("/bin/sh", &["-c", ": /host/*; echo ready; read x"]);
    assert_eq!(run.line(), "ready");
    assert_eq!(app.status(), "running");
    assert_eq!(app.figures()["processes"], 1);
    refused(&app.occlum("start", &[]), "in use by another enclave");
    run.kill();
    assert_eq!(app.status(), "built");

    app.start();
    assert_eq!(app.status(), "running");
    let figures = app.figures();
    assert_eq!(figures["processes"], 0);
    assert!(figures["held_bytes"].as_u64() > Some(0));
    assert!(figures["epc_bytes"].as_u64() > Some(0) || !on_emulator());
    refused(&app.run().output("/bin/true", &[]), "occlum exec");
    app.stop(&[]);
    assert_eq!(app.status(), "built");
    assert!(!app.path(SOCKET).exists());
}

#[test]
fn start_fails_with_the_boots_own_words() {
    let app = Served::built();
    app.run()
        .output("/bin/sh", &["-c", "echo >/root/x"])
        .success();
    app.set("metadata.product_id", 7).build();
    let by_run = app.run().output("/bin/true", &[]).stderr;
    let (_, reason) = by_run.trim_end().rsplit_once(": ").unwrap();
    refused(&app.occlum("start", &[]), reason);
    eventually("the server is gone", || app.status() == "built");
    assert!(!app.path(SOCKET).exists());
}

#[test]
fn start_takes_an_image_key_and_holds_none_of_the_callers_pipes() {
    let app = Served::built();
    let script = format!(
        r#"
        "$OCCLUM" gen-image-key ../key >/dev/null
        "$OCCLUM" build --sign-key '{}' --image-key ../key >/dev/null
        "$OCCLUM" start 2>&1 | grep -c -e --image-key
        echo "$(cat ../key | "$OCCLUM" start --image-key /dev/stdin 2>&1 3>&1 9>&1)"
        "$OCCLUM" exec /bin/sh -c 'echo opened'"#,
        bellows_test::signing_key().display()
    );
    let outcome = app.script(&script).success();
    assert_eq!(outcome.stdout, "1\nserver is running.\nopened\n");
}

#[test]
fn racing_starts_give_one_server() {
    let app = Served::built();
    let racers = [(); 4].map(|()| app.spawn("start", &[]));
    let mut outcomes = racers.map(|racer| racer.finish());
    outcomes.sort_by_key(|outcome| outcome.status);
    assert_eq!(outcomes[0].status, 0);
    for loser in &outcomes[1..] {
        refused(loser, "already running");
    }
    app.shell(":").success();
}

#[test]
fn stop_gives_a_grace_time_and_then_kills() {
    let app = Served::started();
    let polite =
        app.background("trap 'sleep 0.2; echo saved >/root/x; exit 7' TERM; echo ready; read x");
    let stubborn = app.background("trap 'echo no' TERM; echo ready; while :; do read x; done");
    let patient = app.spawn("stop", &["--grace", "1000"]);
    assert_eq!(stubborn.line(), "no");
    assert_eq!(polite.finish().status, 7);
    refused(&app.shell(":"), "stopping");
    assert_eq!(app.figures()["processes"], 1);

    app.stop(&["--grace", "0.1"]);
    patient.finish().success();
    assert_eq!(stubborn.finish().status, 137);
    assert_eq!(app.run().output("/bin/cat", &["/root/x"]).stdout, "saved\n");
}

#[test]
fn sigterm_stops_the_server_as_stop_does() {
    let app = Served::started();
    let program = app.background("echo kept >/root/x; echo ready; exec sleep 1000");
    signal(app.pid(), Signal::TERM);
    assert_eq!(program.finish().status, 143);
    eventually("the server is gone", || app.status() == "built");
    assert_eq!(app.run().output("/bin/cat", &["/root/x"]).stdout, "kept\n");
}

#[test]
fn a_killed_server_fails_its_clients_and_is_replaced() {
    let app = Served::started();
    let program = app.background("echo ready; exec sleep 1000");
    signal(app.pid(), Signal::KILL);
    refused(&program.finish(), "server ended");
    eventually("the server is gone", || app.status() == "built");
    assert!(app.path(SOCKET).exists());
    refused(&app.shell(":"), "no server is running");
    app.start();
    app.shell(":").success();
}

#[test]
fn a_server_keeps_its_build_until_it_is_restarted() {
    let app = Served::built();
    app.write("image/etc/edition", "first");
    app.build();
    app.start();
    let key = bellows_test::signing_key();
    let key = key.to_str().unwrap();
    for edition in ["second", "the third"] {
        fs::write(app.path("image/etc/edition"), edition).unwrap();
        let built = app.occlum("build", &["--sign-key", key]).success();
        assert!(
            built.stderr.contains("keeps the earlier build"),
            "{built:?}"
        );
    }
    refused(
        &app.occlum("build", &["--sign-key", key, "--reset"]),
        "in use",
    );
    assert_eq!(app.shell("cat /etc/edition").stdout, "first");
    app.stop(&[]);
    app.start();
    assert_eq!(app.shell("cat /etc/edition").stdout, "the third");
}
