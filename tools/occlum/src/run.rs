//! `occlum run`. Start-up time matters here, so it reads only what the build left behind.

use std::env;
use std::ffi::OsString;
use std::fs::File;

use std::os::unix::ffi::OsStringExt;

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use bellows_abi::call::{Ending, Job, Program};
use bellows_exec::{Reachable, StatsFile};
use bellows_instance::Built;
use bellows_instance::commands::Terms;
use bellows_instance::launch::passed_variables;
use bellows_pal::{Error, FatalSignals, StoreError, Watch};

use crate::cli::RunArgs;
use crate::instance::Instance;
use crate::server;
use crate::terminal::complain;

/// Runs a program in the instance in the current folder, and returns its status.
pub fn run(args: RunArgs) -> Result<ExitCode> {
    let instance = Instance::current()?;
    let mut built = Built::open(&instance, &args.emulator.into(), args.key.file())?;
    args.kss.apply(&mut built.enclave)?;
    args.resctrl.apply()?;
    let command = or_default(
        args.command,
        &built.enclave.manifest().config.default_command,
    )?;
    args.watching.apply(&mut built)?;
    let options = args.watching.options();
    let stats_file = StatsFile::create(&options)?;

    let mut program = program(command);
    program.env = passed_variables(env::vars_os(), built.untrusted_variables());
    Terms::of(&built.enclave).endorse(&instance, args.signer.sign_key.as_deref(), &mut program)?;
    let launch = built.launch_for(Job::Run(program));
    let mut watch = Watch {
        on_start: None,
        timeline: args.timeline,
        // Whoever waits for the file reports that it never came.
        on_listen: args
            .listening
            .map(|path| Box::new(move || drop(File::create(&path))) as _),
        fatal_signals: Some(FatalSignals::catch()),
    };
    let reachable = Reachable::new(&instance, &built, &options, &mut watch)?;
    let (root, image) = (instance.root(), &built.image_file);
    let outcome =
        bellows_pal::run_watched(&built.enclave, built.machine, root, image, launch, watch)
            .map_err(|error| explain(error, &instance))?;

    outcome.loss.into_iter().for_each(complain);
    drop(reachable);
    stats_file.write(&outcome.stats)?;
    FatalSignals::deliver();
    let least = u8::from(outcome.loss.is_some());
    Ok(exit_status(outcome.ending).max(least).into())
}

/// A path and its arguments.
pub fn program(command: Vec<OsString>) -> Program {
    let mut words = command.into_iter().map(OsString::into_vec);
    Program {
        path: words.next().unwrap_or_default(),
        args: words.collect(),
        ..Program::default()
    }
}

/// The command that was given, or else the instance's own.
pub fn or_default(given: Vec<OsString>, default: &[String]) -> Result<Vec<OsString>> {
    match (&given[..], default) {
        ([], []) => bail!(
            "no program is named, and this instance has no default; give a PATH (see --help), or \
             set process.default_command in Occlum.json and run `occlum build`"
        ),
        ([], _) => Ok(default.iter().map(OsString::from).collect()),
        _ => Ok(given),
    }
}

/// Unlike another run, a server does not end by itself.
pub fn explain(error: Error, instance: &Instance) -> anyhow::Error {
    match error {
        Error::Store(StoreError::InUse(_)) if server::is_running(instance) => anyhow!(
            "a server is running in this instance, and has its stores; use it with `occlum exec`, \
             or end it with `occlum stop`"
        ),
        other => other.into(),
    }
}

pub fn exit_status(ending: Ending) -> u8 {
    match ending {
        Ending::Exited(code) => code,
        Ending::Killed(signal) => signal.saturating_add(128),
        Ending::NotStarted => 127,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use bellows_abi::call::Ending;
    use clap::Parser;

    use super::exit_status;
    use crate::cli::{Cli, Command};

    #[test]
    fn everything_after_the_path_belongs_to_the_program() {
        for first in [
            "--",
            "--help",
            "--timed",
            "--stats",
            "--config-id",
            "-V",
            "",
        ] {
            let mut words = ["/bin/x", first, "--", "-h"].map(OsString::from).to_vec();
            words.push(OsString::from_vec(vec![0xff]));
            let line = ["occlum", "run"]
                .map(OsString::from)
                .into_iter()
                .chain(words.clone());
            let Command::Run(args) = Cli::try_parse_from(line).unwrap().command else {
                panic!("not parsed as `run`");
            };
            assert_eq!(args.command, words);
            assert!(!args.emulator.timed);
        }
    }

    #[test]
    fn exit_status_keeps_all_eight_bits() {
        assert_eq!(exit_status(Ending::Exited(255)), 255);
        assert_eq!(exit_status(Ending::Killed(11)), 139);
        assert_eq!(exit_status(Ending::NotStarted), 127);
    }
}
