//! An `occlum run` that a test talks to, or kills.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{fs, thread};

use tempfile::NamedTempFile;

use crate::artefacts::work_folder;
use crate::outcome::{Outcome, TIMEOUT};

/// A run that has started. Dropping it kills it.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    errors: NamedTempFile,
}

impl Running {
    /// Starts a command that has a working folder.
    pub fn start(prepared: &assert_cmd::Command) -> Self {
        let mut command = Command::new(prepared.get_program());
        command.args(prepared.get_args());
        command.current_dir(prepared.get_current_dir().unwrap());
        for (name, value) in prepared.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let errors = NamedTempFile::new_in(work_folder()).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(errors.reopen().unwrap()).spawn().unwrap();

        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            output
                .lines()
                .try_for_each(|line| sender.send(line.unwrap()))
        });
        Self {
            child,
            lines,
            errors,
        }
    }

    /// The host's id of the process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to standard input.
    pub fn send(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(text.as_bytes()).unwrap();
    }

    fn next_line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(*TIMEOUT);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the run hangs");
        line.ok()
    }

    /// Waits for a line of standard output.
    #[track_caller]
    pub fn line(&self) -> String {
        let line = self.next_line();
        let errors = || fs::read_to_string(&self.errors).unwrap();
        line.unwrap_or_else(|| panic!("the run ended early: {}", errors()))
    }

    /// Sends SIGKILL, and then does as [`Self::finish`].
    pub fn kill(mut self) -> Outcome {
        self.child.kill().unwrap();
        self.finish()
    }

    /// Closes standard input and waits for the end. The outcome has the lines not yet taken.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let lines = std::iter::from_fn(|| self.next_line());
        let stdout: String = lines.map(|line| line + "\n").collect();
        Outcome::new(&Output {
            status: self.child.wait().unwrap(),
            stdout: stdout.into(),
            stderr: fs::read(&self.errors).unwrap(),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the process has been waited for.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
