//! `occlum mount`.

use std::fs::{self, File};
use std::io::{self, Write};

use bellows_test::{Instance, Running};
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{built, refused, shell, waiting_shell};

/// `None` if this machine lets nobody use FUSE. The test should then return.
fn mount(instance: &Instance) -> Option<Running> {
    let may_mount = bellows_test::native(
        "/usr/bin/unshare",
        &["--map-root-user", "--mount", "true"],
        "",
    )
    .status
        == 0;
    if !may_mount || File::options().write(true).open("/dev/fuse").is_err() {
        io::stderr()
            .write_all(b"SKIPPED a test of `occlum mount`: FUSE cannot be used here\n")
            .unwrap();
        return None;
    }
    fs::create_dir_all(instance.path("files")).unwrap();
    let mounted = instance.spawn("mount", &["files"]);
    assert!(mounted.line().contains("until Ctrl-C"));
    Some(mounted)
}

fn unmount(instance: &Instance, mounted: Running) {
    kill_process(
        Pid::from_raw(mounted.id().cast_signed()).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    mounted.finish().success();
    assert_eq!(fs::read_dir(instance.path("files")).unwrap().count(), 0);
}

#[test]
fn the_files_can_be_read_and_changed() {
    let instance = built(true);
    shell(&instance, "echo stored >/root/note; echo old >/root/gone");
    let Some(mounted) = mount(&instance) else {
        return;
    };
    let outcome = instance.script(
        "cmp files/bin/debuggee image/bin/debuggee; cat files/root/note; ls -A files/host files/proc | wc -w
        cd files/root; rm gone; echo more >>note; mkdir -m 750 made; cp -p ../../image/usr/lib/x86_64-linux-gnu/libc.so.6 made/big
        cmp made/big ../../image/usr/lib/x86_64-linux-gnu/libc.so.6; truncate -s 3 made/big; ln made/big hard; ln -s made/big soft
        mv made/big made/small; touch -d @1234567890 hard; stat -c '%h %s %Y' made/small; stat -c %a made; readlink soft
        rmdir made 2>&1 | grep -c 'not empty'
        mkdir many; cd many; seq 1500 | xargs touch; ls | wc -l; cd ..; rm -r many; df . >/dev/null",
    );
    unmount(&instance, mounted);
    assert_eq!(
        outcome.success().stdout,
        "stored\n2\n2 3 1234567890\n750\nmade/big\n1\n1500\n"
    );
    assert_eq!(
        shell(&instance, "cd /root; cat note; ls . made"),
        "stored\nmore\n.:\nhard\nmade\nnote\nsoft\n\nmade:\nsmall\n"
    );
}

#[test]
fn a_running_enclave_shares_them() {
    let instance = built(true);
    let _running = waiting_shell(&instance, &[], "echo one >/root/log");
    let Some(mounted) = mount(&instance) else {
        return;
    };
    let outcome = instance.script(
        "cat files/root/log; $OCCLUM exec /bin/sh -c 'echo two >>/root/log'; echo three >>files/root/log; $OCCLUM exec /bin/cat /root/log",
    );
    unmount(&instance, mounted);
    assert_eq!(outcome.success().stdout, "one\none\ntwo\nthree\n");
}

#[test]
fn it_needs_a_debuggable_enclave_and_an_empty_folder() {
    let instance = built(false);
    refused(instance.occlum("mount", &["image"]), "make an empty folder");
    fs::create_dir(instance.path("files")).unwrap();
    refused(instance.occlum("mount", &["files"]), "not debuggable");
}
