//! Ending a server, even one that cannot be reached or does not answer.

use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bellows_instance::{Folder, Occupant};
use rustix::process::{Signal, kill_process};

use crate::client::{NO_SERVER, PATIENCE, connect};
use crate::daemon;
use crate::protocol::{Reply, Request};

/// The time from SIGTERM to SIGKILL, unless `stop` is given another.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);
/// How long after the grace time a server may take to commit its stores and go.
const ENDING_TIME: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// Returns once the server has ended, and fails unless it ended cleanly.
pub fn stop(instance: &Folder, grace: Duration) -> Result<()> {
    ensure!(Occupant::Server.is_in(instance)?, "{NO_SERVER}");
    let server = match connect(instance, None, Some(PATIENCE)) {
        Ok((server, _)) => server,
        Err(cause) => return stop_by_signal(instance, cause),
    };
    let (began, limit) = (Instant::now(), grace.saturating_add(ENDING_TIME));
    server.0.set_read_timeout(Some(limit))?;
    let reply = server
        .send(&Request::Stop { grace })
        .and_then(|()| server.receive());
    if reply.is_ok() {
        // The connection closes as the server's process ends.
        _ = (&server.0).read(&mut [0]);
    }
    match reply {
        Ok(Reply::Stopped) => Ok(()),
        Ok(Reply::Failed(reason)) => bail!("the server has ended, but not cleanly: {reason}"),
        _ if began.elapsed() >= limit => kill(instance),
        _ => bail!("the server ended without an answer"),
    }
}

/// For a server whose socket is gone, or that speaks another version.
fn stop_by_signal(instance: &Folder, cause: Error) -> Result<()> {
    let _waiting = Occupant::Stopper.enter(instance)?;
    if signal(instance, Signal::TERM).is_err() && Occupant::Server.is_in(instance)? {
        return Err(cause.context("cannot reach the server"));
    }
    if ends_within(instance, DEFAULT_GRACE + ENDING_TIME)? {
        ensure!(
            !Occupant::FailedServer.is_in(instance)?,
            "the server has ended, but not cleanly, and data may be lost; its standard error says why"
        );
        return Ok(());
    }
    kill(instance)
}

fn kill(instance: &Folder) -> Result<()> {
    signal(instance, Signal::KILL).context("the server does not stop, and cannot be killed")?;
    ends_within(instance, PATIENCE)?;
    bail!("the server did not stop, and was killed; the stores were not committed")
}

fn signal(instance: &Folder, signal: Signal) -> Result<()> {
    let pid = daemon::find(instance).ok_or_else(|| anyhow!("its process cannot be seen"))?;
    Ok(kill_process(pid, signal)?)
}

fn ends_within(instance: &Folder, limit: Duration) -> Result<bool> {
    let began = Instant::now();
    while Occupant::Server.is_in(instance)? {
        if began.elapsed() > limit {
            return Ok(false);
        }
        thread::sleep(PAUSE);
    }
    Ok(true)
}
