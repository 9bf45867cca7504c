//! Stores whose keys and generations the key server holds.

use std::fs;
use std::path::Path;

use bellows_test::Running;
use serde_json::json;

use crate::service::Service;
use crate::{assert_fails, production, shell};

const OLDER: &str = "older than one that was used since";

impl Service {
    fn note(&self) -> String {
        self.shell("cat /note").success().stdout
    }

    /// Writes the note, and gives the store as that leaves it.
    fn write_note(&self, text: &str) -> Vec<u8> {
        assert_eq!(
            self.shell(&format!("echo {text} >/note")).success().stderr,
            ""
        );
        fs::read(self.instance.store()).unwrap()
    }

    fn put(&self, store: &[u8]) {
        fs::write(self.instance.store(), store).unwrap();
    }

    /// Starts a run that commits `count` times, and then waits for its input to end.
    fn start_writing(&self, count: usize) -> Running {
        let script = format!(
            "for i in {}; do echo running >/note; sync; done; echo ready; cat",
            "x ".repeat(count)
        );
        let running = self.run().start("/bin/sh", &["-c", &script]);
        assert_eq!(running.line(), "ready");
        running
    }
}

fn syncing() -> Service {
    let instance = production();
    instance.add(&["/bin/sync"]);
    Service::of(instance)
}

#[test]
fn a_sealed_store_moves_to_the_server_and_then_opens_on_another_processor() {
    let instance = production();
    shell(instance.build(), "echo sealed >/note").success();
    let sealed = fs::read(instance.store()).unwrap();
    let elsewhere = ["--processor", "7"];
    assert_fails(
        &instance
            .run()
            .emulator_flags(&elsewhere)
            .output("/bin/cat", &["/note"]),
        "another processor",
    );
    let service = Service::of(instance);
    assert_eq!(service.note(), "sealed\n");
    let moved = service
        .run()
        .emulator_flags(&elsewhere)
        .output("/bin/cat", &["/note"]);
    assert_eq!(moved.success().stdout, "sealed\n");

    let served = fs::read(service.instance.store()).unwrap();
    service.put(&sealed);
    assert_fails(&service.shell(":"), OLDER);
    service.put(&served);
    service
        .instance
        .set("attestation.key_server.store_keys", false);
    service.release();
    assert_fails(&service.shell(":"), "its key is a key server's");
}

#[test]
fn an_older_or_missing_copy_is_refused_until_the_owner_allows_it() {
    let service = Service::new();
    let [old, new] = ["old", "new"].map(|text| service.write_note(text));
    service.put(&old);
    assert_fails(&service.shell("cat /note"), OLDER);
    fs::remove_file(service.instance.store()).unwrap();
    assert_fails(&service.shell(":"), "allow-rollback");
    service.put(&new);
    assert_eq!(service.note(), "new\n");

    let allow = |target| {
        service
            .instance
            .occlum("secrets", &["allow-rollback", "../secrets", target])
    };
    assert_fails(&allow("/data"), "no store at /data");
    allow("/").success();
    service.put(&old);
    assert_eq!(service.note(), "old\n");
    service.write_note("newest");
    service.put(&new);
    assert_fails(&service.shell(":"), OLDER);
    assert!(
        service
            .audit_log()
            .iter()
            .any(|event| event["event"] == "allow-rollback")
    );
}

#[test]
fn a_swapped_store_is_refused() {
    let service = Service::new();
    service
        .instance
        .mount(json!({"type": "sefs", "target": "/data", "source": "./run/data"}));
    service.release();
    service.shell("echo >/note; echo >/data/note").success();
    fs::copy(
        service.instance.path("run/data/store"),
        service.instance.store(),
    )
    .unwrap();
    assert_fails(&service.shell(":"), "was made for /data");
}

#[test]
fn a_copy_that_ran_unrecorded_does_not_overtake_a_later_one() {
    let service = syncing();
    let start = service.write_note("start");
    service.start_writing(20).kill();
    let branch = fs::read(service.instance.store()).unwrap();
    service.put(&start);
    service.write_note("later");
    service.put(&branch);
    assert_fails(&service.shell("cat /note"), OLDER);
}

#[test]
fn the_old_version_opens_no_copy_after_an_upgrade() {
    let service = Service::new();
    let old = service.write_note("kept");
    service.instance.set("metadata.version_number", 3);
    service.release();
    assert_eq!(service.note(), "kept\n");
    service.instance.set("metadata.version_number", 2);
    service.release();
    assert_fails(&service.shell("cat /note"), "metadata.version_number 3");
    service.put(&old);
    assert_fails(
        &service.shell("cat /note"),
        "a higher metadata.version_number",
    );
}

/// It takes a minute, nearly all of it idle.
#[test]
fn progress_is_recorded_each_minute_and_a_second_enclave_ends_the_first() {
    let [recorded, superseded] = [(); 2].map(|()| syncing());
    let start = recorded.write_note("start");
    let running = recorded.start_writing(1);

    let copy = superseded.write_note("start");
    let first = superseded.start_writing(1);
    let folder = superseded.instance.store().parent().unwrap().to_owned();
    fs::rename(&folder, folder.with_file_name("first")).unwrap();
    fs::create_dir(folder).unwrap();
    superseded.put(&copy);
    superseded.write_note("second");

    recorded.await_event(|event| event["event"] == "record");
    running.kill();
    recorded.put(&start);
    assert_fails(&recorded.shell(":"), OLDER);

    superseded.await_event(|event| event["outcome"] == "superseded");
    assert_fails(&first.finish(), "another enclave has opened a copy");
    assert_eq!(superseded.note(), "second\n");
}

/// `fixtures/key-server-v1` is a server's state, whose secret is all sevens, and a store of its.
#[test]
fn the_first_format_of_a_servers_state_opens_its_store() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/key-server-v1");
    let instance = production();
    instance.set("metadata.application_id", "f1".repeat(16));
    let copy = |name: &str| {
        instance.write(
            &format!("../secrets/.server/{name}"),
            &fs::read_to_string(fixture.join(name)).unwrap(),
        )
    };
    ["key.json", "stores.json"].into_iter().for_each(copy);
    let service = Service::of(instance);
    assert_fails(&service.shell(":"), OLDER);
    service.put(&fs::read(fixture.join("store")).unwrap());
    assert_eq!(service.note(), "fixture\n");
}
