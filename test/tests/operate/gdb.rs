//! `occlum gdb`, with the real gdb in batch mode.

use crate::fixture::{DEBUGGEE, built, gdb, has_in_order, line, refused};

#[test]
fn it_breaks_steps_and_changes_memory() {
    let instance = built(true);
    let commands = [
        "break add if right == 2",
        "run",
        "bt",
        "next",
        "print result",
        "finish",
        "delete",
        "set var total = 100",
        "print add(20, 22)",
        "watch total",
        "continue",
        "delete",
        "continue",
    ];
    let said = gdb(&instance, &commands, &[DEBUGGEE, "sum"]);
    has_in_order(
        &said,
        &[
            "Breakpoint 1, add (left=1, right=2) ",
            &line("adds"),
            " in sum () ",
            " in main (",
            "return result;",
            "$1 = 3",
            "Value returned is $2 = 3",
            "$3 = 42",
            "Old value = 100",
            "New value = 3",
            "exited with code 07",
        ],
    );
    has_in_order(&said, &["total 6\n"]);
    assert_eq!(instance.occlum("status", &[]).stdout, "built\n");
}

#[test]
fn patched_sites_are_hidden_and_can_be_stepped_through() {
    let instance = built(true);
    let commands = [
        "break sum",
        "run",
        "x/3i getppid",
        "break *getppid",
        "continue",
        "stepi",
        "x/i $pc",
        "stepi",
        "x/i $pc",
        "print $rax",
        "up",
        "continue",
    ];
    has_in_order(
        &gdb(&instance, &commands, &[DEBUGGEE, "sum"]),
        &[
            "mov    $0x6e,%eax",
            "syscall",
            "ret",
            "Breakpoint 2, ",
            "=> ",
            "syscall",
            "=> ",
            "ret",
            "$1 = 1\n",
            &line("asks"),
            "exited with code 07",
        ],
    );
}

#[test]
fn every_thread_stops_at_a_breakpoint() {
    let instance = built(true);
    let commands = [
        "break add",
        "run",
        "info threads",
        "thread 1",
        "bt",
        "ignore 1 100",
        "continue",
        "info breakpoints",
    ];
    let said = gdb(&instance, &commands, &[DEBUGGEE, "threads"]);
    has_in_order(
        &said,
        &[
            "Breakpoint 1, add (left=0, right=1)",
            " in threads () ",
            "exited normally",
            "already hit 15 times",
        ],
    );
    assert_eq!(said.matches("(worker)").count(), 3, "{said}");
    has_in_order(&said, &["total 15\n"]);
}

#[test]
fn it_follows_libraries_and_steps_over_the_vdso() {
    let instance = built(true);
    let commands = [
        "set breakpoint pending on",
        "break clock_gettime",
        "break cbrt",
        "run",
        "stepi 1000",
        "print $xmm0.v2_double[0]",
        "info sharedlibrary",
        "continue",
    ];
    has_in_order(
        &gdb(&instance, &commands, &[DEBUGGEE, "library"]),
        &[
            "Breakpoint 1",
            "Breakpoint 2",
            "$1 = 27",
            "libm.so.6",
            "exited normally",
        ],
    );
}

#[test]
fn it_passes_or_drops_signals_and_stops_at_a_crash() {
    let instance = built(true);
    let said = gdb(
        &instance,
        &[
            "run",
            "signal 0",
            "break count_signal",
            "continue",
            "bt",
            "stepi 20",
            "continue",
            "run segv",
            "bt",
            "continue",
        ],
        &[DEBUGGEE, "signals"],
    );
    has_in_order(
        &said,
        &[
            "received signal SIGUSR1",
            "received signal SIGUSR1",
            "Breakpoint 1, count_signal (number=10)",
            "<signal handler called>",
            "kill",
            " in signals () ",
            "exited normally",
            "received signal SIGSEGV",
            &line("faults"),
            "terminated with signal SIGSEGV",
        ],
    );
    has_in_order(&said, &["total 10\n"]);
}

#[test]
fn it_stays_with_the_parent_or_follows_the_child() {
    let instance = built(true);
    let stays = ["break add", "run", "continue"];
    let follows = [
        "set follow-fork-mode child",
        "break add",
        "run",
        "bt",
        "delete",
        "continue",
    ];
    for (mode, status, in_child) in [
        ("fork", "0", "add (left=10, right=1)"),
        ("spawn", "0x700", "add (left=0, right=1)"),
    ] {
        let parent = format!("parent 22 after {status}\n");
        let said = gdb(&instance, &stays, &[DEBUGGEE, mode]);
        has_in_order(
            &said,
            &["Breakpoint 1, add (left=20, right=2)", "exited normally"],
        );
        has_in_order(&said, &[&parent]);
        has_in_order(
            &gdb(&instance, &follows, &[DEBUGGEE, mode]),
            &["Breakpoint 1, ", in_child, " in main (", "exited "],
        );
    }
    let said = gdb(
        &instance,
        &["break add", "run", "kill"],
        &[DEBUGGEE, "exec"],
    );
    has_in_order(
        &said,
        &[
            "is executing new program: ",
            "Breakpoint 1, add (left=0, right=1)",
            "killed",
        ],
    );
}

#[test]
fn it_attaches_to_a_run_which_then_goes_on() {
    let instance = built(true);
    let mut running = instance.run().start(DEBUGGEE, &["wait"]);
    assert_eq!(running.line(), "ready");
    for total in [5, 6] {
        let change = format!("set var total = {total}");
        let commands = [
            "monitor ps",
            "bt",
            "thread apply all bt",
            "break add",
            &change,
        ];
        let said = gdb(&instance, &commands, &["--attach", "2"]);
        has_in_order(
            &said,
            &[" in waits () ", " in idle (", " spin (", "detached"],
        );
        has_in_order(&said, &["debuggee wait"]);
    }
    refused(
        instance.occlum("gdb", &["--batch", "--attach", "77"]),
        "no such process",
    );

    let debugger = instance.spawn(
        "gdb",
        &[
            "--batch",
            "--ex",
            "break add",
            "--ex",
            "echo set\\n",
            "--ex",
            "continue",
            "--ex",
            "continue",
            "--attach",
            "2",
        ],
    );
    while debugger.line() != "set" {}
    running.send("abc\n");
    has_in_order(
        &debugger.finish().success().stdout,
        &["Breakpoint 1, add (left=6, right=0)", "exited normally"],
    );
    assert_eq!(running.finish().success().stdout, "read 4, total 6\n");
}

#[test]
fn a_debugger_that_dies_leaves_the_process_running() {
    let instance = built(true);
    let mut running = instance.run().start(DEBUGGEE, &["wait"]);
    assert_eq!(running.line(), "ready");
    let commands = [
        "set breakpoint always-inserted on",
        "break add",
        "shell kill -9 $PPID",
    ];
    let args: Vec<_> = commands
        .into_iter()
        .flat_map(|it| ["--ex", it])
        .chain(["--batch", "--attach", "2"])
        .collect();
    refused(instance.occlum("gdb", &args), "gdb has ended");
    running.send("\n");
    assert_eq!(running.finish().success().stdout, "read 1, total 0\n");
}

#[test]
fn it_needs_a_debuggable_enclave() {
    let instance = built(false);
    refused(
        instance.occlum("gdb", &["--batch", DEBUGGEE]),
        "not debuggable",
    );
    let running = instance.run().start(DEBUGGEE, &["wait"]);
    assert_eq!(running.line(), "ready");
    refused(
        instance.occlum("gdb", &["--batch", "--attach", "2"]),
        "not debuggable",
    );
}
