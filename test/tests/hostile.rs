//! Against a hostile host, a run gives the right output or stops with a named cause.
//!
//! `BELLOWS_HOSTILE_SEEDS` is how many seeds to run. `docs/security.md` describes the mode.
//!
//! A run that ends in any other way fails its test. The message has the command that
//! repeats it, in an instance that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, iter, thread};

use bellows_test::{HostRead, Instance, Linking, Machine, Outcome, Program, occlum};

const DEFAULT_SEEDS: usize = 120;
const RIGHT: &str = "the right output";
const INPUT: &str = "some input";
/// The status of a run that the timeout has ended.
const KILLED: i32 = 128 + 9;
/// Runs mostly wait, so there are more at once than most machines have processors.
const RUNS_AT_ONCE: usize = 4;
const CASES: [&str; 5] = [
    "one_thread",
    "threads",
    "sockets",
    "ended_threads",
    "short_calls",
];
/// The misdeeds that suit any call.
const LIES: [&str; 4] = ["WrongResult", "WrongErrno", "WrongData", "SkipCall"];
/// Kinds of call that the program must make. Any other that it makes gets runs of its own too.
const CALLS: &str = "Launch MakeTcs StartThread JoinThread Interrupt CpuTime Socket.Open \
    Socket.Close Socket.Submit Socket.Exchange Socket.Wake Socket.Drain Socket.Probe \
    Socket.ReadStream Socket.WriteStream Socket.Bind Socket.Listen Socket.Accept Socket.Connect \
    Socket.Send Socket.Receive Socket.Shutdown Socket.LocalAddress Socket.PeerAddress \
    Socket.Option Socket.SetOption Socket.TakeError Socket.Unread Socket.Unsent Store.Exists \
    Store.Create Store.Read Store.Write Store.Reserve Store.Publish Store.Room MapArea UnmapArea \
    Close Open Socket.Network Socket.ReceiveWithControl File.RootAt Store.Attach \
    Attest.HasQuotes Attest.Target Attest.Quote Area.MapFile Area.TakeSeat Area.Seats Area.Wait \
    Area.Wake";
/// The same for the ring, which needs a second processor.
const RING_CALLS: [&str; 2] = ["WakeCallWorker", "Posted"];
/// The policy and `commit_limit` of each instance. Seeds take them in turn, and their number has
/// no factor in common with that of the misdeeds.
const SETTINGS: [(&str, &str); 7] = [
    ("adaptive", "unlimited"),
    ("eager", "unlimited"),
    ("adaptive", "15MB"),
    ("batched", "15MB"),
    ("demand", "unlimited"),
    ("static", "unlimited"),
    ("retain", "unlimited"),
];
/// What standard error says when a run stops for a cause that has a name.
const NAMED_CAUSES: [&str; 7] = [
    "the enclave stopped on a violation by the host",
    "the enclave refused the entry",
    "the enclave does not match its signature",
    "the image was altered",
    "the store in ",
    // The host names the program and serves its mounts.
    "cannot run ",
    "no case is named",
];

/// The misdeeds that can ruin the pages which a thread needs to come in, or to handle a fault.
const RUINOUS: [&str; 4] = [
    "UnaskedTrim",
    "UnaskedRestriction",
    "UnaskedRemoval",
    "SecondPage",
];
/// What standard error says when the processor then keeps that thread out.
const LOCKOUTS: [&str; 2] = [
    "cannot enter the enclave: exception 14",
    "exception handler failed with exception 14",
];

