//! Why a store does not open, and what the host and the commands may do to it.

use std::fs;

use bellows_abi::seal::{LABEL_LEN, Label};
use bellows_test::{Instance, Outcome, signing_key};

use crate::BLOCK;

const LABEL_OFFSET: usize = 16;
const IS_KEPT: &str = r#"read -r line </note && [ "$line" = kept ]"#;

fn shell(instance: &Instance, script: &str) -> Outcome {
    instance.run().output("/bin/sh", &["-c", script])
}

/// An instance of version 1 whose store holds `/note`, and that store.
fn with_note() -> (Instance, Vec<u8>) {
    let instance = Instance::new([]);
    instance.add(&["/bin/sh", "/bin/rm"]);
    instance
        .set("metadata.debuggable", true)
        .set("metadata.version_number", 1)
        .build();
    shell(&instance, "echo kept >/note").success();
    let stored = fs::read(instance.store()).unwrap();
    (instance, stored)
}

#[track_caller]
fn assert_refused(instance: &Instance, words: &str) {
    let before = fs::read(instance.store()).unwrap();
    let refused = shell(instance, "echo lost >/note");
    assert_eq!(refused.status, 127, "{refused:?}");
    assert!(refused.stderr.contains(words), "{words}: {refused:?}");
    assert!(fs::read(instance.store()).unwrap() == before);
}

fn relabel(head: &mut [u8], change: fn(&mut Label)) {
    let bytes: &mut [u8; LABEL_LEN] = head[LABEL_OFFSET..].first_chunk_mut().unwrap();
    let mut label = Label::decode(bytes).unwrap();
    change(&mut label);
    *bytes = label.encode();
}

fn write_with_heads(instance: &Instance, stored: &[u8], change: impl Fn(&mut [u8])) {
    let mut stored = stored.to_vec();
    stored.chunks_mut(BLOCK).take(2).for_each(change);
    fs::write(instance.store(), stored).unwrap();
}

#[test]
fn each_difference_of_identity_is_named() {
    let (instance, _) = with_note();
    instance.set("metadata.version_number", 0).build();
    assert_refused(&instance, "metadata.version_number 1");
    instance.set("metadata.version_number", 2);
    instance.set("metadata.product_id", 9).build();
    assert_refused(&instance, "metadata.product_id 0");
    instance.set("metadata.product_id", 0);
    instance.set("metadata.debuggable", false).build();
    assert_refused(&instance, "metadata.debuggable true");

    instance.set("metadata.debuggable", true).build();
    let run = instance.run().emulator_flags(&["--no-aex-notify"]);
    run.output("/bin/sh", &["-c", IS_KEPT]).success();
}

#[test]
fn a_label_that_claims_the_right_identity_does_not_give_the_key() {
    let (instance, stored) = with_note();
    instance.set("metadata.debuggable", false).build();
    write_with_heads(&instance, &stored, |head| {
        relabel(head, |it| it.sealer.debuggable = false)
    });
    assert_refused(&instance, "another processor");
}

#[test]
fn each_fault_of_the_file_is_named() {
    let (instance, stored) = with_note();
    let refused = |words, change: fn(&mut [u8])| {
        write_with_heads(&instance, &stored, change);
        assert_refused(&instance, words);
    };
    refused("not a Bellows store", |head| head[0] ^= 1);
    refused("has format 4", |head| head[12] = 4);
    refused("key request is damaged", |head| {
        head[LABEL_OFFSET + 20] ^= 1
    });
    refused("it is damaged", |head| head[BLOCK - 1] ^= 1);
    refused("another processor", |head| {
        relabel(head, |it| it.cpu_svn = [0xff; 16])
    });
}

#[test]
fn a_program_cannot_ruin_its_store_through_the_host_mount() {
    let (instance, _) = with_note();
    let script = "echo >/host/run/mount/__ROOT/store; rm -rf /host/run";
    let complaints = shell(&instance, script).stderr;
    assert!(
        complaints.matches("Read-only file system").count() >= 2,
        "{complaints}"
    );
    shell(&instance, IS_KEPT).success();
}

#[test]
fn each_tuning_run_starts_from_a_copy_of_a_store_that_is_in_use() {
    let (instance, stored) = with_note();
    let user = instance
        .run()
        .start("/bin/sh", &["-c", "echo ready; read -r line"]);
    assert_eq!(user.line(), "ready");
    let script = format!("{IS_KEPT} && echo changed >/note");
    let tune = |flags: &[&str]| instance.run_tune(&[flags, &["/bin/sh", "-c", &script]].concat());
    let keyless = tune(&[]);
    assert!(
        keyless
            .stderr
            .contains("starts without the instance's stored files"),
        "{keyless:?}"
    );
    let key = signing_key();
    let tuned = tune(&["--runs", "1", "--sign-key", key.to_str().unwrap()]).success();
    assert!(!tuned.stdout.contains("failed"), "{tuned:?}");
    assert!(fs::read(instance.store()).unwrap() == stored);
}

#[test]
fn reset_waits_for_the_enclave_to_be_gone() {
    let (instance, _) = with_note();
    let user = instance
        .run()
        .start("/bin/sh", &["-c", "echo ready; read -r line"]);
    assert_eq!(user.line(), "ready");
    let reset = || instance.occlum("build", &["--reset", "--sgx-mode", "SIM"]);
    assert!(reset().stderr.contains("in use"));
    user.kill();
    shell(&instance, IS_KEPT).success();
    reset().success();
    shell(&instance, "[ ! -e /note ]").success();
}
