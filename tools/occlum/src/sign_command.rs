//! `occlum sign-command`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bellows_instance::commands::Terms;
use bellows_instance::signing_key;
use clap::Args;

use crate::instance::Instance;
use crate::run::program;
use crate::terminal::say;

/// The flag of every command that may sign one.
#[derive(Args, Default)]
pub struct SignerArg {
    /// Sign the command with this key [default: the last build's, if it is on this machine]
    #[arg(long, value_name = "FILE")]
    pub sign_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct SignCommandArgs {
    #[command(flatten)]
    signer: SignerArg,
    /// The program's absolute path in the image, then its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PATH", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

pub fn sign(args: SignCommandArgs) -> Result<()> {
    let instance = Instance::current()?;
    let enclave = instance.output()?.enclave()?;
    let config = &enclave.manifest().config;
    ensure!(
        config.host_rights.signed_commands,
        "the last build has process.signed_commands false, so it takes no signature; list the \
         command in process.commands and run `occlum build`"
    );
    let path = PathBuf::from(&args.command[0]);
    ensure!(
        config
            .entry_points
            .iter()
            .any(|entry| path.starts_with(entry)),
        "{} is not under entry_points ({}); give the program's absolute path in the image",
        path.display(),
        config.entry_points.join(", ")
    );
    let key = signing_key::find(
        &instance,
        args.signer.sign_key.as_deref(),
        &enclave.mrsigner(),
    )?
    .context(
        "the key that signed the last build is not on this machine; name it with --sign-key",
    )?;
    say(Terms::of(&enclave).line(&key, &program(args.command))?)
}
