//! `exec` and `status` against `occlum run`.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use bellows_test::Docker;
use serde_json::{Value, json};

use crate::fixture::{built, instance, refused, waiting_shell};

#[test]
fn a_run_takes_programs_and_ends_with_its_own() {
    let instance = built(true);
    let running = waiting_shell(&instance, &[], "echo first >/dev/shm/note");
    let outcome = instance.occlum("exec", &["/bin/sh", "-c", "cat /dev/shm/note; exit 9"]);
    assert_eq!((outcome.status, &*outcome.stdout), (9, "first\n"));
    let status: Value =
        serde_json::from_str(&instance.occlum("status", &["--json"]).success().stdout).unwrap();
    assert_eq!(
        (&status["server"]["pid"], &status["server"]["processes"]),
        (&json!(running.id()), &json!(1))
    );
    refused(instance.occlum("stop", &[]), "no server is running");

    let guest = instance.spawn(
        "exec",
        &[
            "/bin/sh",
            "-c",
            "echo kept >/root/note; (while :; do :; done) & echo in; wait",
        ],
    );
    assert_eq!(guest.line(), "in");
    running.finish().success();
    assert_eq!(guest.finish().status, 137);
    assert_eq!(
        instance.run().output("/bin/cat", &["/root/note"]).stdout,
        "kept\n"
    );
    assert_eq!(
        fs::read_dir(instance.path("run")).unwrap().count(),
        1,
        "only the store's folder is left"
    );
}

#[test]
fn the_rules_for_commands_hold() {
    let instance = instance(false);
    let service = ["/bin/sh", "-c", "\necho ready; read line; exit 0"];
    instance
        .set("process.commands", json!([service, ["/bin/ls", "/bin/sh"]]))
        .set("process.signed_commands", false)
        .build();
    let _running = waiting_shell(&instance, &[], "");
    assert_eq!(
        instance
            .occlum("exec", &["/bin/ls", "/bin/sh"])
            .success()
            .stdout,
        "/bin/sh\n"
    );
    refused(
        instance.occlum("exec", &["/bin/ls", "/"]),
        "is not measured",
    );
}

#[test]
fn one_of_several_runs_must_be_named_and_a_killed_one_does_not_count() {
    let instance = instance(true);
    instance.set_layer("temporary", true).build();
    let [one, other] = ["one", "other"]
        .map(|name| waiting_shell(&instance, &[], &format!("echo {name} >/tmp/name")));
    refused(
        instance.occlum("exec", &["/bin/cat", "/tmp/name"]),
        "--host-pid",
    );
    let name = |flags: &[&str]| {
        instance
            .occlum("exec", &[flags, &["/bin/cat", "/tmp/name"]].concat())
            .success()
            .stdout
    };
    assert_eq!(name(&["--host-pid", &other.id().to_string()]), "other\n");
    other.kill();
    assert_eq!(name(&[]), "one\n");
    one.finish().success();
    refused(
        instance.occlum("exec", &["/bin/ls"]),
        "no server is running",
    );
}

#[test]
fn a_server_writes_its_stats_as_it_stops() {
    let instance = built(true);
    refused(
        instance.occlum("start", &["--stats", "no/such"]),
        "cannot write the --stats file",
    );
    instance
        .occlum("start", &["--stats", "stats.json"])
        .success();
    let ran = instance.occlum("exec", &["/bin/ls"]);
    instance.occlum("stop", &[]).success();
    ran.success();
    let stats: Value =
        serde_json::from_slice(&fs::read(instance.path("stats.json")).unwrap()).unwrap();
    assert!(
        stats["libos"]["syscalls_patched"].as_u64().unwrap() > 0,
        "{stats}"
    );
}

#[test]
fn docker_exec_reaches_a_container() {
    let Some(docker) = Docker::find() else { return };
    let instance = built(true);
    let (image, file, name) = (
        docker.image_name(),
        docker.file("image.tar"),
        docker.container_name(),
    );
    instance
        .occlum("package", &["--debug", "--oci", &file, "--tag", &image])
        .success();
    docker.command(&["load", "--input", &file]).success();
    let script = "echo up >/tmp/state; echo ready; read line";
    let mut engine = Command::new("docker");
    engine.args([
        "run",
        "--interactive",
        "--network=none",
        "--name",
        &name,
        &image,
        "/bin/sh",
        "-c",
        script,
    ]);
    let mut container = engine
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    container
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0; 6])
        .unwrap();

    let probe = |args: &[&str]| {
        docker
            .command(&[&["exec", &name, "occlum"], args].concat())
            .success()
            .stdout
    };
    assert_eq!(probe(&["exec", "/bin/cat", "/tmp/state"]), "up\n");
    assert!(probe(&["status", "--json"]).contains("\"processes\": 1"));
    container.wait().unwrap();
}
