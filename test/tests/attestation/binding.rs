//! A store belongs to one application, one mount point and no lower version.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bellows_abi::seal::Label;
use bellows_test::Instance;
use serde_json::json;

use crate::{assert_fails, production, shell};

fn with_uploads() -> Instance {
    let instance = production();
    instance
        .mount(json!({"type": "sefs", "target": "/uploads", "source": "./run/uploads"}))
        .build();
    shell(&instance, "echo root >/note; echo upload >/uploads/note").success();
    instance
}

/// The store with the label of `like`, but for its key's own parts.
fn relabelled(store: &[u8], like: &[u8]) -> Vec<u8> {
    let decode = |file: &[u8]| Label::decode(file[16..].first_chunk().unwrap()).unwrap();
    let Label {
        sealer, binding, ..
    } = decode(like);
    let label = Label {
        sealer,
        binding,
        ..decode(store)
    }
    .encode();
    let mut store = store.to_vec();
    for head in store.chunks_mut(4096).take(2) {
        head[16..][..label.len()].copy_from_slice(&label);
    }
    store
}

#[test]
fn a_store_of_another_application_or_mount_point_is_refused() {
    let [ours, theirs] = [(); 2].map(|()| with_uploads());
    let own = fs::read(ours.store()).unwrap();
    for (other, words) in [
        (theirs.store(), "belongs to metadata.application_id"),
        (ours.path("run/uploads/store"), "was made for /uploads"),
    ] {
        let other = fs::read(other).unwrap();
        fs::write(ours.store(), &other).unwrap();
        assert_fails(&shell(&ours, "cat /note"), words);
        fs::write(ours.store(), relabelled(&other, &own)).unwrap();
        assert_fails(&shell(&ours, "cat /note"), "cannot be opened");
    }
}

#[test]
fn the_old_version_has_no_key_once_the_new_one_has_run() {
    let instance = with_uploads();
    let before = fs::read(instance.store()).unwrap();
    fs::set_permissions(instance.store(), PermissionsExt::from_mode(0o640)).unwrap();
    instance.set("metadata.version_number", 1).build();
    assert_eq!(
        shell(&instance, "cat /note /uploads/note").success().stdout,
        "root\nupload\n"
    );
    assert_eq!(
        fs::metadata(instance.store()).unwrap().permissions().mode() & 0o777,
        0o640
    );
    let after = fs::read(instance.store()).unwrap();
    instance.set("metadata.version_number", 0).build();
    assert_fails(&shell(&instance, "cat /note"), "metadata.version_number 1");
    fs::write(instance.store(), relabelled(&after, &before)).unwrap();
    assert_fails(&shell(&instance, "cat /note"), "cannot be opened");
}

#[test]
fn a_full_disk_leaves_the_old_store_and_nothing_else() {
    let instance = with_uploads();
    let before = fs::read(instance.store()).unwrap();
    instance.set("metadata.version_number", 1).build();
    assert_fails(
        &instance.script_on_a_small_disk("echo 20000 >disk-size; $OCCLUM run /bin/cat /note"),
        "the disk is too full",
    );
    assert!(fs::read(instance.store()).unwrap() == before);
    assert_eq!(
        fs::read_dir(instance.store().parent().unwrap())
            .unwrap()
            .count(),
        1
    );
    assert_eq!(shell(&instance, "cat /note").success().stdout, "root\n");
}

#[test]
fn no_lie_about_the_new_file_has_a_write_go_under_the_old_key() {
    let instance = with_uploads();
    let stores = [instance.store(), instance.path("run/uploads/store")];
    let before = stores.each_ref().map(|path| fs::read(path).unwrap());
    instance.set("metadata.version_number", 1).build();
    for call in ["Store.Stage", "Store.Replace"] {
        for (seed, lie) in ["WrongErrno", "WrongResult", "SkipCall"]
            .iter()
            .cycle()
            .take(9)
            .enumerate()
        {
            stores
                .iter()
                .zip(&before)
                .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            let run = instance
                .run_with_modes()
                .env("BELLOWS_HOSTILE_SEED", &seed.to_string());
            let run = run
                .env("BELLOWS_HOSTILE_ONLY", lie)
                .env("BELLOWS_HOSTILE_CALL", call);
            let outcome = run.output("/bin/sh", &["-c", "cat /note && echo new >/note"]);
            assert!(
                outcome.stderr.contains(&format!("lies about {call}")),
                "{outcome:?}"
            );
            let is_named = ["the store in", "violation"]
                .iter()
                .any(|it| outcome.stderr.contains(it));
            assert!(
                outcome.stdout == "root\n" || outcome.stdout.is_empty() && is_named,
                "{outcome:?}"
            );
            let now = fs::read(instance.store()).unwrap();
            let label = Label::decode(now[16..].first_chunk().unwrap()).unwrap();
            assert!(now == before[0] || label.sealer.version == 1, "{outcome:?}");
        }
    }
}
