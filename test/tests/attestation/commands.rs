//! What a host may start in an enclave that is not debuggable, and which signals it may send.

use std::fs;

use bellows_test::{Instance, Machine, signing_key};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{EMULATOR, assert_fails, other_signing_key, production};

const UNSIGNED: &str = "neither measured nor signed";

fn with_secret() -> Instance {
    let instance = production();
    instance.write("image/secret", "hidden");
    instance
}

/// Makes this a machine that lacks the signing key.
fn forget_key(instance: &Instance) {
    fs::remove_file(instance.path("build/sign-key-path")).unwrap();
}

#[test]
fn only_hardware_builds_are_not_debuggable_by_default() {
    let key = signing_key();
    for (machine, flags, expected) in [
        (EMULATOR, &[][..], true),
        (Machine::Hardware, &[], false),
        (Machine::Hardware, &["--debug"], true),
    ] {
        let instance = Instance::new([]).on(machine);
        instance
            .occlum(
                "build",
                &[flags, &["--sign-key", key.to_str().unwrap()]].concat(),
            )
            .success();
        assert_eq!(instance.signed_enclave().identity().debuggable, expected);
    }
}

#[test]
fn a_host_without_the_key_starts_only_measured_commands() {
    let instance = with_secret();
    let greet = ["/bin/sh", "-c", "echo $EXAMPLE$OTHER"];
    instance.set("process.default_command", json!(["/bin/cat", "/dev/null"]));
    instance.set("process.commands", json!([greet])).build();
    assert_eq!(
        instance.occlum("run", &["/bin/cat", "/secret"]).stdout,
        "hidden"
    );
    forget_key(&instance);
    instance.occlum("run", &[]).success();
    let run = instance
        .run()
        .env("EXAMPLE", "passed")
        .env("OTHER", "dropped");
    assert_eq!(run.output(greet[0], &greet[1..]).stdout, "passed\n");
    instance.occlum("start", &[]).success();
    let served = [&greet[..], &["/bin/cat", "/secret"]].map(|words| instance.occlum("exec", words));
    instance.occlum("stop", &[]).success();
    assert_eq!(served[0].stdout, "\n");
    assert_fails(&served[1], UNSIGNED);
    for words in [
        &["/bin/cat", "/secret"][..],
        &["/bin/cat"],
        &["/bin/cat", "/dev/null", "/secret"],
        &["/bin/cat", "/dev/null", ""],
    ] {
        assert_fails(&instance.occlum("run", words), "process.commands");
    }
}

#[test]
fn exec_signs_for_the_running_build() {
    let instance = with_secret();
    instance.build().occlum("start", &[]).success();
    instance.write("image/later", "");
    let outcome = instance.build().occlum("exec", &["/bin/cat", "/secret"]);
    instance.occlum("stop", &[]).success();
    assert_eq!(outcome.success().stdout, "hidden");
}

#[test]
fn a_signed_command_holds_for_its_words_its_build_and_its_signer() {
    let instance = with_secret();
    let sign = |words: &[&str]| {
        let line = instance.occlum("sign-command", words).success().stdout;
        Vec::from_iter(line.split_whitespace().map(String::from))
    };
    let (cat, other) = (["/bin/cat", "/secret"], ["/bin/cat", "/dev/null"]);
    instance.set("process.default_heap_size", "16MB").build();
    let of_other_build = sign(&cat);
    instance
        .set("process.default_heap_size", "32MB")
        .build_signed_by(&other_signing_key());
    let of_other_signer = sign(&cat);
    instance.build();
    let (right, of_other_words) = (sign(&cat), sign(&other));
    assert_eq!(right[1], of_other_signer[1], "the measurement is the same");
    forget_key(&instance);
    assert_fails(&instance.occlum("sign-command", &cat), "--sign-key");

    instance.write(
        "signed-commands",
        &format!("\u{feff}# Ours\r\n\r\n {} \r\n", right.join(" ")),
    );
    assert_eq!(instance.occlum("run", &cat).stdout, "hidden");
    assert_fails(&instance.occlum("run", &other), UNSIGNED);
    for wrong in [
        &of_other_build[3],
        &of_other_signer[3],
        &of_other_words[3],
        "00",
        &"ff".repeat(384),
    ] {
        instance.write(
            "signed-commands",
            &format!("{} {wrong}", right[..3].join(" ")),
        );
        assert_fails(&instance.occlum("run", &cat), "its signature is not");
    }
    instance.write("signed-commands", "\n/bin/cat /secret");
    assert_fails(&instance.occlum("run", &cat), "line 2 of");
}

#[test]
fn signatures_can_be_turned_off_and_a_package_must_be_able_to_start() {
    let instance = with_secret().on(Machine::Hardware);
    assert_fails(
        &instance.build().occlum("package", &[]),
        "could start nothing",
    );
    let line = instance
        .occlum("sign-command", &["/bin/cat"])
        .success()
        .stdout;
    instance.write("signed-commands", &line);
    instance.occlum("package", &[]).success();
    assert!(
        instance
            .script("tar tf app.tar.gz")
            .stdout
            .contains("app/signed-commands")
    );

    let instance = instance.on(EMULATOR);
    instance.set("process.signed_commands", false).build();
    assert_fails(
        &instance.occlum("package", &["--debug"]),
        "could start nothing",
    );
    for command in ["run", "sign-command"] {
        assert_fails(
            &instance.occlum(command, &["/bin/cat", "/secret"]),
            "process.signed_commands",
        );
    }
}

#[test]
fn listed_signals_reach_the_program() {
    let instance = production();
    instance
        .set(
            "process.host_signals",
            json!(["SIGUSR1", "winch", "SIGRTMIN+3"]),
        )
        .build();
    let script = "for s in USR1 WINCH 37; do trap \"echo $s\" $s; done; echo ready; while :; do read -r _ && exit; done";
    for command in ["run", "exec"] {
        if command == "exec" {
            instance.occlum("start", &[]).success();
        }
        let mut running = instance.spawn(command, &["/bin/sh", "-c", script]);
        assert_eq!(running.line(), "ready");
        let pid = Pid::from_raw(running.id().cast_signed()).unwrap();
        for name in ["USR1", "WINCH", "37"] {
            instance
                .script(&format!("kill -{name} {}", pid.as_raw_pid()))
                .success();
            assert_eq!(running.line(), name);
        }
        if command == "run" {
            // One that is not listed ends `occlum` itself.
            kill_process(pid, Signal::USR2).unwrap();
            assert_eq!(running.finish().status, 128 + 12);
        } else {
            running.send("\n");
            running.finish().success();
        }
    }
    instance.occlum("stop", &[]).success();
}
