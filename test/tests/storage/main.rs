//! The encrypted writable layer and the other stores. `docs/storage.md` describes them.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BELLOWS_STORAGE_SEEDS` | How many seeds each seeded test runs |
//! | `BELLOWS_WRITE_FIXTURE` | With `1`, a format version that has no fixture yet gets one |

mod crashes;
mod endings;
mod fixture;
mod keeping;
mod mounts;
mod posix;
mod room;
mod sealing;
mod seeded_key;
mod tampering;
mod upgrades;

use std::ops::Range;
use std::{env, fs};

use bellows_test::{Instance, Outcome, Program, Running, Stats};

const BLOCK: usize = 4096;
const MIB: u64 = 1 << 20;

fn seeds(by_default: u64) -> Range<u64> {
    0..env::var("BELLOWS_STORAGE_SEEDS").map_or(by_default, |count| count.parse().unwrap())
}

/// Input for `programs/storing.c`.
fn lines(numbers: &[u64]) -> String {
    numbers.iter().map(|number| format!("{number}\n")).collect()
}

/// The lines of a run's output that are numbers.
fn numbers(outcome: &Outcome) -> Vec<u64> {
    let lines = outcome.stdout.lines();
    lines.filter_map(|line| line.parse().ok()).collect()
}

/// An instance with `programs/storing.c`.
struct Storing {
    program: Program,
    instance: Instance,
}

impl Storing {
    fn new() -> Self {
        let program = Program::compile("storing");
        let instance = Instance::new([&program]);
        Self { program, instance }
    }

    fn built() -> Self {
        let storing = Self::new();
        storing.instance.build();
        storing
    }

    fn attempt(&self, args: &[&str], input: &[u64]) -> Outcome {
        let input = lines(input);
        let run = self.instance.run().input(&input);
        run.output(&self.program.path, args)
    }

    #[track_caller]
    fn pass_in(&self, folder: &str, case: &str, input: &[u64]) -> Stats {
        let input = lines(input);
        let run = self.instance.run().input(&input);
        let (outcome, stats) = run.measure(&self.program.path, &["-C", folder, case]);
        assert_eq!(outcome.success().stderr, "");
        stats
    }

    #[track_caller]
    fn pass(&self, case: &str, input: &[u64]) -> Stats {
        self.pass_in("/tmp", case, input)
    }

    /// Starts a case, and waits for it to say that it is ready.
    fn start(&self, args: &[&str]) -> Running {
        let running = self.instance.run().start(&self.program.path, args);
        assert_eq!(running.line(), "ready");
        running
    }

    fn stored(&self) -> Vec<u8> {
        fs::read(self.instance.store()).unwrap()
    }

    fn store_size(&self) -> u64 {
        fs::metadata(self.instance.store()).unwrap().len()
    }
}
