//! The commands' side of a connection.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::call::Ending;
use bellows_abi::call::Program;
use bellows_instance::launch::passed_variables;
use bellows_instance::{Folder, Occupant};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};

use crate::protocol::{Connection, Figures, Forward, Greeting, Reply, Request};
use crate::signals::{Blocked, is_ignored};
use crate::socket;

/// What became of an `exec`.
pub enum Finish {
    /// The program ran.
    Ended(Ending),
    /// The enclave would not start it, for this reason.
    Refused(String),
}

/// Runs a program in the server's enclave, with this process's standard streams and signals.
pub fn exec(instance: &Folder, mut program: Program, sign_key: Option<&Path>) -> Result<Finish> {
    require_server(instance)?;
    let (server, greeting) = connect(instance, None).context(UNREACHABLE)?;
    program.env = passed_variables(env::vars_os(), &greeting.variables);
    greeting.terms.endorse(instance, sign_key, &mut program)?;
    let has_terminal =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    let of_terminal = [libc::SIGTSTP, libc::SIGWINCH]
        .into_iter()
        .filter(|_| has_terminal);
    let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
        .into_iter()
        .chain(of_terminal)
        .chain(greeting.signals.iter().map(|&signal| signal.into()));
    let signals = Blocked::new(forwarded.filter(|&signal| !is_ignored(signal)));
    server.send(&Request::Exec(program))?;
    server.send_streams([
        io::stdin().as_fd(),
        io::stdout().as_fd(),
        io::stderr().as_fd(),
    ])?;

    let server = Arc::new(server);
    let sender = Arc::clone(&server);
    thread::Builder::new()
        .spawn(move || while forward(&sender, signals.next()).is_ok() {})
        .context("cannot start a thread")?;
    loop {
        match reply(&server)? {
            Reply::Ended(ending) => return Ok(Finish::Ended(ending)),
            Reply::Refused(reason) => return Ok(Finish::Refused(reason)),
            Reply::Suspend => rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::STOP,
            )?,
            _ => bail!(NONSENSE),
        }
    }
}

/// The signals of a terminal's keys go to the whole group, as a terminal sends them.
fn forward(server: &Connection, signal: c_int) -> Result<()> {
    server.send(&match signal {
        SIGINT | SIGQUIT | libc::SIGTSTP | libc::SIGWINCH => Forward::ToGroup(signal.try_into()?),
        _ => Forward::ToProcess(signal.try_into()?),
    })
}

/// Asks the server for its figures.
pub fn figures(instance: &Folder) -> Result<Figures> {
    let (server, _) = connect(instance, Some(PATIENCE)).context(UNREACHABLE)?;
    server.send(&Request::Figures)?;
    match reply(&server)? {
        Reply::Figures(figures) => Ok(figures),
        _ => bail!(NONSENSE),
    }
}

/// How long a server that is not booting may take over a word.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const UNREACHABLE: &str = "cannot reach the server, which `occlum stop` can still end";
const NONSENSE: &str = "the server's reply does not fit the request";

pub(crate) fn require_server(instance: &Folder) -> Result<()> {
    ensure!(
        Occupant::Server.is_in(instance)?,
        "no server is running in this instance; start one with `occlum start`"
    );
    Ok(())
}

/// Nothing is sent until the other end has shown itself to be this instance's server.
pub(crate) fn connect(
    instance: &Folder,
    patience: Option<Duration>,
) -> Result<(Connection, Greeting)> {
    let connect = || {
        let server = Connection(socket::connect(instance)?);
        server.0.set_read_timeout(patience)?;
        server.check_version()?;
        let greeting: Greeting = server.receive()?;
        ensure!(
            greeting.instance == socket::identity(instance.root())?,
            "it belongs to another instance"
        );
        server.send_version()?;
        Ok((server, greeting))
    };
    connect().with_context(|| socket::path(instance).display().to_string())
}

fn reply(server: &Connection) -> Result<Reply> {
    match server.receive() {
        Ok(Reply::Failed(reason)) => bail!(reason),
        Ok(reply) => Ok(reply),
        Err(_) => bail!("the server ended without an answer; start another with `occlum start`"),
    }
}
