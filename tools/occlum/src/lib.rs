//! The `occlum` command.

mod add;
mod attributes;
mod backup;
mod bom;
mod build;
mod cli;
mod completions;
mod config;
mod crash;
mod doctor;
mod export;
mod gdb;
mod image_key;
mod import;
mod inspection;
mod instance;
mod key;
mod kss;
mod lend;
mod mount;
mod package;
mod print;
mod run;
mod sdk_patch;
mod secrets;
mod server;
mod sign_command;
mod stores;
mod terminal;
mod top;
mod tune;
mod update;
mod verify;
mod watching;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use bellows_instance::{files, mode, output};
use clap::Parser;

use crate::cli::{Cli, Command};
use crate::instance::Instance;

/// Carries out the process's command line.
pub fn main() -> ExitCode {
    let outcome = match parse() {
        Ok(command) => execute(command),
        Err(error) => explain_usage(&error),
    };
    outcome.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::FAILURE
    })
}

fn parse() -> Result<Command, clap::Error> {
    if bom::is_invoked() {
        return bom::BomArgs::try_parse().map(Command::CopyBom);
    }
    Ok(Cli::try_parse_from(package::arguments())?.command)
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::New { dir, image } => match &image.from_image {
            Some(file) => import::import(&dir, file, &image)?,
            None => Instance::create(&dir)?,
        },
        Command::Init => Instance::initialize(Path::new("."))?,
        Command::Add { paths } => add::add(&paths)?,
        Command::CopyBom(args) => return Ok(bom::copy_bom(&args)),
        Command::Completions(args) => completions::print(&args)?,
        Command::Build(args) => build::build(args)?,
        Command::Run(args) => return run::run(args),
        Command::Start(args) => server::start(args)?,
        Command::Exec(args) => return server::exec(args),
        Command::Stop(args) => server::stop(&args)?,
        Command::Status(args) => server::status(&args)?,
        Command::Top(args) => top::top(&args)?,
        Command::Gdb(args) => return gdb::gdb(&args),
        Command::Backtrace { file } => crash::backtrace(&file)?,
        Command::Mount(args) => mount::mount(&args)?,
        Command::Update(args) => update::update(&args)?,
        Command::Backup(args) => backup::back_up(&args)?,
        Command::Restore { folder } => backup::restore(&folder)?,
        Command::Export(args) => return export::export(args),
        Command::Package(args) => package::package(&args)?,
        Command::GenImageKey { file } => image_key::generate(&file)?,
        Command::SdkPatch(args) => sdk_patch::patch(&args)?,
        Command::Lend(args) => return lend::lend(&args),
        Command::Tune(args) => return tune::tune(&args),
        Command::Doctor { measure: false } => return doctor::check(),
        Command::Doctor { measure: true } => doctor::measure()?,
        Command::Print(args) => print::print(args)?,
        Command::Sign(args) => sign_command::sign(args)?,
        Command::Verify(args) => return verify::verify(&args),
        Command::Secrets(command) => secrets::execute(command)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Wrong usage exits 1, as in Occlum; `--help` and `--version` exit 0.
fn explain_usage(error: &clap::Error) -> Result<ExitCode> {
    if let Some(refusal) = cli::unsupported(error) {
        return Err(anyhow!(refusal));
    }
    if error.use_stderr() {
        // It may quote an argument.
        terminal::complain_lines(error.render().to_string().trim_end());
    } else {
        error.print()?;
    }
    Ok(ExitCode::from(u8::from(error.use_stderr())))
}