struct Subject {
    program: Program,
    instance: Instance,
    settings: String,
    /// If the store is not temporary, runs take turns at it.
    kept_store: Option<Mutex<()>>,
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
            // Several runs go on at once, and each starts from the image.
            .set_layer("temporary", true)
            .set_layer("cache_size", "192KB")
            .set("metadata.debuggable", false)
            .set("process.default_stack_size", "256KB")
            .set("process.default_heap_size", "1MB")
            .set("resource_limits.user_space_size", "1MB")
            .set("resource_limits.user_space_max_size", "16MB")
            .set("resource_limits.kernel_space_heap_size", "256KB")
            .set("resource_limits.kernel_space_heap_max_size", "4MB")
            .set("resource_limits.exitless", policy != "demand")
            .tune("commit_limit", limit)
            .tune("cache_keep", "0B")
            .tune("cache_decay_ms", 1)
            .tune("trim_budget_permille", 500)
            .tune("policy", policy)
            .build();
        Self {
            program,
            instance,
            settings: format!("policy {policy}, commit_limit {limit}"),
            kept_store: None,
        }
    }

    /// Only such a store is looked for and synced.
    fn with_kept_store(mut self) -> Self {
        self.instance.set_layer("temporary", false).build();
        self.kept_store = Some(Mutex::default());
        self
    }

    /// Fails unless the run has a verdict.
    fn run(&self, plan: &Plan) -> Outcome {
        let turn = self.kept_store.as_ref().map(Mutex::lock);
        if turn.is_some() {
            self.instance.forget_files();
        }
        let mut run = self.instance.run_with_modes().input(INPUT);
        for (name, value) in plan.variables() {
            run = run.env(name, &value);
        }
        let (fault, outcome) = match run.try_output(&self.program.path, &plan.cases) {
            Ok(outcome) if verdict(plan, &outcome).is_some() => return outcome,
            Ok(outcome) => ("has neither the right output nor a named cause", outcome),
            Err(outcome) if outcome.status == KILLED => ("hangs", outcome),
            Err(outcome) => ("crashes", outcome),
        };
        panic!("a run {fault}: {}", self.describe(plan, &outcome));
    }

    /// What a run said, less the calls that it made, and how to repeat it.
    fn describe(&self, plan: &Plan, outcome: &Outcome) -> String {
        let Outcome { status, stdout, .. } = outcome;
        let errors = outcome.stderr.lines();
        let errors = errors.filter(|line| !line.is_empty() && !line.starts_with("hostile: hears"));
        let said = String::from_iter(stdout.lines().chain(errors).map(|it| format!("  {it}\n")));
        let variables = plan.variables().map(|(name, it)| format!("{name}={it} "));
        format!(
            "status {status}, {}\n{said}Threads may interleave otherwise, so repeat this:\n  \
             cd {} && printf '{INPUT}' | {}{} run {} {}",
            self.settings,
            self.instance.path("").display(),
            String::from_iter(variables),
            occlum().with_file_name("occlum-hostile").display(),
            self.program.path,
            plan.cases.join(" "),
        )
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if thread::panicking() {
            self.instance.keep();
        }
    }
}

/// One run.
#[derive(Clone, Debug)]
struct Plan {
    seed: usize,
    /// The index in [`SETTINGS`].
    setting: usize,
    cases: Vec<&'static str>,
    only: Option<String>,
    call: Option<String>,
}

impl Plan {
    /// Most misdeeds come early, so each case has its turn to be first.
    fn of_seed(seed: usize) -> Self {
        let mut cases = CASES.to_vec();
        cases.rotate_left(seed / SETTINGS.len() % CASES.len());
        // The last case is slow, so it runs only as the first.
        cases.retain(|&case| case != CASES[4] || seed / SETTINGS.len() % CASES.len() == 4);
        Self {
            seed,
            setting: seed % SETTINGS.len(),
            cases,
            only: None,
            call: None,
        }
    }

