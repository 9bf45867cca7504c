//! `occlum secrets`: the owner's key server.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use bellows_secrets::{Server, Settings, State};
use clap::{Args, Subcommand, value_parser};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::package::{self, KeyServerImageArgs};
use crate::terminal::say;
use crate::verify::CollateralArgs;

#[derive(Subcommand)]
pub enum SecretsCommand {
    /// Make the server's key if it has none, and print the public key for Occlum.json
    Init(Folders),
    /// Give secrets and store keys to the enclaves that meet a policy
    Serve(ServeArgs),
    /// Let the next enclave start from an older copy of a store, or from none
    AllowRollback {
        #[command(flatten)]
        folders: Folders,
        /// The store's mount point in the enclave, such as /
        mount_point: String,
        /// Its metadata.application_id, if several applications use the server
        #[arg(long, value_name = "ID")]
        application: Option<String>,
    },
    /// Write a container image of the server
    Package(KeyServerImageArgs),
}

#[derive(Args)]
pub struct Folders {
    /// The folder that has one file for each secret
    folder: PathBuf,
    /// Where the server keeps its key, its records and audit.log [default: FOLDER/.server]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,
}

impl Folders {
    fn state(&self) -> PathBuf {
        self.state
            .clone()
            .unwrap_or_else(|| self.folder.join(".server"))
    }
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    folders: Folders,
    /// The policy, as `occlum print policy` writes it; a change holds at once
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Where to listen; 0.0.0.0:4433 takes other machines' connections
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4433")]
    listen: String,
    /// The most connections from one address in a minute
    #[arg(long, value_name = "COUNT", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    #[command(flatten)]
    collateral: CollateralArgs,
}

pub fn execute(command: SecretsCommand) -> Result<()> {
    match command {
        SecretsCommand::Init(folders) => say(State::create(&folders.state())?.public_key()),
        SecretsCommand::Serve(args) => serve(args),
        SecretsCommand::AllowRollback {
            folders,
            mount_point,
            application,
        } => {
            State::open(&folders.state())?.allow_rollback(&mount_point, application.as_deref())?;
            say(format_args!(
                "The next enclave may start from any copy of the store at {mount_point}"
            ))
        }
        SecretsCommand::Package(args) => package::key_server_image(&args),
    }
}

fn serve(args: ServeArgs) -> Result<()> {
    let state = args.folders.state();
    let settings = Settings {
        secrets: args.folders.folder,
        policy: args.policy,
        collateral: args.collateral.open()?,
        rate: args.rate,
    };
    let server = Server::new(settings, &state)?;
    let listener = TcpListener::bind(&args.listen).with_context(|| {
        format!(
            "cannot listen on {}; choose another address with --listen",
            args.listen
        )
    })?;
    // The first process of a container is sent no signal that it does not handle.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into()))?;
    }
    say(format_args!(
        "Listening on {}, with the public key {}",
        listener.local_addr()?,
        server.public_key()
    ))?;
    server.serve(&listener)
}
