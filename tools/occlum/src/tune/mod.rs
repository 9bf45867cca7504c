//! `occlum tune`: runs a workload on the emulator under several settings, and recommends one.

mod candidates;
mod choice;
mod edit;
mod figures;
mod job;
mod lab;
mod report;
mod search;
mod snapshot;
mod summary;
mod system;
mod workload;

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use self::choice::Goal;
use self::edit::Change;
use self::lab::Lab;
use self::summary::Summary;
use self::system::{Interrupted, Interrupts};
use crate::config::{self, Settings, Size};
use crate::files::{self, if_present};
use crate::image_key::KeyArg;
use crate::instance::Instance;
use crate::terminal::{complain, say, say_lines, warn};

#[derive(Args)]
pub struct TuneArgs {
    #[command(flatten)]
    key: KeyArg,
    /// What to make smaller
    #[arg(long, default_value = "throughput")]
    goal: Goal,
    /// Put the recommended keys in Occlum.json, and leave the rest of it as it is
    #[arg(long)]
    write: bool,
    /// For a server: once it listens, run COMMAND on the host with `sh -c`, then stop the server
    #[arg(long, value_name = "COMMAND")]
    load: Option<OsString>,
    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "tune-report.html")]
    report: PathBuf,
    /// Give FILE to each run as its standard input [default: none]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The key that `build` was given, to open copies of the stored files [default: as for `build`]
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,
    /// Run with only this much EPC, such as 93MB, and warn of thrashing [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = crate::cli::epc_size)]
    epc_size: Option<Size>,
    /// How often the current settings and the winner are run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..=25))]
    runs: u8,
    /// The longest that one run may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// How long a server may take to exit after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    grace: u32,
    /// The program's absolute path in the image, then its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PATH", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

/// Tunes the instance in the current folder.
pub fn tune(args: &TuneArgs) -> Result<ExitCode> {
    let instance = Instance::current()?;
    // A build would delete the image that the runs share.
    let _lock = instance.lock()?;
    let report_file = report_file(&args.report, &instance)?;
    if let Some(input) = &args.input {
        ensure!(
            input.is_file(),
            "--input {} is not a regular file, which it must be to be read again for each run",
            input.display()
        );
    }
    let interrupts = Interrupts::catch()?;
    let lab = Lab::new(&instance, args, &interrupts)?;
    complain(format_args!(
        "running the program 10 to 25 times on the emulator, with {}. What it does to /host and \
         the network, it does each time. Times are emulated",
        match args.input {
            Some(_) => "the same input",
            None => "empty standard input (see --input)",
        }
    ));
    if system::is_busy()? {
        warn("this machine is busy, which lengthens stalls and may change the recommendation");
    }
    let findings = match search::search(&lab, args.goal, args.runs.into()) {
        Ok(findings) => findings,
        Err(error) => {
            let interrupted = error.downcast::<Interrupted>()?;
            complain(&interrupted);
            return Ok(interrupted.exit_code());
        }
    };

    let summary = Summary::new(&findings, args, lab.settings_text())?;
    say_lines(&summary)?;
    if let Some(thrashing) = summary.thrashing() {
        warn(thrashing);
    }
    files::replace(&report_file, report::page(&summary).as_bytes())?;
    say(format_args!("Wrote the report {}", report_file.display()))?;
    match (summary.changes(), args.write) {
        ([], _) => {}
        (_, false) => say("To use these settings, copy them or repeat this with --write")?,
        (changes, true) => {
            write(&instance.root().join(config::FILE_NAME), changes)?;
            say("Updated Occlum.json; run `occlum build` to use it")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Where the report really goes. A bad path is refused now, and not after all the runs.
fn report_file(named: &Path, instance: &Instance) -> Result<PathBuf> {
    let check = || {
        let path = path::absolute(named)?;
        let path = match if_present(fs::canonicalize(&path))? {
            Some(existing) => existing,
            None => fs::canonicalize(files::folder_of(&path))?
                .join(path.file_name().unwrap_or_default()),
        };
        ensure!(!path.exists() || path.is_file(), "it is not a regular file");
        let settings = fs::canonicalize(instance.root().join(config::FILE_NAME));
        ensure!(
            !settings.is_ok_and(|settings| settings == path)
                && !instance.generated().iter().any(|own| path.starts_with(own)),
            "it belongs to the instance; choose another"
        );
        files::stage(&path, &[], 0o600).map_err(|error| std::io::Error::from(error.kind()))?;
        Ok(path)
    };
    check().with_context(|| format!("cannot write the --report file {}", named.display()))
}

/// The file is read again, since the user may have edited it during the runs.
fn write(path: &Path, changes: &[Change]) -> Result<()> {
    Settings::parse(&files::read_text(path)?).context(config::FILE_NAME)?;
    let text = edit::apply(&fs::read_to_string(path)?, changes)?;
    files::rewrite(path, text.as_bytes())
}