    fn of_names(seed: usize, names: &str, cases: &[&'static str]) -> Self {
        Self {
            seed,
            setting: 0,
            cases: cases.to_vec(),
            only: Some(names.into()),
            call: None,
        }
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let variables = [
            ("BELLOWS_HOSTILE_SEED", Some(self.seed.to_string())),
            ("BELLOWS_HOSTILE_ONLY", self.only.clone()),
            ("BELLOWS_HOSTILE_CALL", self.call.clone()),
        ];
        let variables = variables.into_iter();
        variables.filter_map(|(name, value)| Some((name, value?)))
    }
}

fn run_all(subjects: &[Subject], plans: Vec<Plan>) -> Vec<(Plan, Outcome)> {
    let next = AtomicUsize::new(0);
    let work = || {
        let plans = iter::from_fn(|| plans.get(next.fetch_add(1, Ordering::Relaxed)));
        Vec::from_iter(plans.map(|plan| (plan.clone(), subjects[plan.setting].run(plan))))
    };
    thread::scope(|scope| {
        let workers = [(); RUNS_AT_ONCE].map(|()| scope.spawn(work)).into_iter();
        workers.flat_map(|worker| worker.join().unwrap()).collect()
    })
}

/// How a run ended, unless that is no way for one to end.
fn verdict(plan: &Plan, outcome: &Outcome) -> Option<&'static str> {
    let Outcome {
        status,
        stdout,
        stderr,
    } = outcome;
    let alarms = ["breached", "a bug in the LibOS", "panicked"];
    if stdout.contains("WRONG") || alarms.iter().any(|alarm| stderr.contains(alarm)) {
        return None;
    }
    let passed: Option<Vec<_>> = stdout
        .lines()
        .map(|line| line.strip_prefix("ok "))
        .collect();
    if *status == 0 {
        // The host chooses the arguments.
        let is_misled = stderr.contains("lies about Launch");
        let is_right = passed.is_some_and(|cases| cases == plan.cases || is_misled);
        return is_right.then_some(RIGHT);
    }
    // Only an altered image or a failing store may make one of the program's own calls fail.
    let is_excused = ["the image was altered", "the store in "].map(|cause| stderr.contains(cause));
    let is_quiet = passed.is_some() || is_excused.contains(&true);
    // The host may say that its disk is full, which the program hears and the log does not.
    if stderr.contains("lies about Store.") && stdout.contains("(errno 28)") {
        return Some("a full disk");
    }
    let is_ruined = misdeeds(outcome, "does").any(|name| RUINOUS.contains(&name));
    let lockouts = LOCKOUTS.iter().filter(|_| is_ruined);
    let cause = NAMED_CAUSES
        .iter()
        .chain(lockouts)
        .find(|cause| stderr.contains(*cause));
    cause.copied().filter(|_| is_quiet)
}

/// The misdeeds that a run reports with this verb.
fn misdeeds<'a>(outcome: &'a Outcome, verb: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("hostile: {verb} ");
    let lines = outcome.stderr.lines();
    lines.filter_map(move |line| line.strip_prefix(&prefix))
}

/// What any of the runs reports with this verb.
fn reported(runs: &[(Plan, Outcome)], verb: &str) -> BTreeSet<String> {
    let reports = runs.iter().flat_map(|(_, run)| misdeeds(run, verb));
    reports.map(String::from).collect()
}

/// Adds runs until each of `wanted` is reported with `verb`. A run may miss its moment.
fn insist(
    subjects: &[Subject],
    runs: &mut Vec<(Plan, Outcome)>,
    (verb, wanted): (&str, &BTreeSet<String>),
    plan: impl Fn(usize, &str) -> Plan,
) {
    for seed in 0..40 {
        let missed = wanted - &reported(runs, verb);
        runs.extend(run_all(
            subjects,
            missed.iter().map(|name| plan(seed, name)).collect(),
        ));
    }
    let missed = wanted - &reported(runs, verb);
    assert!(missed.is_empty(), "no run {verb} {missed:?}");
}

/// Counts and prints how many runs have each verdict.
fn tally(runs: &[(Plan, Outcome)]) -> BTreeMap<&'static str, usize> {
    let mut tally = BTreeMap::new();
    for (plan, outcome) in runs {
        *tally.entry(verdict(plan, outcome).unwrap()).or_insert(0) += 1;
    }
    println!("{tally:#?}");
    tally
}

fn seeds() -> usize {
    env::var("BELLOWS_HOSTILE_SEEDS").map_or(DEFAULT_SEEDS, |count| count.parse().unwrap())
}

fn has_ring() -> bool {
    thread::available_parallelism().unwrap().get() > 1
}

