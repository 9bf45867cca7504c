//! `occlum start`, `exec`, `stop` and `status`.

use crate::cli::ResctrlArg;
use crate::watching::WatchingArgs;
use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_abi::call::Ending;
use bellows_exec::{Client, DEFAULT_GRACE, Finish, Lifetime};
use bellows_instance::{Built, Occupant};
use bellows_pal::MemoryUse;
use clap::Args;
use serde::Serialize;

use crate::cli::EmulatorArgs;
use crate::image_key::KeyArg;
use crate::instance::Instance;
use crate::kss::KssArgs;
use crate::run::exit_status;
use crate::run::program;
use crate::sign_command::SignerArg;
use crate::terminal::{complain, say, say_lines, warn};

#[derive(Args)]
pub struct StartArgs {
    #[command(flatten)]
    key: KeyArg,
    #[command(flatten)]
    emulator: EmulatorArgs,
    #[command(flatten)]
    kss: KssArgs,
    #[command(flatten)]
    resctrl: ResctrlArg,
    #[command(flatten)]
    watching: WatchingArgs,
}

#[derive(Args)]
pub struct EnclaveArg {
    /// Which of several enclaves of this instance: the process id of its `occlum run`
    #[arg(long, value_name = "PID")]
    pub host_pid: Option<u32>,
}

#[derive(Args)]
pub struct ExecArgs {
    #[command(flatten)]
    enclave: EnclaveArg,
    #[command(flatten)]
    signer: SignerArg,
    /// The program's absolute path in the image, then its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PATH", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct StopArgs {
    /// How long programs have between SIGTERM and SIGKILL [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    grace: Option<Duration>,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    enclave: EnclaveArg,
    /// Print JSON, with the running enclave's processes and memory
    #[arg(long)]
    json: bool,
}

/// What `status --json` prints.
#[derive(Serialize)]
struct Status {
    version: u32,
    status: &'static str,
    server: Option<ServerStatus>,
}

#[derive(Serialize)]
struct ServerStatus {
    pid: u32,
    processes: usize,
    #[serde(flatten)]
    memory: MemoryUse,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .context("give a number of seconds, such as 0, 2.5 or 30")
}

pub fn start(args: StartArgs) -> Result<()> {
    let instance = Instance::current()?;
    bellows_exec::start(&instance, &args.watching.options(), Lifetime::Own, || {
        let mut built = Built::open(&instance, &args.emulator.into(), args.key.file())?;
        args.kss.apply(&mut built.enclave)?;
        args.resctrl.apply()?;
        args.watching.apply(&mut built)?;
        Ok(built)
    })?;
    say("server is running.")
}

pub fn exec(args: ExecArgs) -> Result<ExitCode> {
    let instance = Instance::current()?;

    let ending = match Client::connect(&instance, args.enclave.host_pid)?.exec(
        &instance,
        program(args.command),
        args.signer.sign_key.as_deref(),
    )? {
        Finish::Ended(ending) => ending,
        Finish::Refused(reason) => {
            complain(reason);
            Ending::NotStarted
        }
    };
    Ok(exit_status(ending).into())
}

pub fn stop(args: &StopArgs) -> Result<()> {
    // A program may have removed what marks the folder as an instance.
    let here = env::current_dir().map(Instance::bare).ok();
    let instance = here.filter(is_running).map_or_else(Instance::current, Ok)?;
    bellows_exec::stop(&instance, args.grace.unwrap_or(DEFAULT_GRACE))?;
    say("server stopped.")
}

pub fn status(args: &StatusArgs) -> Result<()> {
    let instance = Instance::current()?;
    let is_running = Client::is_running(&instance)?;
    let status = if is_running {
        "running"
    } else if instance.output().is_ok() {
        "built"
    } else {
        "initialized"
    };
    if !args.json {
        return say(status);
    }
    let server = is_running
        .then(|| server_status(&instance, &args.enclave))
        .flatten();
    let version = 1;
    say_lines(serde_json::to_string_pretty(&Status {
        version,
        status,
        server,
    })?)
}

fn server_status(instance: &Instance, enclave: &EnclaveArg) -> Option<ServerStatus> {
    let figures = Client::figures(instance, enclave.host_pid)
        .inspect_err(|error| warn(format_args!("{error:#}")))
        .ok()?;
    Some(ServerStatus {
        pid: figures.pid,
        processes: figures.processes,
        memory: MemoryUse {
            epc_bytes: figures.epc_bytes,
            pages: figures.pages,
        },
    })
}

/// Whether a server is known to be up.
pub fn is_running(instance: &Instance) -> bool {
    Occupant::Server.is_in(instance).unwrap_or(false)
}
