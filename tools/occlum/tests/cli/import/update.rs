//! `occlum update`.

use std::fs;

use super::archives::{Image, Tar, imported, in_image};
use crate::sandbox::{Sandbox, read, refuses, succeeds};

fn version(number: &str, own_file: &str) -> Vec<u8> {
    let layer = Tar::default()
        .file("same", "x")
        .file("version", number)
        .file(own_file, "x");
    Image::new([layer])
        .with(
            "config",
            serde_json::json!({"Env": [format!("VERSION={number}")]}),
        )
        .saved()
}

fn update(sandbox: &Sandbox, archive: Vec<u8>) -> assert_cmd::Command {
    let mut command = sandbox.occlum(["update", "--from-image", "-"]);
    command
        .current_dir(in_image(sandbox, "").join("..").canonicalize().unwrap())
        .write_stdin(archive);
    command
}

#[test]
fn it_replaces_the_image_and_says_what_changed() {
    let sandbox = imported(&version("1", "old"));
    let instance = in_image(&sandbox, "").join("..").canonicalize().unwrap();
    let settings = read(instance.join("Occlum.json"));
    fs::write(instance.join("image/mine"), "by hand").unwrap();

    refuses(&mut update(&sandbox, b"no archive".into()), "cannot import");
    refuses(&mut sandbox.occlum(["update"]), "--from-image");
    assert_eq!(read(instance.join("image/version")), "1");

    let said = succeeds(&mut update(&sandbox, version("2", "new\x1b")));
    for line in [
        "1 changed, 1 added, 2 removed",
        "changed /version",
        "added   /new\\u{1b}",
        "removed /mine",
        "removed /old",
        "Occlum.json keeps VERSION=1 in env.default, where the image has VERSION=2",
    ] {
        assert!(said.contains(line), "{line}: {said}");
    }
    assert_eq!(read(instance.join("image/version")), "2");
    assert_eq!(
        read(instance.join("previous-images/1/image/mine")),
        "by hand"
    );
    assert_eq!(read(instance.join("Occlum.json")), settings);

    assert!(succeeds(&mut update(&sandbox, version("2", "new\x1b"))).contains("image/ already is"));
    assert_eq!(
        fs::read_dir(instance.join("previous-images"))
            .unwrap()
            .count(),
        1
    );
}
