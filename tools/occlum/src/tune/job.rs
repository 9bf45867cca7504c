//! A child process that leaves nothing running, and the end of its output.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// How much of the output is kept.
const TAIL_SIZE: usize = 4096;
/// How long the output may stay open after the job, in a daemon that has left the group.
const LINGER: Duration = Duration::from_secs(1);
/// How the LibOS says that `commit_limit` has refused something, which a program may survive.
const LIMIT_REACHED: &[u8] = b"out of enclave memory";

/// A process group. Dropping it kills what is left of it.
pub struct Job {
    child: Child,
    status: Option<i32>,
    output: Receiver<Printed>,
}

/// What a job wrote to either stream.
#[derive(Default)]
pub struct Printed {
    pub tail: String,
    pub reached_limit: bool,
}

impl Job {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (sender, output) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(read_tail(reader)).is_ok())?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self {
            child: command.process_group(0).spawn()?,
            status: None,
            output,
        })
    }

    /// The exit status as a shell gives it, once there is one.
    pub fn status(&mut self) -> io::Result<Option<i32>> {
        if self.status.is_none()
            && let Some(status) = self.child.try_wait()?
        {
            self.kill_group();
            self.status = status.code().or(status.signal().map(|signal| 128 + signal));
        }
        Ok(self.status)
    }

    /// Sends SIGTERM, unless the process has been seen to exit.
    pub fn terminate(&self) -> io::Result<()> {
        if self.status.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        Ok(())
    }

    /// Ends the job if it has not ended.
    pub fn finish(mut self) -> Printed {
        self.kill();
        self.output.recv_timeout(LINGER).unwrap_or_default()
    }

    fn kill(&mut self) {
        if self.status.is_none() {
            self.kill_group();
            let _ = self.child.wait();
            self.status = Some(128 + Signal::KILL.as_raw());
        }
    }

    fn kill_group(&self) {
        // An empty group is an error, and what is wanted.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_tail(mut pipe: PipeReader) -> Printed {
    let (mut tail, mut reached_limit) = (VecDeque::new(), false);
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = pipe.read(&mut buffer) {
        tail.extend(&buffer[..len]);
        reached_limit |= tail.make_contiguous().contains_str(LIMIT_REACHED);
        tail.drain(..tail.len().saturating_sub(TAIL_SIZE));
    }
    Printed {
        tail: tail.make_contiguous().to_str_lossy().trim_end().to_owned(),
        reached_limit,
    }
}
