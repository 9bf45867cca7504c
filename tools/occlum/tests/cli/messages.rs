//! Names stay text in every message, and a build tells of the keys that it ignores.

use std::fs;
use std::os::unix::net::UnixListener;

use assert_cmd::Command;

use crate::sandbox::{Sandbox, refuses, succeeds};

/// It clears the screen in two ways, starts a line and reverses the rest.
const NAME: &str = "é\u{1b}[2J\u{9b}2J\nocclum\u{202e}";
const SHOWN: &str = r"é\u{1b}[2J\u{9b}2J\nocclum\u{202e}";

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    text
}

#[track_caller]
fn escapes(command: &mut Command) {
    let text = printed(command);
    assert!(text.contains(SHOWN), "{text:?}");
}

#[test]
fn names_in_arguments_are_escaped() {
    let sandbox = Sandbox::new();
    let missing = format!("/absent/{NAME}");
    escapes(&mut sandbox.occlum(["new", &format!("../{NAME}")]));
    escapes(&mut sandbox.occlum(["new", "../other", "--from-image", &missing]));
    escapes(&mut sandbox.occlum(["add", &missing]));
    escapes(&mut sandbox.occlum(["build", "--sign-key", &missing]));
    escapes(&mut sandbox.occlum(["copy-bom", "-f", &missing, "--root", "image"]));
    escapes(&mut sandbox.occlum(["gen-image-key", &format!("../{NAME}.key")]));
    escapes(&mut sandbox.occlum(["sdk-patch", &missing, "out.a"]));
    succeeds(&mut sandbox.occlum(["build", "--sgx-mode", "SIM"]));
    escapes(&mut sandbox.occlum(["tune", "--report", &missing, "/bin/x"]));
    escapes(&mut sandbox.occlum(["package", "--debug", "--oci", &missing]));
    let mut usage = sandbox.occlum(["build", &format!("--{NAME}")]);
    assert!(printed(usage.env("CLICOLOR_FORCE", "1")).contains("unexpected argument"));
}

#[test]
fn names_of_files_are_escaped() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("tree")).unwrap();
    UnixListener::bind(sandbox.path(&format!("tree/{NAME}"))).unwrap();
    escapes(&mut sandbox.add(&["tree"]));
    UnixListener::bind(sandbox.path(&format!("app/image/{NAME}"))).unwrap();
    escapes(&mut sandbox.occlum(["build"]));
}

#[test]
fn a_build_warns_of_an_unknown_key_and_refuses_a_misspelt_one() {
    let sandbox = Sandbox::new();
    let key = serde_json::to_string(NAME).unwrap();
    sandbox.configure(r#""amx""#, &format!(r#"{key}: 1, "amx""#));
    let text = succeeds(&mut sandbox.occlum(["build"]));
    let warning = format!("warning: Occlum.json: feature.{SHOWN} is not a setting");
    assert!(text.contains(&warning), "{text:?}");
    sandbox.configure(r#""edmm": {}"#, &format!(r#""edmm": {{{key}: 1}}"#));
    escapes(&mut sandbox.occlum(["build"]));
    sandbox.configure(r#""metadata": {"#, r#""metadata": {"debugable": true,"#);
    refuses(
        &mut sandbox.occlum(["build"]),
        "did you mean metadata.debuggable?",
    );
}
