//! Programs in a server's enclave.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use bellows_test::occlum;
use rustix::process::Signal;

use super::{Served, eventually, signal};

#[test]
fn exec_gives_the_true_status_and_the_callers_variables() {
    let app = Served::started();
    for (script, status) in [
        ("exit 0", 0),
        ("exit 128", 128),
        ("exit 255", 255),
        ("kill -USR1 $$", 138),
    ] {
        assert_eq!(app.shell(script).status, status, "{script}");
    }
    for path in ["/bin/absent", "/etc/hosts", "sh"] {
        let outcome = app.occlum("exec", &[path]);
        assert!(
            outcome.status == 127 && outcome.stderr.contains(path),
            "{outcome:?}"
        );
    }
    let script = r#"
        EXAMPLE=given OTHER=hidden "$OCCLUM" exec /bin/sh -c 'echo "$EXAMPLE,$OTHER,$OCCLUM,$0,$1"' --help ''
        echo piped | "$OCCLUM" exec /bin/cat >copy
        "$OCCLUM" exec /bin/cat <copy"#;
    assert_eq!(
        app.script(script).success().stdout,
        "given,,yes,--help,\npiped\n"
    );
}

#[test]
fn concurrent_programs_share_files_but_not_streams_signals_or_statuses() {
    let app = Served::started();
    let script = |name: u8| {
        format!(
            "trap 'echo term {name}; exit 4{name}' TERM; trap 'echo hup {name}; exit 5{name}' HUP
             echo {name} >>/tmp/names; echo error {name} >&2; echo ready
             while read -r line; do echo {name} $line; done; exit 3{name}"
        )
    };
    let mut all = [0, 1, 2, 3].map(|name| app.background(&script(name)));
    assert_eq!(app.figures()["processes"], 4);
    assert_eq!(app.shell("cat /tmp/names").stdout, "0\n1\n2\n3\n");
    for (name, running) in all.iter_mut().enumerate().rev() {
        running.send(&format!("for {name}\n"));
        assert_eq!(running.line(), format!("{name} for {name}"));
    }

    let [first, second, third, mut last] = all;
    signal(first.id(), Signal::TERM);
    assert_eq!(first.line(), "term 0");
    signal(second.id(), Signal::HUP);
    assert_eq!(second.line(), "hup 1");
    last.send("still here\n");
    assert_eq!(last.line(), "3 still here");
    let endings = [first, second, third, last].map(|running| running.finish());
    for (name, (outcome, status)) in endings.iter().zip([40, 51, 32, 33]).enumerate() {
        assert_eq!((outcome.status, &*outcome.stdout), (status, ""));
        assert_eq!(outcome.stderr, format!("error {name}\n"));
    }
}

#[test]
fn a_client_that_dies_takes_its_program_and_no_other() {
    let app = Served::started();
    let bystander = app.background("echo ready; exec cat");
    let doomed = app.background("trap '' TERM HUP; sleep 1000 & echo ready; wait");
    assert_eq!(app.figures()["processes"], 3);
    // This reads to the end of the output, which the enclave must therefore close.
    assert_eq!(doomed.kill().status, 137);
    eventually("one process is left", || app.figures()["processes"] == 1);
    bystander.finish().success();
}

#[test]
fn an_interrupt_reaches_the_programs_whole_group() {
    let app = Served::started();
    let script = "trap 'echo caught' INT; sh -c 'echo ready; exec sleep 1000'; exit $?";
    // A test that was itself started in the background would pass SIGINT on as ignored.
    let mut command = Command::new("env");
    command.arg("--default-signal=INT").arg(occlum());
    command.args(["exec", "/bin/sh", "-c", script]);
    command.current_dir(app.path("")).stdout(Stdio::piped());
    let mut client = command.spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    signal(client.id(), Signal::INT);
    eventually("the group has ended", || app.figures()["processes"] == 0);
    assert_eq!(lines.next().unwrap().unwrap(), "caught");
    assert_eq!(client.wait().unwrap().code(), Some(130));
}

#[test]
fn a_background_child_outlives_the_exec_that_made_it() {
    let app = Served::started();
    app.shell("sleep 1000 </dev/null >/dev/null 2>&1 &")
        .success();
    assert_eq!(app.figures()["processes"], 1);
}

/// `BELLOWS_TEST_EXECS=1000` makes a longer run.
#[test]
fn memory_is_back_at_its_baseline_after_many_execs() {
    let execs = env::var("BELLOWS_TEST_EXECS").map_or(250, |count| count.parse().unwrap());
    let app = Served::started();
    let repeat = |times: u32| {
        let script = format!(r#"for _ in $(seq {times}); do "$OCCLUM" exec /bin/true; done"#);
        app.script(&script).success();
    };
    let host = format!("/proc/{}/fd", app.pid());
    let measure = || {
        let descriptors = fs::read_dir(&host).unwrap().count() as u64;
        let figures = app.figures();
        println!("{descriptors} descriptors, {figures}");
        let bytes = |key: &str| figures[key].as_u64().unwrap();
        [
            descriptors,
            bytes("heap_bytes"),
            bytes("in_use_bytes"),
            bytes("held_bytes"),
        ]
    };
    // The first programs fill the caches of the image's names and blocks. After each pause the
    // program gets a new thread, and so fills the next shard's pool of buffers.
    for _ in 0..thread::available_parallelism()
        .unwrap()
        .get()
        .next_power_of_two()
        .min(16)
    {
        repeat(3);
        thread::sleep(Duration::from_millis(600));
    }
    let mut baseline = measure();
    eventually("the enclave is idle", || {
        // Longer than a program's pages are kept.
        thread::sleep(Duration::from_millis(2500));
        std::mem::replace(&mut baseline, measure()) == baseline
    });
    repeat(execs);
    // Room for a connection that is closing, and for a few bytes of heap an exec.
    let slack = [1, 1 << 10, 128 << 10, 512 << 10];
    eventually("memory is at its baseline", || {
        let now = measure();
        (0..now.len()).all(|index| now[index] <= baseline[index] + slack[index])
    });
}
