//! `occlum lend`.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bellows_lend::{Machine, Options, Request};

use crate::cli::LendArgs;
use crate::mode::SgxMode;
use crate::terminal;

pub fn lend(args: &LendArgs) -> Result<ExitCode> {
    let request = args
        .recall
        .map(|pid| (pid, Request::Return))
        .or(args.borrow.map(|pid| (pid, Request::Borrow)));
    if let Some((pid, request)) = request {
        return bellows_lend::request(pid, request).map(|()| ExitCode::SUCCESS);
    }
    let machine = match SgxMode::from_env()? {
        Some(SgxMode::Emulator) => Machine::Emulator {
            is_timed: args.timed,
        },
        _ => Machine::Hardware,
    };
    ensure!(
        !args.timed || machine != Machine::Hardware,
        "--timed is for the emulator; set SGX_MODE=SIM, or leave it out"
    );
    let create = |path| {
        File::create(path).with_context(|| {
            format!(
                "cannot create {path:?} for --stats; name a file in a folder that you can write to"
            )
        })
    };
    let stats_file = args.stats.as_ref().map(create).transpose()?;
    let options = Options {
        machine,
        after: args.after.map(|it| it.0),
        limit: args.limit.map(|it| it.0),
        warn: |text| terminal::warn(text),
    };
    let outcome = bellows_lend::run(&args.command, options)?;
    if let Some(file) = stats_file {
        serde_json::to_writer_pretty(file, &outcome.stats)
            .context("cannot write the statistics")?;
    }
    let status = outcome
        .status
        .code()
        .or(outcome.status.signal().map(|it| 128 + it));
    Ok(status
        .and_then(|it| u8::try_from(it).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}
