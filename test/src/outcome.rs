//! What a finished command leaves.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::sync::LazyLock;
use std::time::Duration;

use assert_cmd::Command;
use serde_json::Value;

/// A command that takes longer is killed.
pub(crate) static TIMEOUT: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = std::env::var("BELLOWS_TEST_TIMEOUT").ok();
    Duration::from_secs(seconds.map_or(240, |it| it.parse().expect("a number of seconds")))
});

/// The status and output of a command.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The exit code, or 128 plus the signal that ended a native program.
    pub status: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs a command that must exit by itself, so that neither a crash of `occlum` nor the
    /// timeout passes for the death of the program inside.
    pub fn of(command: &mut Command) -> Self {
        Self::try_of(command).unwrap_or_else(|outcome| {
            panic!(
                "{command:?} crashed or ran past {:?}: {outcome:?}",
                *TIMEOUT
            )
        })
    }

    /// The same, but a crash or the timeout is an `Err`.
    pub(crate) fn try_of(command: &mut Command) -> Result<Self, Self> {
        let output = finish(command);
        let outcome = Self::new(&output);
        match output.status.code() {
            Some(_) => Ok(outcome),
            None => Err(outcome),
        }
    }

    pub(crate) fn new(output: &Output) -> Self {
        let by_signal = output.status.signal().map(|signal| 128 + signal);
        Self {
            status: output.status.code().or(by_signal).unwrap(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The same without what a debuggable enclave prints of crashes, which Linux does not.
    #[must_use]
    pub fn without_backtraces(self) -> Self {
        let is_own =
            |line: &&str| !line.starts_with("backtrace of process ") && !line.starts_with("  #");
        Self {
            stderr: self.stderr.split_inclusive('\n').filter(is_own).collect(),
            ..self
        }
    }

    /// Asserts that the status is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(
            self.status == 0,
            "status {}\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }
}

fn finish(command: &mut Command) -> Output {
    let output = command.timeout(*TIMEOUT).output();
    output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

/// Runs a program on Linux itself, with the enclave's stack limit and an empty environment.
pub fn native(program: impl AsRef<OsStr>, args: &[&str], input: &str) -> Outcome {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"ulimit -s 8192 && exec "$@""#, "sh"]);
    shell.arg(program).args(args).env_clear().write_stdin(input);
    Outcome::new(&finish(&mut shell))
}

/// The file that `occlum run --stats` writes.
#[derive(Debug)]
pub struct Stats(pub(crate) Value);

impl Stats {
    /// The count at `key`, such as `app_exits` or `leaves/eaug`.
    #[track_caller]
    pub fn get(&self, key: &str) -> u64 {
        let count = self.0.pointer(&format!("/{key}")).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no count named {key} in {}", self.0))
    }

    /// Whether there is a count at `key`. A host call that was never made has none.
    pub fn has(&self, key: &str) -> bool {
        self.0.pointer(&format!("/{key}")).is_some()
    }

    /// The time at `key`, such as `run_seconds`.
    #[track_caller]
    pub fn time(&self, key: &str) -> Duration {
        let seconds = self.0[key].as_f64().map(Duration::from_secs_f64);
        seconds.unwrap_or_else(|| panic!("no time named {key} in {}", self.0))
    }

    /// Asserts that the count at `key` lies in `range`.
    #[track_caller]
    pub fn expect(&self, key: &str, range: impl RangeBounds<u64> + Debug) {
        let count = self.get(key);
        assert!(
            range.contains(&count),
            "{key} is {count}, outside {range:?}, in {}",
            self.0
        );
    }
}
