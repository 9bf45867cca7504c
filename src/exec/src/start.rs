//! Starting a server, and waiting until its enclave is ready.

use std::env;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::call::LogLevel;
use bellows_instance::{Built, Folder, Occupant};
use rustix::fs::FileType;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::daemon;
use crate::options::Options;
use crate::server::Service;

/// What the server reports, unless it reports why it failed.
const READY: &[u8] = b"\0";

/// How long a server stays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// Until it is stopped.
    Own,
    /// Likewise, but no longer than the thread that starts it.
    Callers,
}

/// Starts the instance's server, on the build that `open` gives while no other can replace it. The
/// calling process must have one thread.
pub fn start(
    instance: &Folder,
    options: &Options,
    lifetime: Lifetime,
    open: impl FnOnce() -> Result<Built>,
) -> Result<()> {
    // Held until the enclave is ready: the loser of a race then fails with a server to use.
    let _lock = instance.lock()?;
    ensure!(
        !Occupant::Server.is_in(instance)?,
        "a server is already running in this instance; use it with `occlum exec`, or end it with \
         `occlum stop`"
    );
    let built = open()?;
    let (mut report, report_end) = io::pipe()?;
    let (mut errors, errors_end) = io::pipe()?;
    // Whoever reads a pipe waits for every writer, so the server keeps one only to log to it.
    let stderr = io::stderr();
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&stderr)?.st_mode);
    let is_awaited = matches!(kind, FileType::Fifo | FileType::Socket);
    let server_errors = if is_awaited
        && built.launch.log_level == LogLevel::Off
        && built.launch.debugging.trace.is_none()
    {
        errors_end.as_fd()
    } else {
        stderr.as_fd()
    };
    daemon::spawn(report_end, server_errors, |report| {
        if lifetime == Lifetime::Callers {
            _ = set_parent_process_death_signal(Some(Signal::TERM));
        }
        serve(instance, built, options, report)
    })
    .context("cannot start the server's process")?;
    drop(errors_end);

    // With no log, what a boot has to say fits the pipe.
    let mut said = Vec::new();
    report.read_to_end(&mut said)?;
    rustix::io::ioctl_fionbio(&errors, true)?;
    _ = io::copy(&mut errors, &mut io::stderr());
    if said == READY {
        return Ok(());
    }
    ensure!(!said.is_empty(), "the server died as it started");
    bail!("{}", String::from_utf8_lossy(&said))
}

/// The life of the server's process, and its exit code.
fn serve(instance: &Folder, built: Built, options: &Options, mut report: PipeWriter) -> i32 {
    let boot = || {
        env::set_current_dir(instance.root())?;
        Service::boot(instance, built, options)
    };
    let service = match boot() {
        Ok(service) => service,
        Err(error) => {
            _ = write!(report, "{error:#}");
            return 1;
        }
    };
    if report.write_all(READY).is_err() {
        // `start` was interrupted, so nobody expects a server.
        service.ask_to_stop();
    }
    drop(report);
    match service.run(instance) {
        Ok(()) => 0,
        Err(error) => {
            _ = writeln!(io::stderr(), "occlum: the server has failed: {error:#}");
            1
        }
    }
}
