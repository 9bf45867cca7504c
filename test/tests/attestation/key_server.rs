//! Secrets reach the enclave that the policy names, and nobody else.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use bellows_test::{Docker, signing_key};
use serde_json::json;

use crate::service::{KeyServer, SECRET, Service};
use crate::{assert_fails, other_signing_key, write_policy};

const SHOW: [&str; 2] = ["-c", r#"echo "[$PASSWORD]"; cat /run/secrets/password"#];
const NOT_OURS: &str = "not from the key server that this enclave pins";

fn shown() -> String {
    format!("[{SECRET}]\n{SECRET}\r\n")
}

/// One whose only request is the fetch.
fn stateless() -> Service {
    let service = Service::new();
    service
        .instance
        .set("attestation.key_server.store_keys", false);
    service.instance.set_layer("temporary", true);
    service.release();
    service
}

#[test]
fn secrets_and_the_images_key_arrive_and_are_logged() {
    let service = Service::new();
    let instance = &service.instance;
    instance.set("attestation.key_server.image_key", "image.key");
    let key = signing_key();
    assert_fails(
        &instance.occlum("build", &["--sign-key", key.to_str().unwrap()]),
        "give --image-key",
    );
    instance
        .occlum("gen-image-key", &["../secrets/image.key"])
        .success();
    instance
        .occlum(
            "build",
            &[
                "--image-key",
                "../secrets/image.key",
                "--sign-key",
                key.to_str().unwrap(),
            ],
        )
        .success();
    write_policy(instance, "emulated");
    assert_eq!(
        service.run().output("/bin/sh", &SHOW).success().stdout,
        shown()
    );
    let fetch = &service.audit_log()[0];
    assert_eq!(fetch["outcome"], "granted");
    assert_eq!(
        fetch["secrets"],
        json!(["password", "password", "image.key"])
    );
    assert_eq!(fetch["mrenclave"], instance.print("mrenclave").trim());

    let served = instance.script(&format!(
        "BELLOWS_KEY_SERVER={} $OCCLUM start >/dev/null; $OCCLUM exec /bin/sh -c 'echo $PASSWORD >/note; cat /note'; $OCCLUM stop >/dev/null",
        service.server.address
    ));
    assert_eq!(served.success().stdout.trim(), SECRET);
    assert_eq!(service.audit_log().last().unwrap()["event"], "end");

    for (content, words) in [
        (vec![b'x'; 300 << 10], "limit of 512KB"),
        (b"\xff\xfeh\0i\0".into(), "not UTF-8 text"),
    ] {
        fs::write(instance.path("../secrets/password"), content).unwrap();
        assert_fails(&service.shell(":"), words);
    }
    fs::remove_file(instance.path("../secrets/password")).unwrap();
    assert_fails(&service.shell(":"), "no secret named \"password\"");
    assert_fails(
        &instance.run().output("/bin/sh", &SHOW),
        "cannot reach the key server at 127.0.0.1:1",
    );
}

#[test]
fn another_measurement_another_signer_and_a_debug_build_get_nothing() {
    let service = Service::new();
    let instance = &service.instance;
    instance.set("metadata.disable_log", true);
    service.release();
    let measurement = instance.print("mrenclave");
    let is_refused = |words| {
        assert_fails(&service.run().output("/bin/sh", &SHOW), words);
        let last = service.audit_log().pop().unwrap();
        assert!(last["outcome"] == "refused" && last["reason"].as_str().unwrap().contains(words));
    };
    assert_eq!(
        instance
            .build_signed_by(&other_signing_key())
            .print("mrenclave"),
        measurement
    );
    is_refused("MRSIGNER is");
    assert_eq!(
        instance
            .set("metadata.debuggable", true)
            .build()
            .print("mrenclave"),
        measurement
    );
    is_refused("is debuggable");
    instance.write("image/backdoor", "");
    instance.set("metadata.debuggable", false).build();
    is_refused("MRENCLAVE is");
}

#[test]
fn the_host_can_neither_read_nor_alter_nor_replay() {
    let service = stateless();
    let through = |(address, relay): (String, thread::JoinHandle<_>)| {
        let outcome = service
            .instance
            .run()
            .env("BELLOWS_KEY_SERVER", &address)
            .output("/bin/sh", &SHOW);
        (outcome, relay.join().unwrap())
    };
    let (outcome, seen) = through(service.relay(|_, _| {}));
    assert_eq!(outcome.success().stdout, shown());
    for plain in [SECRET, "password"] {
        assert!(
            !seen
                .concat()
                .windows(plain.len())
                .any(|it| it == plain.as_bytes())
        );
    }
    for (which, earlier) in seen.iter().enumerate().take(2) {
        let old = earlier.clone();
        let replay = move |index, message: &mut Vec<u8>| {
            if index == which {
                message.clone_from(&old)
            }
        };
        assert_fails(&through(service.relay(replay)).0, NOT_OURS);
        for part in [0, 1, 4, 7] {
            let alter = move |index, message: &mut Vec<u8>| {
                let at = message.len() * part / 8;
                if index == which {
                    message[at] ^= 1;
                }
            };
            assert_fails(&through(service.relay(alter)).0, NOT_OURS);
        }
    }
    let refusals = service
        .audit_log()
        .into_iter()
        .filter(|event| event["outcome"] == "refused");
    assert_eq!(
        refusals.count(),
        5,
        "the server refuses each changed request"
    );
}

#[test]
fn a_false_server_is_refused() {
    let service = stateless();
    service
        .instance
        .write("../false/password", "the host's choice");
    let other = KeyServer::start(&service.instance, "../false", &[]);
    let run = service
        .instance
        .run()
        .env("BELLOWS_KEY_SERVER", &other.address);
    assert_fails(&run.output("/bin/sh", &SHOW), NOT_OURS);
}

#[test]
fn no_lie_about_a_call_gives_a_wrong_secret() {
    let service = stateless();
    for call in [
        "Attest.Connect",
        "Attest.Relay",
        "Attest.Target",
        "Attest.Quote",
    ] {
        for (seed, lie) in ["WrongResult", "WrongErrno", "WrongData", "SkipCall"]
            .iter()
            .cycle()
            .take(8)
            .enumerate()
        {
            let run = service
                .instance
                .run_with_modes()
                .env("BELLOWS_KEY_SERVER", &service.server.address);
            let run = run
                .env("BELLOWS_HOSTILE_SEED", &seed.to_string())
                .env("BELLOWS_HOSTILE_ONLY", lie);
            let outcome = run
                .env("BELLOWS_HOSTILE_CALL", call)
                .output("/bin/sh", &SHOW);
            assert!(
                outcome.stderr.contains(&format!("lies about {call}")),
                "{outcome:?}"
            );
            let is_named = ["cannot run", "violation by the host"]
                .iter()
                .any(|it| outcome.stderr.contains(it));
            assert!(
                outcome.stdout == shown() || outcome.stdout.is_empty() && is_named,
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn the_server_takes_several_at_once_and_limits_size_and_rate() {
    let service = stateless();
    for running in [(); 4].map(|()| service.run().start("/bin/sh", &SHOW)) {
        assert!(running.finish().success().stdout.contains(SECRET));
    }
    let limited = KeyServer::start(&service.instance, "../secrets", &["--rate", "3"]);
    let answered = (0..6).filter(|_| {
        let (mut stream, mut answer) = (TcpStream::connect(&limited.address).unwrap(), Vec::new());
        _ = stream.write_all(&u32::MAX.to_le_bytes());
        _ = stream.read_to_end(&mut answer);
        !answer.is_empty()
    });
    assert_eq!(answered.count(), 3);
    for words in ["limit of 64KB", "too many connections"] {
        service.await_event(|event| {
            event["reason"]
                .as_str()
                .is_some_and(|it| it.contains(words))
        });
    }
}

#[test]
fn the_servers_container_image_serves() {
    let Some(docker) = Docker::find() else { return };
    let service = stateless();
    let (instance, image, file) = (
        &service.instance,
        docker.image_name(),
        docker.file("server.tar"),
    );
    instance
        .occlum("secrets", &["package", "--oci", &file, "--tag", &image])
        .success();
    docker.command(&["load", "--input", &file]).success();
    let state = format!("{}:/state", docker.volume_name());
    let key = docker
        .run(&[
            "--volume", &state, &image, "init", "/secrets", "--state", "/state",
        ])
        .success()
        .stdout;
    let name = docker.container_name();
    docker
        .command(&[
            "create",
            "--pull=never",
            "--network=none",
            "--volume",
            &state,
            "--name",
            &name,
            &image,
        ])
        .success();
    docker
        .command(&[
            "cp",
            instance.path("policy.json").to_str().unwrap(),
            &format!("{name}:/policy.json"),
        ])
        .success();
    docker.command(&["start", &name]).success();
    let mut logs = (0..600)
        .map(|_| docker.command(&["logs", &name]))
        .inspect(|_| thread::sleep(std::time::Duration::from_millis(100)));
    let log = logs
        .find(|log| !log.stdout.is_empty() || !log.stderr.is_empty())
        .unwrap();
    assert_eq!(
        log.stdout,
        format!("Listening on 0.0.0.0:4433, with the public key {key}"),
        "{log:?}"
    );
    docker.command(&["stop", &name]).success();
    assert_eq!(docker.command(&["wait", &name]).stdout, "0\n");
}