#[test]
fn every_seed_ends_rightly_or_with_a_named_cause() {
    let subjects = SETTINGS.map(Subject::new);
    let mut plans: Vec<_> = (0..seeds()).map(Plan::of_seed).collect();
    // Most seeds pick a page that is never used again, or a lie that is no worse than the truth.
    for (names, case) in [
        ("UnaskedTrim", "one_thread"),
        ("UnaskedRestriction", "one_thread"),
        ("SecondPage", "one_thread"),
        ("FaultProgram", "threads"),
        ("WrongCpuid", "one_thread"),
        ("WrongResolver", "sockets"),
        ("WrongCount", "sockets"),
        ("WrongAddress", "sockets"),
        ("WrongReadiness", "sockets"),
        ("ForgedEvents", "sockets"),
    ] {
        let plan = |seed| Plan {
            setting: seed % 2,
            ..Plan::of_names(seed, names, &[case])
        };
        plans.extend((0..seeds() / 10).map(plan));
    }
    let mut runs = run_all(&subjects, plans);
    let mut planned = reported(&runs, "plans");
    planned.retain(|name| has_ring() || name != "StallCallWorker");
    insist(&subjects, &mut runs, ("does", &planned), |seed, name| {
        Plan::of_names(seed, name, &CASES)
    });
    assert!(tally(&runs)[RIGHT] >= seeds() / 4, "too few runs finish");
}

#[test]
fn every_kind_of_call_is_lied_about() {
    let subject = || Subject::new(SETTINGS[0]);
    let subjects = [subject(), subject().with_kept_store()];
    let survey = CASES.map(|case| Plan::of_names(0, "StallWorker", &[case]));
    let mut runs = run_all(&subjects, survey.into());
    // Each kind is left to the first case that makes it, or else to all.
    let mut cases = BTreeMap::new();
    runs.sort_by_key(|(plan, _)| CASES.iter().position(|&case| plan.cases == [case]));
    for (plan, outcome) in &runs {
        for kind in misdeeds(outcome, "hears") {
            cases.entry(kind.to_owned()).or_insert(plan.cases.clone());
        }
    }
    let mut required: BTreeSet<_> = CALLS.split(' ').map(String::from).collect();
    required.extend(
        RING_CALLS
            .map(String::from)
            .into_iter()
            .filter(|_| has_ring()),
    );
    let lie = |seed: usize, kind: &str, cases: Option<&Vec<_>>| {
        let is_on_a_store = kind.starts_with("Store.");
        let fallback = if is_on_a_store { &CASES[..1] } else { &CASES };
        let cases = cases.map_or(fallback, Vec::as_slice);
        Plan {
            setting: is_on_a_store.into(),
            call: Some(kind.into()),
            ..Plan::of_names(seed, LIES[seed % LIES.len()], cases)
        }
    };
    let kinds = &required | &reported(&runs, "hears");
    let rounds = 0..seeds().div_ceil(DEFAULT_SEEDS / 2);
    let plans = rounds.flat_map(|round| {
        kinds
            .iter()
            .zip(round..)
            .map(|(kind, seed)| lie(seed, kind, cases.get(kind)))
    });
    runs.extend(run_all(&subjects, plans.collect()));
    // A case may have made its call only by chance, as when a stall lets an idle thread end.
    let lie_anywhere = |seed, kind: &str| lie(seed, kind, None);
    insist(
        &subjects,
        &mut runs,
        ("lies about", &required),
        lie_anywhere,
    );
    tally(&runs);
}

#[test]
fn what_only_delays_or_is_refused_lets_every_run_finish() {
    let subjects = [Subject::new(SETTINGS[0])];
    for (names, cases) in [
        ("KillWorker", &CASES[..1]),
        ("StallWorker", &CASES[..1]),
        (
            "FalseProgress,SleepFlag,ParkingWords,Scribble,UnaskedPages,RefuseClosing",
            &CASES[..3],
        ),
        (
            "WrongEntry,WrongTcs,BlockInside,RepeatException,IgnoreException,DirtyState",
            &CASES[..3],
        ),
        (
            "ReturnFromEndThread,DenyThread,UnreadyTcs,UnaskedInterrupt,ForgedSignals",
            &CASES[1..4],
        ),
    ] {
        let plans = (0..6).map(|seed| Plan::of_names(seed, names, cases));
        let runs = run_all(&subjects, plans.collect());
        assert_eq!(tally(&runs), [(RIGHT, runs.len())].into(), "{runs:?}");
        assert!(!reported(&runs, "does").is_empty(), "{names} is never done");
    }
}

