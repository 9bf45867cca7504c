//! `occlum tune`, which runs the program and its load command from the host.

use std::fs;

use bellows_test::{Instance, Program};

use super::built;

fn read(instance: &Instance, path: &str) -> String {
    fs::read_to_string(instance.path(path)).unwrap()
}

#[test]
fn an_unused_head_start_is_removed_and_nothing_else_changes() {
    let program = Program::compile("workloads");
    let instance = Instance::new([&program]);
    let small = format!("\u{feff}{}", read(&instance, "Occlum.json")).replace('\n', "\r\n");
    let key = |size| format!(r#""user_space_size": "{size}""#);
    assert!(small.contains(&key("4MB")));
    instance.write("Occlum.json", &small.replace(&key("4MB"), &key("128MB")));
    let before = instance.build().print("mrenclave");

    let flags = ["--goal", "footprint", "--runs", "1", "--write"];
    let tuned = instance.run_tune(&[&flags[..], &[&program.path, "nothing"]].concat());
    let printed = tuned.success().stdout;
    for policy in ["adaptive", "static", "eager", "demand", "retain", "batched"] {
        assert!(printed.contains(&format!("\n{policy} ")), "{printed}");
    }
    assert!(!printed.contains("failed"), "{printed}");
    assert_eq!(read(&instance, "Occlum.json"), small, "{printed}");
    assert_eq!(instance.print("mrenclave"), before);
    // The gauges came through: the unused memory shows as cached, above what is in use.
    let report = read(&instance, "tune-report.html");
    let band = |name| {
        report
            .split(&format!(r#"<polygon class="{name}""#))
            .nth(1)
            .unwrap()
    };
    let [cached, used] = ["cached", "used"].map(|name| band(name).split('>').next());
    assert_ne!(cached, used);
}

#[test]
fn a_server_is_driven_once_for_each_run_and_a_failing_load_is_shown() {
    let (program, instance) = built();
    let settings = read(&instance, "Occlum.json");
    let tune = |load| {
        instance.run_tune(&[
            "--runs",
            "1",
            "--load",
            load,
            &program.path,
            "serves_until_killed",
        ])
    };
    let tuned =
        tune("bash -c 'cat </dev/tcp/127.0.0.1/$(cat port) >>replies' # <script>").success();
    assert!(!tuned.stdout.contains("failed"), "{}", tuned.stdout);
    let runs = tuned.stderr.matches("occlum: run ").count();
    assert!(runs >= 6, "{}", tuned.stderr);
    assert_eq!(read(&instance, "replies"), "\n".repeat(runs));
    assert_eq!(read(&instance, "Occlum.json"), settings);
    let report = read(&instance, "tune-report.html");
    assert!(report.contains("# &lt;script&gt;") && !report.contains("<script"));

    let failed = tune("echo no luck; exit 3");
    assert_eq!(failed.status, 1);
    for words in ["the --load command exited with status 3", "no luck"] {
        assert!(failed.stderr.contains(words), "{}", failed.stderr);
    }
}
