//! Backtraces, core files and the reports that a production enclave keeps.

use std::fs;

use bellows_test::{Instance, source};

use crate::fixture::{DEBUGGEE, built, gdb, has_in_order, instance, line, refused, shell};

fn crash(instance: &Instance, mode: &str, signal: i32) -> String {
    let outcome = instance.run().output(DEBUGGEE, &[mode]);
    assert_eq!(outcome.status, 128 + signal, "{outcome:?}");
    outcome.stderr
}

#[test]
fn a_crash_names_its_process_thread_functions_and_lines() {
    let instance = built(true);
    let [faults, stores, aborts, jumps, handles, signals] =
        ["faults", "stores", "aborts", "jumps", "handles", "signals"].map(line);
    has_in_order(
        &crash(&instance, "segv", 11),
        &[
            "killed by SIGSEGV (address 0x0, ",
            "backtrace of process 2 (debuggee), thread 3 (crasher), at SIGSEGV:\n",
            "#0 ",
            " in store at ",
            &faults,
            " (inlined)\n",
            "#1 ",
            " in crash at ",
            &stores,
            " (/usr/bin/debuggee)\n",
            "#2 ",
            "libc.so.6",
        ],
    );
    // These two go through patched sites.
    has_in_order(
        &crash(&instance, "abort", 6),
        &[
            "#0 ",
            "libc.so.6",
            "abort ",
            " in aborts at ",
            &aborts,
            " in main at ",
        ],
    );
    has_in_order(
        &crash(&instance, "handler", 11),
        &[
            " in crash_in_handler at ",
            &handles,
            "<signal handler called>",
            "kill ",
            " in handler at ",
            &signals,
            " in main at ",
        ],
    );
    has_in_order(
        &crash(&instance, "null-call", 11),
        &[
            "#0  0x0 in ??\n",
            " in null_call at ",
            &jumps,
            " in main at ",
        ],
    );
    has_in_order(
        &crash(&instance, "overflow", 11),
        &[
            "#0 ",
            " in overflow at ",
            "#63 ",
            " in overflow at ",
            "#64 and later frames are left out",
        ],
    );
}

#[test]
fn a_backtrace_goes_to_whoever_started_the_family_and_is_rationed() {
    let instance = built(true);
    instance.occlum("start", &[]).success();
    let outcome = instance.occlum("exec", &[DEBUGGEE, "many-children"]);
    instance.occlum("stop", &[]).success();
    assert_eq!(
        outcome.success().stderr.matches(" in aborts at ").count(),
        8
    );
}

#[test]
fn gdb_opens_a_core_file() {
    let instance = built(true);
    has_in_order(&crash(&instance, "core", 11), &["core dumped to /core\n"]);
    assert!(
        fs::metadata(instance.store()).unwrap().len() < 64 << 20,
        "the untouched gigabyte is a hole"
    );
    instance.occlum("export", &["/core", "."]).success();
    let commands = [
        "bt",
        "print secret",
        "print $_siginfo.si_signo",
        "thread apply all bt",
    ];
    let said = gdb(&instance, &commands, &["--core", "core", DEBUGGEE]);
    has_in_order(
        &said,
        &[
            "`debuggee core'",
            "SIGSEGV",
            " store (value=42) ",
            &line("faults"),
            " in core () ",
            "\"on the heap\"",
            "= 11",
        ],
    );
    assert_eq!(said.matches(" in idle (").count(), 3, "{said}");
}

#[test]
fn a_parent_learns_of_a_core_file_only_with_a_limit() {
    let outcome = built(true).run().output(DEBUGGEE, &["children"]).success();
    assert_eq!(outcome.stdout, "0x6 0x8b\n");
}

#[test]
fn a_production_enclave_shows_nothing_and_keeps_a_report() {
    let instance = instance(false);
    instance.set("process.crash_folder", "/host/crashes");
    refused(instance.occlum("build", &[]), "choose a folder in a store");
    instance.set("process.crash_folder", "/var/crash").build();
    assert_eq!(crash(&instance, "segv", 11), "killed by SIGSEGV\n");

    shell(&instance, "cat /var/crash/* >/host/report");
    let said = instance.occlum("backtrace", &["report"]).success().stdout;
    has_in_order(
        &said,
        &["thread 3 (crasher)", " in crash at ", &line("stores")],
    );
    has_in_order(
        &gdb(&instance, &["bt"], &["--core", "report", DEBUGGEE]),
        &[" store (value=42) "],
    );

    fs::copy("/bin/ls", instance.path("image/bin/debuggee")).unwrap();
    has_in_order(
        &instance.occlum("backtrace", &["report"]).success().stdout,
        &["in ?? (/usr/bin/debuggee, of which this is another version)"],
    );
    refused(
        instance.occlum("backtrace", &["Occlum.json"]),
        "no crash report",
    );
}

#[test]
fn a_production_core_file_never_reaches_the_host() {
    let instance = instance(false);
    instance.set("process.crash_folder", "/var/crash").build();
    let script = format!(
        "for it in /host /tmp; do cd $it; {DEBUGGEE} core || ls -d core || :; done 2>/dev/null"
    );
    assert_eq!(shell(&instance, &script), "core\n");
    assert!(!instance.path("core").exists());
    // Each run reports eight of its children's crashes.
    let script = format!("{DEBUGGEE} many-children; ls /var/crash");
    let kept = [(); 4].map(|()| shell(&instance, &script).lines().count());
    assert_eq!(kept, [10, 18, 26, 32]);
}

/// The fixture is never made again.
#[test]
fn a_report_of_version_1_is_read() {
    let fixture = source("../fixtures/crash-report-v1");
    let said = instance(true)
        .occlum("backtrace", &[fixture.to_str().unwrap()])
        .success()
        .stdout;
    has_in_order(
        &said,
        &[
            "backtrace of process 2 (debuggee), thread 3 (crasher), at SIGSEGV:\n  #0  0x",
            "/bin/debuggee",
        ],
    );
}
