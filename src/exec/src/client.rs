//! The commands' side of a connection.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::call::Ending;
use bellows_abi::call::Program;
use bellows_abi::inspect::Query;
use bellows_instance::launch::passed_variables;
use bellows_instance::{Folder, Occupant};
use bellows_pal::{Inspect, Refusal, StoreCopy};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};
use parking_lot::Mutex;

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

/// A connection to a running enclave, which is good for one request.
pub struct Client {
    connection: Connection,
    greeting: Greeting,
}

/// The run that `host_pid` names, or else the only one, unless the server is meant.
fn choose(instance: &Folder, host_pid: Option<u32>) -> Result<Option<u32>> {
    if host_pid.is_none() && Occupant::Server.is_in(instance)? {
        return Ok(None);
    }
    match (host_pid, &socket::runs(instance)[..]) {
        (Some(pid), runs) if runs.contains(&pid) => Ok(host_pid),
        (Some(pid), _) => {
            bail!("process {pid} is no `occlum run` of this instance; leave --host-pid out")
        }
        (None, []) if Occupant::Run.is_in(instance)? => bail!(
            "the enclave that runs in this instance has no socket in run/; start it by `occlum run`, with that folder writable"
        ),
        (None, []) => bail!(NO_SERVER),
        (None, &[only]) => Ok(Some(only)),
        (None, runs) => bail!(
            "several enclaves run in this instance, in the processes {runs:?}; choose one with --host-pid"
        ),
    }
}

impl Client {
    /// Whether the instance has a server, or a run of any kind.
    pub fn is_running(instance: &Folder) -> Result<bool> {
        Ok(Occupant::Server.is_in(instance)? || Occupant::Run.is_in(instance)?)
    }

    /// Connects to the run in the process `host_pid`, or else to the server or the only run.
    pub fn connect(instance: &Folder, host_pid: Option<u32>) -> Result<Self> {
        Self::connect_within(instance, host_pid, None)
    }

    fn connect_within(
        instance: &Folder,
        host_pid: Option<u32>,
        patience: Option<Duration>,
    ) -> Result<Self> {
        let run = choose(instance, host_pid)?;
        let unreachable = run.map_or(UNREACHABLE, |_| "cannot reach the run");
        let (connection, greeting) = connect(instance, run, patience).context(unreachable)?;
        Ok(Self {
            connection,
            greeting,
        })
    }

    /// Asks for the figures.
    pub fn figures(instance: &Folder, host_pid: Option<u32>) -> Result<Figures> {
        let server = Self::connect_within(instance, host_pid, Some(PATIENCE))?.connection;
        server.send(&Request::Figures)?;
        match reply(&server)? {
            Reply::Figures(figures) => Ok(figures),
            _ => bail!(NONSENSE),
        }
    }

    /// Whether the enclave answers queries.
    #[must_use]
    pub fn is_debuggable(&self) -> bool {
        self.greeting.is_debuggable
    }

    fn send_program(&self, request: fn(Program) -> Request, mut program: Program) -> Result<()> {
        program.env = passed_variables(env::vars_os(), &self.greeting.variables);
        self.connection.send(&request(program))?;
        self.connection.send_files(&[
            io::stdin().as_fd(),
            io::stdout().as_fd(),
            io::stderr().as_fd(),
        ])
    }

    /// Runs a program, with this process's standard streams and signals.
    pub fn exec(
        self,
        instance: &Folder,
        mut program: Program,
        sign_key: Option<&Path>,
    ) -> Result<Finish> {
        self.greeting
            .terms
            .endorse(instance, sign_key, &mut program)?;
        let has_terminal =
            io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
        let of_terminal = [libc::SIGTSTP, libc::SIGWINCH]
            .into_iter()
            .filter(|_| has_terminal);
        let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
            .into_iter()
            .chain(of_terminal)
            .chain(self.greeting.signals.iter().map(|&signal| signal.into()));
        let signals = Blocked::new(forwarded.filter(|&signal| !is_ignored(signal)));
        self.send_program(Request::Exec, program)?;

        let server = Arc::new(self.connection);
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

    /// Loads a program that waits for a debugger, and gives its id. Dropping the client kills it.
    pub fn hold(&self, program: Program) -> Result<u32> {
        self.send_program(Request::Hold, program)?;
        match reply(&self.connection)? {
            Reply::Held(pid) => Ok(pid),
            Reply::Refused(reason) => bail!(reason),
            _ => bail!(NONSENSE),
        }
    }

    /// Has the stores committed and copied into `folder`.
    pub fn copy_stores(self, folder: &File) -> Result<Vec<StoreCopy>> {
        self.connection.send(&Request::CopyStores)?;
        self.connection.send_files(&[folder.as_fd()])?;
        match reply(&self.connection)? {
            Reply::Copied(copies) => Ok(copies),
            _ => bail!(NONSENSE),
        }
    }

    /// Begins a session of queries.
    pub fn inspect(self) -> Result<Inspection> {
        self.connection.send(&Request::Inspect)?;
        Ok(Inspection(Mutex::new(self.connection)))
    }
}

/// A session with an enclave in another process. Dropping it ends it.
pub struct Inspection(Mutex<Connection>);

impl Inspect for Inspection {
    fn inspect(&self, query: Query) -> Result<Vec<u8>, Refusal> {
        let server = self.0.lock();
        let ask = || {
            server.send(&query)?;
            match server.receive()? {
                Reply::Answer => Ok(Ok(server.receive_bytes()?)),
                Reply::NoAnswer(refusal) => Ok(Err(refusal)),
                _ => bail!(NONSENSE),
            }
        };
        ask().unwrap_or_else(|_| {
            Err(Refusal {
                errno: libc::ENOTCONN,
                message: "the enclave has ended".into(),
            })
        })
    }
}

/// The signals of a terminal's keys go to the whole group, as a terminal sends them.
fn forward(server: &Connection, signal: c_int) -> Result<()> {
    server.send(&match signal {
        SIGINT | SIGQUIT | libc::SIGTSTP | libc::SIGWINCH => Forward::ToGroup(signal.try_into()?),
        _ => Forward::ToProcess(signal.try_into()?),
    })
}

/// How long a server that is not booting may take over a word.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const UNREACHABLE: &str = "cannot reach the server, which `occlum stop` can still end";
const NONSENSE: &str = "the server's reply does not fit the request";

pub(crate) const NO_SERVER: &str =
    "no server is running in this instance; start one with `occlum start`";

/// Nothing is sent until the other end has shown itself to be this instance's server.
pub(crate) fn connect(
    instance: &Folder,
    run: Option<u32>,
    patience: Option<Duration>,
) -> Result<(Connection, Greeting)> {
    let connect = || {
        let server = Connection(socket::connect(instance, run)?);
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
    connect().with_context(|| socket::path(instance, run).display().to_string())
}

fn reply(server: &Connection) -> Result<Reply> {
    match server.receive() {
        Ok(Reply::Failed(reason)) => bail!(reason),
        Ok(reply) => Ok(reply),
        Err(_) => bail!("the server ended without an answer; start another with `occlum start`"),
    }
}
