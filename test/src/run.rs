//! One `occlum run`.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use tempfile::TempDir;

use crate::artefacts::{Program, occlum, work_folder};
use crate::instance::Instance;
use crate::outcome::{Outcome, Stats, native};
use crate::running::Running;

/// An `occlum run` that has not started.
pub struct Run<'a> {
    instance: &'a Instance,
    command: Command,
    input: &'a str,
}

impl<'a> Run<'a> {
    pub(crate) fn new(instance: &'a Instance, occlum: &Path) -> Self {
        let mut command = instance.command_of(occlum, "run");
        instance.machine.select(&mut command);
        Self {
            instance,
            command,
            input: "",
        }
    }

    /// Adds flags that only the emulator takes. On hardware they are left out.
    #[must_use]
    pub fn emulator_flags(mut self, flags: &[&str]) -> Self {
        if self.instance.machine.counts() {
            self.command.args(flags);
        }
        self
    }

    /// Sets a variable of the command's own environment.
    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Self {
        let is_mode = [
            "BELLOWS_HOSTILE",
            "BELLOWS_CRASH",
            "BELLOWS_WORKER",
            "BELLOWS_CPUS",
        ]
        .iter()
        .any(|prefix| name.starts_with(prefix));
        assert!(
            !is_mode || self.command.get_program() != occlum(),
            "the product has no {name}; use `run_with_modes`"
        );
        self.command.env(name, value);
        self
    }

    /// Sets what standard input holds.
    #[must_use]
    pub fn input(self, input: &'a str) -> Self {
        Self { input, ..self }
    }

    /// Runs the program at `path` in the image.
    pub fn output(mut self, path: &str, args: &[&str]) -> Outcome {
        println!("occlum run {path} {}", args.join(" "));
        Outcome::of(self.command.arg(path).args(args).write_stdin(self.input))
    }

    /// The same for one run among many: it prints nothing, and a crash or the timeout is an `Err`.
    pub fn try_output(mut self, path: &str, args: &[&str]) -> Result<Outcome, Outcome> {
        Outcome::try_of(self.command.arg(path).args(args).write_stdin(self.input))
    }

    /// Starts the program at `path`, and leaves its standard input open.
    pub fn start(mut self, path: &str, args: &[&str]) -> Running {
        println!("occlum run {path} {} &", args.join(" "));
        let mut running = Running::start(self.command.arg(path).args(args));
        running.send(self.input);
        running
    }

    /// Runs the program at `path` with `--stats`.
    pub fn measure(mut self, path: &str, args: &[&str]) -> (Outcome, Stats) {
        let folder = TempDir::new_in(work_folder()).unwrap();
        let file = folder.path().join("stats.json");
        self.command.arg("--stats").arg(&file);
        let outcome = self.output(path, args);
        let text = fs::read(file).unwrap_or_else(|error| panic!("no stats ({error}): {outcome:?}"));
        (outcome, Stats(serde_json::from_slice(&text).unwrap()))
    }

    /// Asserts that every case of a C program passes natively, and gives the same output in the
    /// enclave, where it works in the existing `folder`. Both start from what the image has
    /// there, so the files of earlier runs are deleted.
    #[track_caller]
    pub fn check(self, program: &Program, folder: &str) -> Stats {
        let scratch = TempDir::new_in(work_folder()).unwrap();
        let seed = self.instance.path(&format!("image{folder}/."));
        if seed.exists() {
            Outcome::of(Command::new("cp").arg("-a").arg(seed).arg(scratch.path())).success();
        }
        let native_args = ["-C", scratch.path().to_str().unwrap()];
        let expected = native(&program.host_path, &native_args, self.input).success();
        assert!(expected.stdout.contains("ok "), "no case ran");

        self.instance.forget_files();
        let (found, stats) = self.measure(&program.path, &["-C", folder]);
        assert_eq!(found.success().without_backtraces(), expected);
        stats
    }
}
