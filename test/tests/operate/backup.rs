//! `occlum backup` and `restore`.

use std::fs;

use serde_json::json;

use crate::fixture::{built, has_in_order, instance, refused, shell, waiting_shell};

#[test]
fn a_backup_of_a_busy_run_is_of_one_moment() {
    let instance = instance(false);
    instance
        .mount(json!({"target": "/data", "type": "sefs", "source": "./run/data"}))
        .build();
    // The root is never behind /data, nor more than one ahead.
    let script = "echo 0 >/root/count; echo 0 >/data/count; n=0
        while [ ! -e /tmp/end ]; do n=$((n + 1)); for it in /root /data; do
            cat /bin/ls >$it/filler; echo $n >>$it/count; sync $it/count
        done; done &";
    let running = waiting_shell(&instance, &[], script);
    for name in ["a", "b", "c"] {
        let said = instance.occlum("backup", &[name]).success().stdout;
        has_in_order(
            &said,
            &[
                "the store of / (",
                "in a production build with MRSIGNER ",
                instance.print("mrsigner").trim(),
                "the store of /data (",
            ],
        );
    }
    refused(instance.occlum("backup", &["a"]), "nothing is overwritten");
    refused(
        instance.occlum("restore", &["a"]),
        "in use by another enclave",
    );
    instance
        .occlum("exec", &["/bin/sh", "-c", ": >/tmp/end"])
        .success();
    running.finish().success();

    for name in ["c", "a", "b"] {
        instance.occlum("restore", &[name]).success();
        let [root, data] = ["/root", "/data"].map(|folder| {
            let counts = shell(
                &instance,
                &format!("cat {folder}/* >/dev/null; cat {folder}/count"),
            );
            assert!(
                counts
                    .lines()
                    .zip(0..)
                    .all(|(line, number)| line.parse() == Ok(number)),
                "{counts}"
            );
            counts.lines().count()
        });
        assert!(root.abs_diff(data) <= 1, "{root} and {data}");
    }
}

#[test]
fn a_restore_checks_first_and_loses_nothing() {
    let instance = built(true);
    refused(
        instance.occlum("backup", &["empty"]),
        "no program has stored anything",
    );
    assert!(!instance.path("empty").exists());
    shell(&instance, "echo old >/root/note");
    instance.occlum("backup", &["../backups/one"]).success();
    shell(&instance, "echo new >/root/note");
    let newer = fs::read(instance.store()).unwrap();

    instance.script("cp -r ../backups/one damaged; printf x | dd of=damaged/store-0 bs=1 seek=9000 conv=notrunc; echo >>damaged/store-0").success();
    refused(
        instance.occlum("restore", &["damaged"]),
        "store-0 is damaged",
    );
    refused(
        instance.occlum("restore", &["image"]),
        "not a folder that `occlum backup` has made",
    );
    refused(
        built(true).occlum(
            "restore",
            &[instance.path("../backups/one").to_str().unwrap()],
        ),
        "belongs to metadata.application_id",
    );
    assert!(fs::read(instance.store()).unwrap() == newer);

    has_in_order(
        &instance
            .occlum("restore", &["../backups/one"])
            .success()
            .stdout,
        &[
            "Restored the store of /",
            "store.replaced-1",
            "It opens only on ",
        ],
    );
    assert!(fs::read(instance.store().with_extension("replaced-1")).unwrap() == newer);
    assert_eq!(shell(&instance, "cat /root/note"), "old\n");
}
