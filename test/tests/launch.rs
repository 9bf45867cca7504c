//! Loading programs, refusing to, and what the measurement covers.

use std::fs;

use bellows_test::{Instance, Linking, Program, native, on_emulator, source};
use walkdir::WalkDir;

fn instance_with(paths: &[&str]) -> Instance {
    let instance = Instance::new([]);
    instance.add(paths);
    instance
}

#[test]
fn every_linking_runs_mostly_through_patched_sites() {
    for linking in [
        Linking::Pie,
        Linking::NonPie,
        Linking::Static,
        Linking::StaticPie,
        Linking::Musl,
        Linking::MuslStatic,
    ] {
        let program = Program::link("portable", linking);
        let instance = Instance::new([&program]);
        let stats = instance.build().run().check(&program, "/tmp");
        stats.expect("libos/syscalls_patched", 1000..);
        stats.expect(
            "libos/syscalls_trapped",
            ..stats.get("libos/syscalls_patched"),
        );
    }
}

#[test]
fn a_script_runs_under_its_interpreter() {
    let script = Program::at(source("script.sh"));
    let instance = Instance::new([&script]);
    let args = ["two words", "", "--stats"];
    let found = instance.build().run().output(&script.path, &args);
    assert_eq!(found.stdout, "script.sh|3|two words||--stats|");
    assert_eq!(found, native(&script.host_path, &args, ""));
}

#[test]
fn stock_tools_print_what_they_print_natively() {
    let folder = source("");
    let file = source("check.c");
    let (folder, file) = (folder.to_str().unwrap(), file.to_str().unwrap());
    let instance = instance_with(&["/bin/ls", "/bin/cat", "/usr/bin/sha256sum", folder]);
    instance.build();
    for (tool, args) in [
        ("/bin/ls", ["-aF", folder]),
        ("/bin/cat", [file, "-"]),
        ("/usr/bin/sha256sum", [file, "/bin/ls"]),
    ] {
        let found = instance.run().input("input\n").output(tool, &args);
        assert_eq!(found, native(tool, &args, "input\n").success());
    }
}

#[test]
fn the_host_needs_no_access_to_enclave_memory() {
    if !on_emulator() {
        return;
    }
    let program = Program::compile("portable");
    let instance = Instance::new([&program]);
    let run = instance.build_with("eager").run();
    run.env("BELLOWS_REVOKE_HOST_ACCESS", "1")
        .check(&program, "/host");
}

#[test]
fn a_failed_launch_gives_127_and_the_cause() {
    let program = Program::link("portable", Linking::Static);
    let instance = Instance::new([&program]);
    fs::copy(&program.host_path, instance.path("image/outside")).unwrap();
    fs::copy(&program.host_path, instance.path("image/binary")).unwrap();
    let needs_musl = Program::link("portable", Linking::Musl).host_path;
    fs::copy(needs_musl, instance.path("image/bin/no-loader")).unwrap();
    instance.write("image/bin/text", "not a program");
    instance.build();

    for (path, cause) in [
        ("/bin/missing", "/bin/missing"),
        ("/bin/text", "/bin/text"),
        ("/bin/no-loader", "ld-musl-x86_64.so.1"),
        ("/outside", "entry_points"),
        ("/binary", "entry_points"),
        ("/bin/../../outside", ".."),
        ("bin/text", "absolute"),
    ] {
        let found = instance.run().output(path, &["--list"]);
        assert_eq!(
            (found.status, found.stdout.as_str()),
            (127, ""),
            "{found:?}"
        );
        assert!(found.stderr.contains(cause), "{found:?} lacks {cause:?}");
    }
}

#[test]
fn only_listed_variables_pass_and_the_callers_value_wins() {
    let instance = instance_with(&["/usr/bin/env"]);
    instance.set(
        "env.default",
        ["FIXED=a=$b", "KEPT=default", "OPEN=default"],
    );
    instance.set("env.untrusted", ["KEPT", "OPEN", "EXTRA", "UNSET"]);
    let mut run = instance.build().run();
    for name in ["FIXED", "OPEN", "OPENED", "EXTRA", "UNLISTED"] {
        run = run.env(name, "host");
    }
    let found = run.output("/usr/bin/env", &[]).success();
    let mut variables: Vec<_> = found.stdout.lines().collect();
    variables.sort_unstable();
    assert_eq!(
        variables,
        ["EXTRA=host", "FIXED=a=$b", "KEPT=default", "OPEN=host"]
    );
}

#[test]
fn a_changed_byte_of_the_built_image_is_an_error() {
    let text: String = (0..30_000).map(|line| format!("row {line}\n")).collect();
    let instance = instance_with(&["/bin/cat"]);
    instance.write("image/data", &text);
    let intact = instance.build().run().output("/bin/cat", &["/data"]);
    assert!(intact.success().stdout == text);

    let marker = b"row 20000\n";
    let mut changed = 0;
    let entries = WalkDir::new(instance.path("build")).into_iter();
    for entry in entries
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let mut bytes = fs::read(entry.path()).unwrap();
        if let Some(at) = bytes
            .windows(marker.len())
            .position(|found| found == marker)
        {
            bytes[at] ^= 1;
            fs::write(entry.path(), bytes).unwrap();
            changed += 1;
        }
    }
    assert!(changed > 0, "no file under build/ holds the data");

    let found = instance.run().output("/bin/cat", &["/data"]);
    assert!(text.starts_with(&found.stdout), "wrong data was read");
    assert_ne!(found.status, 0);
    assert_ne!(found.stderr, "");
}

#[test]
fn the_measurement_follows_the_image_and_the_configuration() {
    let instance = Instance::new([]);
    instance.write("image/data", "one");
    let first = instance.build().print("mrenclave");
    let signer = instance.print("mrsigner");
    assert_eq!(first.trim_end().len(), 64);
    assert_eq!(instance.build().print("mrenclave"), first);

    instance.write("image/data", "two");
    let mut seen = vec![first];
    let mut expect_new = |instance: &Instance| {
        let measurement = instance.build().print("mrenclave");
        assert!(!seen.contains(&measurement), "{measurement} is in {seen:?}");
        seen.push(measurement);
    };
    expect_new(&instance);
    expect_new(instance.set("env.default", ["OCCLUM=yet"]));
    expect_new(instance.set("entry_points", ["/"]));
    expect_new(instance.tune("strict_unmap", true));
    assert_eq!(instance.print("mrsigner"), signer);
}
