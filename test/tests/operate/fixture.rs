//! What these tests share.

use std::fs;

use assert_cmd::Command;
use bellows_test::{Instance, Outcome, Program, Running, cached, source};
use serde_json::json;

pub const DEBUGGEE: &str = "/bin/debuggee";

/// An instance with `debuggee.c`, a shell and a few tools. It is not built.
pub fn instance(is_debuggable: bool) -> Instance {
    let inputs = ["debuggee.c", "compile_flags.txt"].map(source);
    let binary = cached("debuggee", &inputs, |output| {
        let mut gcc = Command::new("gcc");
        gcc.arg(format!("@{}", inputs[1].display()))
            .args(["-g", "-O0"])
            .arg(&inputs[0]);
        Outcome::of(gcc.arg("-o").arg(output)).success();
    });
    let instance = Instance::new([&Program::at(binary)]);
    instance.add(&[
        "/bin/sh",
        "/bin/cat",
        "/bin/ls",
        "/bin/sync",
        "/lib/x86_64-linux-gnu/libm.so.6",
    ]);
    instance
        .set("metadata.debuggable", is_debuggable)
        .set("entry_points", json!(["/bin"]));
    instance
}

pub fn built(is_debuggable: bool) -> Instance {
    let instance = instance(is_debuggable);
    instance.build();
    instance
}

/// `debuggee.c:LINE`, for the line whose comment is this word.
pub fn line(word: &str) -> String {
    let text = fs::read_to_string(source("debuggee.c")).unwrap();
    let index = text
        .lines()
        .position(|it| it.ends_with(&format!("// {word}")));
    format!("debuggee.c:{}", index.unwrap() + 1)
}

/// Asserts that `text` has these parts, one after another.
#[track_caller]
pub fn has_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found
            .unwrap_or_else(|| panic!("{part:?} does not follow in:\n{text}"))
            .1;
    }
}

#[track_caller]
pub fn refused(outcome: Outcome, words: &str) {
    assert!(
        outcome.status != 0 && outcome.stderr.contains(words),
        "{outcome:?}"
    );
}

/// Starts `occlum run` on a shell that runs `script`, says `ready`, and ends with its input.
pub fn waiting_shell(instance: &Instance, flags: &[&str], script: &str) -> Running {
    let script = format!("{script}\necho ready; read line; exit 0");
    let running = instance.spawn("run", &[flags, &["/bin/sh", "-c", &script]].concat());
    assert_eq!(running.line(), "ready");
    running
}

/// What a script prints under `occlum run`.
pub fn shell(instance: &Instance, script: &str) -> String {
    instance
        .run()
        .output("/bin/sh", &["-ec", script])
        .success()
        .stdout
}

/// Runs gdb's commands in batch mode, and gives all that was printed.
pub fn gdb(instance: &Instance, commands: &[&str], rest: &[&str]) -> String {
    let mut args = vec!["--batch"];
    args.extend(commands.iter().flat_map(|command| ["--ex", command]));
    let outcome = instance
        .occlum("gdb", &[&args[..], rest].concat())
        .success();
    outcome.stdout + &outcome.stderr
}
