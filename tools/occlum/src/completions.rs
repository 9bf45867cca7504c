//! `occlum completions`.

use anyhow::Result;
use clap::{Args, CommandFactory, ValueEnum};

use crate::bom::BomArgs;
use crate::cli::Cli;
use crate::terminal::say_lines;

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that is to read the script
    shell: Shell,
    /// The command to complete
    #[arg(value_name = "COMMAND", default_value = "occlum")]
    name: Name,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Name {
    Occlum,
    CopyBom,
}

pub fn print(args: &CompletionsArgs) -> Result<()> {
    let shell = match args.shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    let mut command = match args.name {
        Name::Occlum => Cli::command(),
        Name::CopyBom => BomArgs::command(),
    };
    let name = command.get_name().to_owned();
    // The generator would panic on a closed stream.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    say_lines(String::from_utf8(script)?.trim_end())
}
