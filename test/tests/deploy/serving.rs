//! The long-lived enclave beneath `occlum start` and the C library.

mod fixture;
mod hogs;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use bellows_abi::call::Ending::{Exited, Killed};
use bellows_pal::{Server, Target};

use self::fixture::{FIXED, PIE, create, expect, passes, program, run, spawn, until, with_server};

const EPERM: i32 = 1;
const ENOENT: i32 = 2;
const ESRCH: i32 = 3;
const E2BIG: i32 = 7;
const EACCES: i32 = 13;
const EINVAL: i32 = 22;
const ESHUTDOWN: i32 = 108;

#[test]
fn programs_share_files_and_nothing_else() {
    let kept = with_server(
        |_| {},
        |server| {
            for case in [
                "leads_a_group",
                "has_only_allowed_variables",
                "has_no_input",
            ] {
                passes(server, PIE, case);
            }
            streams_are_separate(server);
            requests_are_checked(server);
            signals_reach_only_their_targets(server);
            passes(server, PIE, "writes_a_file");
            passes(server, FIXED, "finds_the_file");
            shutting_down_waits_for_orphans(server);
        },
    );
    if let Some(instance) = kept {
        instance.run().output(PIE, &["finds_the_file"]).success();
    }
}

fn streams_are_separate(server: &Server) {
    let copiers = [PIE, PIE, FIXED, FIXED].map(|path| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (pid, output) = create(server, program(path, "copies"), Some(theirs.into())).unwrap();
        server.resume(pid).unwrap();
        (pid, ours, output)
    });
    assert_eq!(server.processes(), copiers.len());
    for (pid, mut input, mut output) in copiers.into_iter().rev() {
        write!(input, "to {pid}").unwrap();
        expect(&mut output, &format!("to {pid}"));
        drop(input);
        assert_eq!(server.wait(pid).unwrap(), Exited(7));
        assert_eq!(io::read_to_string(output).unwrap(), "");
    }

    // A stream that stays open outside is watched afresh for each program.
    let (input, mut feed) = io::pipe().unwrap();
    for _ in 0..3 {
        let shared = Some(input.try_clone().unwrap().into());
        let (pid, mut output) = create(server, program(PIE, "copies"), shared).unwrap();
        server.resume(pid).unwrap();
        for _ in 0..20 {
            write!(feed, "word").unwrap();
            expect(&mut output, "word");
        }
        server.kill(Target::Process(pid), 1).unwrap();
        assert_eq!(server.wait(pid).unwrap(), Killed(1));
    }

    let (pid, mut output) = spawn(server, PIE, "floods");
    expect(&mut output, "ready\n");
    drop(output);
    assert_eq!(server.wait(pid).unwrap(), Killed(13));

    let (output, writer) = io::pipe().unwrap();
    let closer = program(PIE, "closes_output_and_stays");
    let pid = server.create(closer, [None, Some(writer.into()), None]);
    let pid = pid.unwrap();
    server.resume(pid).unwrap();
    assert_eq!(io::read_to_string(output).unwrap(), "ready\n");
    server.kill(Target::Process(pid), 15).unwrap();
    assert_eq!(server.wait(pid).unwrap(), Killed(15));
}

fn requests_are_checked(server: &Server) {
    for (path, argument, errno, words) in [
        ("/lib/x", "", EACCES, "not under entry_points"),
        ("/bin/../lib/x", "", EINVAL, "without `..`"),
        (PIE, "\0", EINVAL, "NUL"),
        ("/bin/none", "", ENOENT, "cannot run /bin/none: it is not"),
        (PIE, &"x".repeat(1 << 20), E2BIG, "limit of 1MB"),
    ] {
        let refusal = create(server, program(path, argument), None).unwrap_err();
        assert_eq!(refusal.errno, errno, "{refusal}");
        assert!(refusal.message.contains(words), "{refusal}");
    }
    let (ending, text) = run(server, PIE, "crashes");
    assert_eq!(ending, Killed(11));
    assert!(text.starts_with("killed by SIGSEGV"), "{text}");
    assert_eq!(server.resume(1).unwrap_err().errno, ESRCH);
    assert!(server.wait(1).is_err());
}

