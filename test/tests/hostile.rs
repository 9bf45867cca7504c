//! Against a hostile host, a run gives the right output or stops with a named cause.
//!
//! `BELLOWS_HOSTILE_SEEDS` is how many seeds to run. `docs/security.md` describes the mode.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::{env, thread};

use bellows_test::{HostRead, Instance, Linking, Machine, Outcome, Program};

const DEFAULT_SEEDS: usize = 120;
const RIGHT: &str = "the right output";
/// The policy and `commit_limit` of each instance. Seeds take them in turn, and their number has
/// no factor in common with that of the misdeeds.
const SETTINGS: [(&str, &str); 7] = [
    ("adaptive", "unlimited"),
    ("eager", "unlimited"),
    ("adaptive", "12MB"),
    ("batched", "12MB"),
    ("demand", "unlimited"),
    ("static", "unlimited"),
    ("retain", "unlimited"),
];
/// What standard error says when a run stops for a cause that has a name.
const NAMED_CAUSES: [&str; 6] = [
    "the enclave stopped on a violation by the host",
    "the enclave refused the entry",
    "the enclave does not match its signature",
    "the image was altered",
    // The host names the program and serves its mounts.
    "cannot run ",
    "no case is named",
];

struct Subject {
    program: Program,
    instance: Instance,
}

impl Subject {
    fn new(settings: (&str, &str)) -> Self {
        Self::on(Machine::Emulator(HostRead::Returns), settings)
    }

    fn on(machine: Machine, (policy, limit): (&str, &str)) -> Self {
        // Unlike glibc, musl asks `cpuid` nothing, and so cannot be crashed by a false answer.
        let program = Program::link("hostile", Linking::MuslStatic);
        let instance = Instance::new([&program]).on(machine);
        let letters = ('a'..='z').cycle().take(64);
        let letters: String = letters.map(|c| c.to_string().repeat(4096)).collect();
        instance.write("image/data/letters", &letters);
        instance.write("shared/file", "text");
        symlink("file", instance.path("shared/link")).unwrap();
        instance
            .set("metadata.debuggable", false)
            .set("process.default_stack_size", "256KB")
            .set("process.default_heap_size", "1MB")
            .set("resource_limits.user_space_size", "1MB")
            .set("resource_limits.user_space_max_size", "16MB")
            .set("resource_limits.kernel_space_heap_size", "256KB")
            .set("resource_limits.kernel_space_heap_max_size", "4MB")
            .tune("commit_limit", limit)
            .tune("cache_keep", "0B")
            .tune("cache_decay_ms", 1)
            .tune("trim_budget_permille", 500)
            .build_with(policy);
        Self { program, instance }
    }

    fn run(&self, seed: usize, only: Option<&str>) -> Outcome {
        let mut run = self.instance.run().input("some input");
        run = run.env("BELLOWS_HOSTILE_SEED", &seed.to_string());
        if let Some(names) = only {
            run = run.env("BELLOWS_HOSTILE_ONLY", names);
        }
        run.output(&self.program.path, &[])
    }
}

/// How a run ended, unless that is no way for one to end.
fn verdict(outcome: &Outcome) -> Option<&'static str> {
    let Outcome {
        status,
        stdout,
        stderr,
    } = outcome;
    let alarms = ["breached", "a bug in the LibOS", "panicked"];
    if stdout.contains("WRONG") || alarms.iter().any(|alarm| stderr.contains(alarm)) {
        return None;
    }
    let is_right = stdout == "ok everything\n";
    if *status == 0 {
        return is_right.then_some(RIGHT);
    }
    // Only an altered image may make one of the program's own calls fail.
    let is_quiet = is_right || stdout.is_empty() || stderr.contains("the image was altered");
    let cause = NAMED_CAUSES.iter().find(|cause| stderr.contains(*cause));
    cause.copied().filter(|_| is_quiet)
}

/// The misdeeds that a run reports with this verb.
fn misdeeds<'a>(outcome: &'a Outcome, verb: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("hostile: {verb} ");
    let lines = outcome.stderr.lines();
    lines.filter_map(move |line| line.strip_prefix(&prefix))
}

