//! `occlum secrets package`: a container image of the key server. It holds no secret.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::destination::Destination;
use super::oci::{self, INSTANCE, SHARED_FOLDER, USER};
use super::reference::Reference;
use super::runtime;
use super::tree::{Entry, Tree};
use crate::terminal::say;

#[derive(Args)]
pub struct KeyServerImageArgs {
    /// The file for `docker load`; `-` is standard output
    #[arg(long, value_name = "FILE")]
    oci: PathBuf,
    /// The image's name
    #[arg(long, value_name = "NAME", default_value = "bellows-secrets")]
    tag: Reference,
}

pub fn key_server_image(args: &KeyServerImageArgs) -> Result<()> {
    let destination = Destination::new(&args.oci, None)?;
    destination.check_takes_an_image()?;
    let mut layer = Tree::default();
    runtime::add_to(&mut layer, Path::new(INSTANCE))?;
    layer.add("secrets", Entry::FOLDER)?;
    layer.add("state", SHARED_FOLDER)?;
    let bin = format!("/{INSTANCE}/build/bin");
    let settings = json!({
        "User": format!("{USER}:{USER}"),
        "Env": [format!("PATH={bin}")],
        "Entrypoint": [format!("{bin}/occlum"), "secrets"],
        "Cmd": ["serve", "/secrets", "--state", "/state", "--policy", "/policy.json", "--listen", "0.0.0.0:4433"],
        "ExposedPorts": {"4433/tcp": {}},
        "Volumes": {"/state": {}},
    });
    destination.write(|output| oci::write(output, &settings, &[layer], &args.tag))?;
    destination.file().map_or(Ok(()), |file| {
        say(format_args!(
            "Wrote the image {} to {}",
            args.tag,
            file.display()
        ))
    })
}
