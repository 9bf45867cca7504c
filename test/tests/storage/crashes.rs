//! After a crash, all that was fsynced is there, and a rename has happened or has not.

use std::thread;
use std::time::Duration;

use bellows_test::{Instance, Outcome, Run, on_emulator};

use crate::{Storing, lines, numbers, seeds};

const SQLITE: &str = "/usr/bin/sqlite3";
/// The transactions or renames that a run would make, if it did not crash.
const ROUNDS: u64 = 40;
/// Crashes pile up in one store, until this many have.
const CRASHES_PER_STORE: u64 = 20;

/// Each transaction adds a row, rewrites another and counts both.
const SCHEMA: &str = "
    create table if not exists entries(id integer primary key, payload blob, digest blob);
    create index if not exists by_digest on entries(digest);
    create table if not exists totals(id integer primary key, entries integer, bytes integer);
    insert or ignore into totals values(1, 0, 0);
";
const TRANSACTION: &str = "begin;
    insert into entries(payload) values(randomblob(1 + abs(random()) % 30000));
    update entries set payload = randomblob(length(payload)), digest = null
        where id = (select entries / 2 from totals);
    update entries set digest = sha3(payload) where digest is null;
    update totals set entries = entries + 1, bytes = (select sum(length(payload)) from entries);
    commit;
    select entries from totals;
";
const AUDIT: &str = "
    pragma integrity_check;
    select count(*), coalesce(sum(length(payload)), 0), coalesce(sum(digest = sha3(payload)), 0)
        from entries except select entries, bytes, entries from totals;
    select entries from totals;
";

#[derive(Clone, Copy)]
enum Crash {
    /// SIGKILL, soon after some round.
    Kill,
    /// The host stops at some call, and tears or drops the writes that it had not synced.
    TornWrites,
}

impl Crash {
    /// Runs a program that prints a number after each round, and gives the last that it printed.
    fn run(self, seed: u64, run: Run, path: &str, args: &[&str]) -> Option<u64> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut printed = Vec::new();
        let outcome = match self {
            Self::Kill => {
                let running = run.start(path, args);
                let first_lines = (0..random.u64(1..ROUNDS / 2)).map(|_| running.line());
                printed.extend(first_lines.map(|line| line.parse::<u64>().unwrap()));
                thread::sleep(Duration::from_micros(random.u64(..3000)));
                running.kill()
            }
            Self::TornWrites => {
                let run = run.env("BELLOWS_CRASH_SEED", &random.u32(..).to_string());
                // A round takes at least four steps.
                let run = run.env("BELLOWS_CRASH_STEPS", &(4 * ROUNDS).to_string());
                run.start(path, args).finish()
            }
        };
        assert_eq!(outcome.status, 128 + 9, "seed {seed}: {outcome:?}");
        printed.extend(numbers(&outcome));
        printed.pop()
    }
}

/// A round may be durable and not yet acknowledged.
#[track_caller]
fn assert_kept(seed: u64, found: u64, acknowledged: u64) {
    assert!(
        (acknowledged..=acknowledged + 1).contains(&found),
        "seed {seed}: round {acknowledged} was acknowledged, and round {found} is there"
    );
}

fn sqlite_survives(crash: Crash, journal_mode: &str) {
    const ARGS: [&str; 4] = ["-bail", "-init", "/dev/null", "/tmp/database"];
    let instance = Instance::new([]);
    instance.add(&[SQLITE]);
    instance.build();
    let query = |sql: &str| -> Outcome { instance.run().input(sql).output(SQLITE, &ARGS) };
    // Only `extra` syncs the journal's deletion, which is the commit. Checkpoints are to come
    // often enough to be crashed in.
    let settings = ".once /dev/null\npragma synchronous = extra; pragma wal_autocheckpoint = 50;\n";
    let work = settings.to_owned() + &TRANSACTION.repeat(ROUNDS.try_into().unwrap());
    let mut rounds = 0;
    for seed in seeds(6) {
        if seed % CRASHES_PER_STORE == 0 {
            instance.forget_files();
            let made = query(&format!("pragma journal_mode = {journal_mode}; {SCHEMA}"));
            assert_eq!(made.success().stdout.trim(), journal_mode);
            rounds = 0;
        }
        let last = crash.run(seed, instance.run_with_modes().input(&work), SQLITE, &ARGS);
        let acknowledged = last.unwrap_or(rounds);
        let audit = query(AUDIT).success();
        rounds = numbers(&audit)[0];
        assert_eq!(audit.stdout, format!("ok\n{rounds}\n"), "seed {seed}");
        assert_kept(seed, rounds, acknowledged);
    }
}

fn renames_survive(crash: Crash) {
    const ARGS: [&str; 3] = ["-C", "/tmp", "replaces_by_rename"];
    let storing = Storing::built();
    let endless = lines(&[u32::MAX.into()]);
    let mut rounds = 0;
    for seed in seeds(10) {
        if seed % CRASHES_PER_STORE == 0 {
            storing.instance.forget_files();
            rounds = 0;
        }
        let run = storing.instance.run_with_modes().input(&endless);
        let last = crash.run(seed, run, &storing.program.path, &ARGS);
        let acknowledged = last.unwrap_or(rounds);
        let audit = storing.attempt(&ARGS, &[0]).success();
        rounds = numbers(&audit)[0];
        assert_kept(seed, rounds, acknowledged);
    }
}

#[test]
fn sqlite_survives_kill_9() {
    sqlite_survives(Crash::Kill, "delete");
    sqlite_survives(Crash::Kill, "wal");
}

#[test]
fn sqlite_survives_torn_writes() {
    if on_emulator() {
        sqlite_survives(Crash::TornWrites, "delete");
        sqlite_survives(Crash::TornWrites, "wal");
    }
}

#[test]
fn rename_is_atomic_under_kill_9() {
    renames_survive(Crash::Kill);
}

#[test]
fn rename_is_atomic_under_torn_writes() {
    if on_emulator() {
        renames_survive(Crash::TornWrites);
    }
}
