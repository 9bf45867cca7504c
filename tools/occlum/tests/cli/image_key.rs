//! `gen-image-key`, the flags that take a key, and what `export` checks before it loads the enclave.

use std::fs;
use std::os::unix::fs::MetadataExt;

use assert_cmd::Command;

use crate::sandbox::{Sandbox, read, refuses, succeeds};

const KEY: &str = "00-11-22-33-44-55-66-77-88-99-aa-bb-cc-dd-ee-ff";

fn command(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.occlum(line.split(' '));
    command.env("SGX_MODE", "SIM");
    command
}

fn says(sandbox: &Sandbox, line: &str) -> String {
    succeeds(&mut command(sandbox, line))
}

fn with_keys() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("key", KEY);
    sandbox.write("other", KEY.replace("ff", "fe"));
    sandbox.write("app/image/private-name", "private-content");
    sandbox
}

#[test]
fn a_key_is_random_private_and_never_replaced() {
    let sandbox = Sandbox::new();
    let [one, two] = ["one", "two"].map(|name| {
        succeeds(
            sandbox
                .occlum(["gen-image-key", name])
                .current_dir(sandbox.path("")),
        );
        assert_eq!(
            fs::metadata(sandbox.path(name)).unwrap().mode() & 0o777,
            0o600
        );
        read(sandbox.path(name))
    });
    assert_ne!(one, two);
    let shape = |key: &str| key.replace(|c| matches!(c, '0'..='9' | 'a'..='f'), "x");
    assert_eq!(shape(&one), shape(KEY));
    refuses(&mut command(&sandbox, "gen-image-key ../one"), "it exists");
    assert_eq!(read(sandbox.path("one")), one);
    refuses(&mut command(&sandbox, "gen-image-key none/key"), "none/key");
}

#[test]
fn the_key_stays_out_of_the_image() {
    let sandbox = with_keys();
    refuses(
        &mut command(&sandbox, "gen-image-key image/etc/key"),
        "packed into the image",
    );
    sandbox.write("app/image/etc/copy", format!("{KEY}\n"));
    refuses(
        &mut command(&sandbox, "build --image-key ../key"),
        "etc/copy holds the image key",
    );
    sandbox.write("app/inside", read(sandbox.path("other")));
    assert!(says(&sandbox, "build --image-key inside").contains("lies in the instance"));
}

#[test]
fn a_key_file_reads_the_same_however_it_is_saved() {
    let sandbox = with_keys();
    says(&sandbox, "build --image-key ../key");
    for text in [
        format!("\u{feff}{KEY}\r\n"),
        format!(" {}\n\n", KEY.to_uppercase()),
    ] {
        sandbox.write("key", text);
        assert!(says(&sandbox, "build --image-key ../key").contains("Up to date"));
    }
    for text in [
        "",
        &KEY[3..],
        &format!("{KEY}-00"),
        &KEY.replace("11", "+1"),
        &KEY.replace("11", "é"),
    ] {
        sandbox.write("key", text);
        refuses(
            &mut command(&sandbox, "build --image-key ../key"),
            "../key is not an image key",
        );
    }
    refuses(
        &mut command(&sandbox, "build --buildin-image-key"),
        "--image-key",
    );
}

#[test]
fn the_measurement_follows_the_key_and_build_holds_no_secret() {
    let sandbox = with_keys();
    let measure = |line| {
        says(&sandbox, line);
        says(&sandbox, "print mrenclave")
    };
    let mut seen = vec![measure("build")];
    for line in [
        "build --image-key ../other",
        "build --image-key ../key --buildin-image-key",
        "build --image-key ../key",
    ] {
        let measurement = measure(line);
        assert!(!seen.contains(&measurement), "{line}");
        seen.push(measurement);
    }
    let raw_key = hex::decode(KEY.replace('-', "")).unwrap();
    for entry in walkdir::WalkDir::new(sandbox.path("app/build")) {
        let bytes = fs::read(entry.unwrap().path()).unwrap_or_default();
        for secret in [
            &b"private-name"[..],
            b"private-content",
            KEY.as_bytes(),
            &raw_key,
        ] {
            assert!(!bytes.windows(secret.len()).any(|found| found == secret));
        }
    }
    fs::remove_dir_all(sandbox.path("app/build")).unwrap();
    assert_eq!(measure("build --image-key ../key"), seen[3]);
    assert!(says(&sandbox, "build").contains("was encrypted, but this one is not"));
    assert_eq!(says(&sandbox, "print mrenclave"), seen[0]);
}

#[test]
fn a_missing_wrong_or_needless_key_is_named() {
    let sandbox = with_keys();
    says(&sandbox, "build");
    refuses(
        &mut command(&sandbox, "run --image-key ../key /bin/x"),
        "not encrypted",
    );
    says(&sandbox, "build --image-key ../key");
    for (verb, rest) in [("run", "/bin/x"), ("tune", "/bin/x"), ("export", "/ out")] {
        let with = |flag| command(&sandbox, &format!("{verb} {flag}{rest}"));
        refuses(&mut with(""), "its key is missing");
        refuses(
            &mut with("--image-key ../other "),
            "../other: the image key is wrong",
        );
        refuses(
            with("").env("BELLOWS_IMAGE_KEY_FILE", "gone"),
            "cannot read gone",
        );
    }
}

#[test]
fn without_the_image_folder_the_key_cannot_change() {
    let sandbox = with_keys();
    let move_image = |from, to| fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    says(&sandbox, "build");
    move_image("app/image", "away");
    refuses(
        &mut command(&sandbox, "build --image-key ../key"),
        "no image/ to pack again",
    );
    move_image("away", "app/image");
    says(&sandbox, "build --image-key ../key");
    move_image("app/image", "away");
    assert!(says(&sandbox, "build").contains("Up to date"));
    refuses(
        &mut command(&sandbox, "build --image-key ../other"),
        "key is wrong",
    );
    assert!(says(&sandbox, "build --image-key ../key --buildin-image-key").contains("built in"));
}

#[test]
fn export_checks_its_paths_first() {
    let sandbox = with_keys();
    refuses(&mut command(&sandbox, "export / out"), "not built");
    says(&sandbox, "build");
    sandbox.link("app/dangling", "../nothing");
    for (line, words) in [
        ("export etc out", "absolute"),
        ("export /etc none/out", "no folder none"),
        ("export /etc ../key", "it exists"),
        ("export /etc dangling", "it exists"),
    ] {
        refuses(&mut command(&sandbox, line), words);
    }
}
