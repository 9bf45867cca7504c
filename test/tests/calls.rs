//! Random and extreme system calls give what Linux gives, and never stop the enclave.
//!
//! `BELLOWS_TEST_SEEDS=FIRST..END` takes other seeds than the usual ones.

use std::env;
use std::ops::Range;

use assert_cmd::Command;
use bellows_test::{Instance, Linking, Outcome, Program, cached, native, source};
use serde_json::json;

/// What `confine.c` exits with on a machine that gives it no namespaces.
const NO_NAMESPACES: i32 = 77;
const STEPS: u32 = 1000;
/// A store, and a file system in memory.
const FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];

fn seeds(usual: Range<usize>) -> Range<usize> {
    env::var("BELLOWS_TEST_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("seeds are FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// An instance with bounded memory and disk, from which no call reaches the host's files.
fn closed_instance(program: &Program) -> Instance {
    let instance = Instance::new([program]);
    instance.set("mount.1", json!({"type": "ramfs", "target": "/host"}));
    instance.set_layer("disk_size", "64MB");
    instance.tune("commit_limit", "512MB").build();
    instance
}

/// Runs a static program on Linux, where it can reach nothing of the machine's.
fn confined(program: &Program, args: &[&str], input: &str) -> Outcome {
    let inputs = ["confine.c", "compile_flags.txt"].map(source);
    let confine = cached("confine", &inputs, |output| {
        let mut gcc = Command::new("gcc");
        gcc.arg(format!("@{}", inputs[1].display()));
        Outcome::of(gcc.arg(&inputs[0]).arg("-o").arg(output)).success();
    });
    let path = program.host_path.to_str().unwrap();
    native(confine, &[&[path], args].concat(), input)
}

/// Compares the lines up to each `#`, and shows what led to the first difference.
fn assert_same_results(found: &str, expected: &str) {
    let [found, expected] = [found, expected].map(|text| Vec::from_iter(text.lines()));
    let differ = |(one, other): (&&str, &&str)| one.split('#').next() != other.split('#').next();
    if let Some(at) = found.iter().zip(&expected).position(differ) {
        let before = found[at.saturating_sub(12)..at].join("\n");
        panic!(
            "after\n{before}\nBellows: {}\nLinux:   {}",
            found[at], expected[at]
        );
    }
    assert_eq!(found.len(), expected.len());
}

#[test]
fn random_calls_from_several_threads_give_what_linux_gives() {
    let program = Program::link("random_calls", Linking::Static);
    let instance = closed_instance(&program);
    for seed in seeds(0..6) {
        println!("seed {seed}");
        let input = format!("{seed} {STEPS}\n");
        instance.forget_files();
        let run = instance.run().input(&input);
        let found = run.output(&program.path, &["-C", FOLDERS[seed % 2]]);
        let (found, expected) = (found.success(), confined(&program, &["-C", "/"], &input));
        if expected.status == NO_NAMESPACES {
            eprintln!("SKIPPED: the comparison with Linux: {}", expected.stderr);
        } else {
            assert_same_results(&found.stdout, &expected.success().stdout);
        }
    }
}

#[test]
fn wild_calls_never_stop_the_enclave() {
    let program = Program::link("wild_calls", Linking::Static);
    let instance = closed_instance(&program);
    for seed in seeds(0..2) {
        for (case, rounds) in [
            ("calls_from_threads", 25),
            ("signal_frames", 80),
            ("executables", 100),
        ] {
            let input = format!("{} {rounds}\n", seed * rounds);
            instance.forget_files();
            let run = instance.run().input(&input);
            run.output(&program.path, &["-C", FOLDERS[seed % 2], case])
                .success();
        }
    }
}

#[test]
fn calls_at_the_edges_work_as_on_linux() {
    let program = Program::compile("extreme_calls");
    let instance = Instance::new([&program]);
    for folder in FOLDERS {
        instance.build().run().check(&program, folder);
    }
}
