//! Who is killed at `commit_limit`, and what is left for the next program.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};

use bellows_abi::call::Ending::{Exited, Killed};
use bellows_pal::{Server, Target};
use bellows_test::{Instance, Program};

use super::fixture::{create, expect, passes, program, run, spawn, until, with_server};

const HOGS: &str = "/bin/hogs";

fn prepare(instance: &Instance) {
    let target = instance.path(&format!("image{HOGS}"));
    fs::copy(Program::compile("hogs").host_path, target).unwrap();
    instance.tune("commit_limit", "32MB");
}

/// A small program that needs memory in many ways whenever it is asked.
struct Bystander {
    input: PipeWriter,
    output: BufReader<PipeReader>,
    round: u8,
}

impl Bystander {
    fn start(server: &Server) -> Self {
        let (theirs, input) = io::pipe().unwrap();
        let created = create(server, program(HOGS, "stands_by"), Some(theirs.into()));
        let (pid, output) = created.unwrap();
        server.resume(pid).unwrap();
        let mut bystander = Self {
            input,
            output: BufReader::new(output),
            round: 0,
        };
        bystander.works("nothing");
        bystander
    }

    fn works(&mut self, beside: &str) {
        self.input.write_all(&[self.round]).unwrap();
        self.round = self.round.wrapping_add(1);
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, "done\n", "beside {beside}");
    }
}

/// Runs `work` once `hog` has been refused memory, or killed where no call could fail.
fn beside(server: &Server, hog: &str, work: impl FnOnce()) {
    let others = server.processes();
    let (pid, output) = spawn(server, HOGS, hog);
    let mut line = String::new();
    let mut output = BufReader::new(output);
    output.read_line(&mut line).unwrap();
    let is_at_limit = line == "full\n" || line.contains("commit_limit is 32MB");
    assert!(is_at_limit, "{hog}: {line}");
    work();
    _ = server.kill(Target::Group(pid), 15);
    let ending = server.wait(pid).unwrap();
    if hog != "takes_processes" {
        assert_eq!(ending, Killed(9), "{hog}");
    }
    until(|| server.processes() == others);
}

const HOLDERS: [&str; 9] = [
    "takes_pages",
    "takes_a_memfd",
    "takes_pipes",
    "takes_pipes_that_its_children_fill",
    "takes_sockets",
    "takes_descriptors",
    "takes_threads",
    "takes_processes",
    "takes_mappings",
];

#[test]
fn a_bystander_gets_the_memory_of_a_hog() {
    with_server(prepare, |server| {
        let mut bystander = Bystander::start(server);
        for hog in ["takes_pages"; 5].into_iter().chain(HOLDERS) {
            beside(server, hog, || bystander.works(hog));
        }
    });
}

#[test]
fn the_next_program_gets_the_memory_of_a_hog() {
    with_server(prepare, |server| {
        for hog in HOLDERS {
            beside(server, hog, || passes(server, HOGS, "works"));
        }
    });
}

#[test]
fn a_crowd_of_small_processes_spares_a_larger_bystander() {
    with_server(prepare, |server| {
        let mut bystander = Bystander::start(server);
        let (pid, output) = spawn(server, HOGS, "forks_in_a_crowd");
        while server.processes() > 1 {
            bystander.works("the crowd");
        }
        let text = io::read_to_string(output).unwrap();
        let is_about_limit = |line: &str| line.contains("commit_limit");
        assert!(text.lines().all(is_about_limit), "{text}");
        assert!(matches!(server.wait(pid).unwrap(), Exited(0) | Killed(9)));
        bystander.works("nothing");
    });
}

#[test]
fn a_request_that_could_never_fit_kills_nobody() {
    with_server(prepare, |server| {
        let (pid, mut output) = spawn(server, HOGS, "holds_half");
        expect(&mut output, "full\n");
        passes(server, HOGS, "asks_for_more_than_there_is");
        server.kill(Target::Process(pid), 15).unwrap();
        assert_eq!(server.wait(pid).unwrap(), Killed(15));
    });
}

#[test]
fn what_outlives_a_program_leaves_room_for_the_next() {
    with_server(prepare, |server| {
        for (fill, clear) in [
            ("leaves_a_file", "removes_the_file"),
            ("leaves_names_among_pipes", "removes_the_names"),
            ("leaves_names", "removes_the_names"),
            ("leaves_segments", "removes_the_segments"),
        ] {
            let (_, text) = run(server, HOGS, fill);
            assert!(text.starts_with(&format!("ok {fill}")), "{text}");
            passes(server, HOGS, "stays_alive");
            passes(server, HOGS, clear);
        }
        passes(server, HOGS, "leaves_sockets_that_hold_each_other");
        passes(server, HOGS, "keeps_sockets_that_it_can_reach");
        assert_eq!(run(server, HOGS, "wanders").0, Killed(9));
        passes(server, HOGS, "works");
    });
}

#[test]
fn under_run_a_parent_outlives_a_child_that_takes_all() {
    let program = Program::compile("hogs");
    let instance = Instance::new([&program]);
    instance.tune("commit_limit", "32MB");
    for policy in ["adaptive", "demand"] {
        let run = instance.build_with(policy).run();
        run.output(&program.path, &["outlives_a_child_that_takes_all"])
            .success();
    }
}
