//! `occlum update`: a new version of the image, under the same settings and stores.

mod files;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::attributes;
use crate::files::if_present;
use crate::import::{ImportArgs, Imported};
use crate::instance::Instance;
use crate::terminal::say;

/// It has a numbered folder for each image that was replaced.
const PREVIOUS: &str = "previous-images";

#[derive(Args)]
#[command(mut_arg("from_image", |arg| arg.required(true)))]
pub struct UpdateArgs {
    #[command(flatten)]
    image: ImportArgs,
}

/// A failure before the exchange leaves the instance as it was. A running enclave reads only `build/`.
pub fn update(args: &UpdateArgs) -> Result<()> {
    let instance = Instance::current()?;
    let file = args
        .image
        .from_image
        .as_deref()
        .context("name the archive with --from-image")?;
    let _lock = instance.lock()?;
    let imported = Imported::beside(&instance.image_folder(), file, &args.image)?;
    let (new, summary) = (&imported.instance, &imported.summary);
    let differences = settings::differences(&instance, new)?;
    let changes = files::Changes::between(&instance, new).context("cannot compare the images")?;
    let previous = match changes.is_empty() {
        true => None,
        false => Some(exchange(&instance, new).context("cannot replace image/")?),
    };
    match previous {
        None => say(format_args!("image/ already is {summary}"))?,
        Some(_) => say(format_args!("Updated image/ to {summary}"))?,
    }
    changes
        .lines()
        .iter()
        .chain(&differences)
        .try_for_each(|line| say(format_args!("  {line}")))?;
    previous.map_or(Ok(()), |previous| {
        say(format_args!(
            "The old image is in {}, which you may delete.",
            previous.display()
        ))?;
        say("Run `occlum build`, and start the enclave again. The stores open as before.")
    })
}

/// Gives the folder that has the old parts, relative to the instance.
fn exchange(instance: &Instance, new: &Instance) -> Result<PathBuf> {
    let root = instance.root();
    let mut folders = (1..).map(|number: u32| Path::new(PREVIOUS).join(number.to_string()));
    let previous = folders
        .find(|it| root.join(it).symlink_metadata().is_err())
        .context("no number is free")?;
    let kept = Instance::bare(root.join(&previous));
    let [attributes, kept_attributes] =
        [root, kept.root()].map(|it| it.join(attributes::FILE_NAME));
    fs::create_dir_all(kept.root())?;
    if_present(fs::copy(&attributes, kept_attributes))?;
    if_present(fs::rename(instance.image_folder(), kept.image_folder()))?;
    fs::rename(new.image_folder(), instance.image_folder())
        .inspect_err(|_| _ = fs::rename(kept.image_folder(), instance.image_folder()))?;
    if if_present(fs::rename(
        new.root().join(attributes::FILE_NAME),
        &attributes,
    ))?
    .is_none()
    {
        if_present(fs::remove_file(attributes))?;
    }
    if_present(fs::rename(instance.ledger_file(), kept.ledger_file()))?;
    Ok(previous)
}