#[test]
fn every_seed_ends_rightly_or_with_a_named_cause() {
    let seeds = env::var("BELLOWS_HOSTILE_SEEDS").map_or(DEFAULT_SEEDS, |n| n.parse().unwrap());
    let subjects = SETTINGS.map(Subject::new);
    let run = |seed: usize| (seed, subjects[seed % SETTINGS.len()].run(seed, None));
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let half = |first| scope.spawn(move || Vec::from_iter((first..seeds).step_by(2).map(run)));
        let halves = [0, 1].map(half).into_iter();
        halves.flat_map(|half| half.join().unwrap()).collect()
    });

    // Most seeds pick a page that is never used again, or a lie that is no worse than the truth.
    for names in [
        "UnaskedTrim",
        "UnaskedRestriction",
        "SecondPage",
        "WrongCpuid",
    ] {
        let seeds = 0..seeds / 10;
        outcomes.extend(seeds.map(|seed| (seed, subjects[seed % 2].run(seed, Some(names)))));
    }

    let all = |verb| -> BTreeSet<String> {
        let reports = outcomes.iter().flat_map(|(_, run)| misdeeds(run, verb));
        reports.map(String::from).collect()
    };
    // A few seeds may all miss their moment, or have a policy that offers none.
    for missed in &all("plans") - &all("does") {
        let is_done = (0..20).any(|seed| {
            let outcome = subjects[0].run(seed, Some(&missed));
            let is_done = misdeeds(&outcome, "does").next().is_some();
            outcomes.push((seed, outcome));
            is_done
        });
        assert!(is_done, "{missed} is never done");
    }

    let (mut tally, mut failures) = (BTreeMap::new(), String::new());
    for (seed, outcome) in &outcomes {
        match verdict(outcome) {
            Some(verdict) => *tally.entry(verdict).or_insert(0) += 1,
            None => failures += &format!("seed {seed}: {outcome:?}\n"),
        }
    }
    println!("{tally:#?}");
    assert!(failures.is_empty(), "{failures}");
    assert!(tally[RIGHT] >= seeds / 4, "too few runs finish");
}

#[test]
fn what_only_delays_or_is_refused_lets_every_run_finish() {
    let subject = Subject::new(SETTINGS[0]);
    for names in [
        "KillWorker",
        "StallWorker",
        "FalseProgress,SleepFlag,ParkingWords,Scribble,UnaskedPages",
        "WrongEntry,WrongTcs,BlockInside,RepeatException,IgnoreException,DirtyState",
    ] {
        let outcomes: Vec<_> = (0..6).map(|seed| subject.run(seed, Some(names))).collect();
        for outcome in &outcomes {
            assert_eq!(verdict(outcome), Some(RIGHT), "{outcome:?}");
        }
        let mut done = outcomes.iter().flat_map(|run| misdeeds(run, "does"));
        assert!(done.next().is_some(), "{names} is never done");
    }
}

#[test]
fn a_read_longer_than_its_buffer_is_always_a_violation() {
    let subject = Subject::new(SETTINGS[0]);
    let mut outcomes: Vec<_> = (0..8)
        .map(|seed| subject.run(seed, Some("LongRead")))
        .collect();
    outcomes.retain(|outcome| misdeeds(outcome, "does").next().is_some());
    assert!(!outcomes.is_empty());
    for outcome in &outcomes {
        assert_eq!(verdict(outcome), Some(NAMED_CAUSES[0]), "{outcome:?}");
    }
}

#[test]
fn the_mode_is_refused_on_hardware_and_with_a_bad_setting() {
    let refusal = |Subject { program, instance }: &Subject, seed, names| {
        let run = instance.run().env("BELLOWS_HOSTILE_SEED", seed);
        let run = run.env("BELLOWS_HOSTILE_ONLY", names);
        let outcome = run.output(&program.path, &[]);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""));
        outcome.stderr
    };
    let emulated = Subject::new(SETTINGS[0]);
    assert!(refusal(&emulated, "-1", "KillWorker").contains("set it to a number"));
    assert!(refusal(&emulated, "1", "Nothing").contains("choose from FalseProgress,"));
    let hardware = Subject::on(Machine::Hardware, SETTINGS[0]);
    assert!(refusal(&hardware, "1", "KillWorker").contains("needs the emulator"));
}
