//! Instances, and wrong usage or state.

use std::fs;

use crate::sandbox::{Sandbox, read, refuses, succeeds};

#[test]
fn help_and_version_succeed() {
    let sandbox = Sandbox::new();
    assert!(succeeds(&mut sandbox.occlum(["--help"])).contains("build"));
    assert!(succeeds(&mut sandbox.occlum(["--version"])).contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn wrong_usage_exits_1() {
    let sandbox = Sandbox::new();
    for line in [
        "",
        "frob",
        "new",
        "add",
        "run --frob /bin/x",
        "print both",
        "init x",
    ] {
        refuses(&mut sandbox.occlum(line.split_whitespace()), "--help");
    }
}

#[test]
fn what_only_occlum_has_is_refused_by_name() {
    let sandbox = Sandbox::new();
    for (line, name) in [
        ("new x --init-ra aecs", "--init-ra"),
        ("build --sign-tool t", "--sign-tool"),
    ] {
        refuses(
            &mut sandbox.occlum(line.split(' ')),
            &format!("not support Occlum's `{name}`"),
        );
    }
    assert!(!sandbox.path("app/x").exists());
}

#[test]
fn wrong_state_exits_1() {
    let sandbox = Sandbox::new();
    refuses(&mut sandbox.occlum(["new", "image"]), "already exists");
    refuses(&mut sandbox.occlum(["init"]), "already initialised");
    refuses(&mut sandbox.occlum(["run", "/bin/x"]), "not built");
    refuses(&mut sandbox.occlum(["print", "mrsigner"]), "not built");
    refuses(
        sandbox.occlum(["build"]).current_dir(sandbox.path("")),
        "not an instance",
    );
}

#[test]
fn init_keeps_what_is_there() {
    let sandbox = Sandbox::new();
    sandbox.write("app/Occlum.json", "mine");
    fs::remove_file(sandbox.path("app/.__occlum_status")).unwrap();
    succeeds(&mut sandbox.occlum(["init"]));
    assert_eq!(read(sandbox.path("app/Occlum.json")), "mine");
    assert_eq!(read(sandbox.path("app/.__occlum_status")), "initialized\n");
    assert!(sandbox.path("app/image/lib64").is_dir());
}