#[test]
fn a_read_longer_than_its_buffer_is_always_a_violation() {
    let plans = (0..8).map(|seed| Plan::of_names(seed, "LongRead", &CASES[..1]));
    let mut runs = run_all(&[Subject::new(SETTINGS[0])], plans.collect());
    runs.retain(|(_, outcome)| misdeeds(outcome, "does").next().is_some());
    assert_eq!(tally(&runs), [(NAMED_CAUSES[0], runs.len())].into());
}

#[test]
fn each_check_on_sockets_stops_some_lie() {
    // Without exit-less calls, there is no room for reading ahead.
    let subjects = [SETTINGS[0], SETTINGS[4]].map(Subject::new);
    let mut runs: Vec<(Plan, Outcome)> = Vec::new();
    for (names, setting, complaint) in [
        ("WrongCount", 0, "a socket call counted"),
        ("WrongAddress", 0, "address that is not V4"),
        ("WrongReadiness", 0, "the host reported events"),
        ("ForgedEvents", 0, "an event with a bad handle or length"),
        ("ForgedEvents", 0, " }) gave "),
        ("ForgedEvents", 0, "read ahead without leave"),
        ("ForgedEvents", 0, "read datagrams ahead"),
        ("ForgedEvents", 1, "bytes ahead, for 0 of room"),
    ] {
        while !runs.iter().any(|(_, run)| run.stderr.contains(complaint)) {
            assert!(runs.len() < 400, "no run says {complaint:?}");
            let plan = Plan {
                setting,
                ..Plan::of_names(runs.len(), names, &["sockets"])
            };
            runs.extend(run_all(&subjects, vec![plan]));
        }
    }
    tally(&runs);
}

#[test]
fn the_mode_is_refused_on_hardware_and_with_a_bad_setting() {
    let refusal = |subject: &Subject, seed, names| {
        let run = subject
            .instance
            .run_with_modes()
            .env("BELLOWS_HOSTILE_SEED", seed);
        let run = run.env("BELLOWS_HOSTILE_ONLY", names);
        let outcome = run.output(&subject.program.path, &[]);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""));
        outcome.stderr
    };
    let emulated = Subject::new(SETTINGS[0]);
    assert!(refusal(&emulated, "-1", "KillWorker").contains("set it to a number"));
    assert!(refusal(&emulated, "1", "Nothing").contains("choose from FalseProgress,"));
    let hardware = Subject::on(Machine::Hardware, SETTINGS[0]);
    assert!(refusal(&hardware, "1", "KillWorker").contains("needs the emulator"));
}

#[test]
fn an_area_that_is_misaligned_or_inside_the_enclave_is_a_violation() {
    let subjects = [Subject::new(SETTINGS[0])];
    let plan = |seed, lie| Plan {
        call: Some("MapArea".into()),
        ..Plan::of_names(seed, lie, &CASES[..1])
    };
    // A skipped call returns address 0.
    let mut runs = run_all(&subjects, vec![plan(0, "SkipCall")]);
    assert!(runs[0].1.stderr.contains("the area at 0x0 is"), "{runs:?}");
    // One more than the true address.
    while !runs
        .iter()
        .any(|(_, run)| run.stderr.contains("001 is mis"))
    {
        assert!(runs.len() < 100, "no misaligned area is refused");
        runs.extend(run_all(&subjects, vec![plan(runs.len(), "WrongResult")]));
    }
    tally(&runs);
}

#[test]
fn the_product_has_no_test_mode() {
    let product = std::fs::read(occlum()).unwrap();
    for name in [
        "BELLOWS_HOSTILE_SEED",
        "BELLOWS_CRASH_SEED",
        "BELLOWS_WORKER",
        "BELLOWS_CPUS",
    ] {
        assert!(
            !product
                .windows(name.len())
                .any(|bytes| bytes == name.as_bytes()),
            "{name}"
        );
    }
}