fn signals_reach_only_their_targets(server: &Server) {
    let (spinner, mut output) = spawn(server, FIXED, "spins");
    expect(&mut output, "ready\n");
    for signal in [0, 10, 11, 19, 200] {
        assert_eq!(server.kill(Target::All, signal).unwrap_err().errno, EPERM);
    }
    let (unstarted, silence) = create(server, program(FIXED, "floods"), None).unwrap();
    server.kill(Target::Process(unstarted), 2).unwrap();
    assert_eq!(server.wait(unstarted).unwrap(), Killed(2));
    assert_eq!(io::read_to_string(silence).unwrap(), "");
    assert_eq!(server.resume(unstarted).unwrap_err().errno, ESRCH);

    let (parent, held_by_orphan) = spawn(server, PIE, "leaves_an_orphan");
    assert_eq!(server.wait(parent).unwrap(), Exited(3));
    assert_eq!(server.processes(), 2);
    for pid in [parent, parent + 1] {
        let refusal = server.kill(Target::Process(pid), 9).unwrap_err();
        assert_eq!(refusal.errno, ESRCH);
    }
    server.kill(Target::Group(parent), 9).unwrap();
    assert_eq!(io::read_to_string(held_by_orphan).unwrap(), "");
    until(|| server.processes() == 1);
    server.kill(Target::Group(spinner), 9).unwrap();
    assert_eq!(server.wait(spinner).unwrap(), Killed(9));
}

fn shutting_down_waits_for_orphans(server: &Server) {
    let (parent, _output) = spawn(server, PIE, "leaves_an_orphan");
    assert_eq!(server.wait(parent).unwrap(), Exited(3));
    let refusal = || create(server, program("/lib/x", ""), None).unwrap_err();
    thread::scope(|scope| {
        let stopper = scope.spawn(|| server.shut_down());
        until(|| refusal().errno == ESHUTDOWN);
        assert_eq!(server.processes(), 1);
        server.kill(Target::All, 15).unwrap();
        assert_eq!(stopper.join().unwrap().unwrap().ending, Exited(0));
    });
    assert_eq!(refusal().message, "the enclave has stopped");
}

#[test]
fn a_program_that_uses_up_the_memory_ends_alone() {
    with_server(
        |instance| _ = instance.tune("commit_limit", "16MB"),
        |server| {
            let (input, mut feed) = io::pipe().unwrap();
            let bystander = create(server, program(PIE, "copies"), Some(input.into()));
            let (bystander, mut output) = bystander.unwrap();
            server.resume(bystander).unwrap();
            let mut check_on_bystander = || {
                write!(feed, "word").unwrap();
                expect(&mut output, "word");
            };
            check_on_bystander();
            for case in ["fills_its_memory", "fills_the_libos", "fills_the_libos"] {
                let (ending, text) = run(server, PIE, case);
                assert_eq!(ending, Killed(9), "{case}: {text}");
                assert!(text.contains("commit_limit is 16MB"), "{case}: {text}");
                check_on_bystander();
            }
            passes(server, PIE, "fills_with_files");
            run(server, PIE, "fills_with_threads");
            check_on_bystander();
        },
    );
}

#[test]
fn forbidden_requests_are_refused_or_stop_the_enclave() {
    if fixture::given_instance().is_some() {
        let serve = || -> Result<_, Box<dyn std::error::Error>> {
            let server = fixture::start()?;
            for _ in 0..3 {
                let (pid, _output) = create(&server, program(FIXED, "works"), None)?;
                server.resume(pid)?;
                assert_eq!(server.wait(pid)?, Exited(0));
            }
            Ok(server.shut_down()?.ending)
        };
        return println!("served: {:?}", serve().map_err(|why| why.to_string()));
    }
    let instance = fixture::instance();
    instance.set_layer("temporary", true).build();
    let (mut finished, mut stopped) = (0, 0);
    for seed in 0..12 {
        let variables = [
            ("BELLOWS_HOSTILE_SEED", &*seed.to_string()),
            ("BELLOWS_HOSTILE_ONLY", "WrongData"),
            ("BELLOWS_HOSTILE_CALL", "Serve.Next"),
        ];
        let outcome = fixture::rerun(&instance, &variables).success();
        assert!(outcome.stderr.contains("hostile: forges"), "{outcome:?}");
        if outcome.stdout.contains("served: Ok(Exited(0))") {
            finished += 1;
        } else {
            assert!(outcome.stdout.contains("a violation by"), "{outcome:?}");
            stopped += 1;
        }
    }
    assert!(finished > 0 && stopped > 0, "{finished} and {stopped}");
}
