//! `occlum new DIR --from-image FILE`: an instance made of a container image.
//!
//! The archive is not trusted, so none of its names is ever looked up on the host. Layers are
//! applied to a [`tree::Tree`] in memory, while their files' bytes wait under numbers in a scratch
//! folder. Only the finished tree is written, into folders that are new.

mod account;
mod archive;
mod catalog;
mod choice;
mod compression;
mod content;
mod digest;
mod entries;
mod layer;
mod limits;
mod settings;
mod tree;
mod write;

use crate::attributes;
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanBytes;
use tempfile::TempDir;
use walkdir::WalkDir;

use self::archive::Archive;
use self::content::Spool;
use self::limits::Budget;
use self::tree::Tree;
use crate::config::{self, Size};
use crate::files::{self, folder_of};
use crate::instance::Instance;
use crate::terminal::say;

#[derive(Args)]
pub struct ImportArgs {
    /// Take the image from a `docker save` or OCI archive; - is standard input
    #[arg(long, value_name = "FILE")]
    pub from_image: Option<PathBuf>,
    /// Which of several images in that archive: its name or its id
    #[arg(long, value_name = "NAME", requires = "from_image")]
    tag: Option<String>,
    /// The most that the archive may unpack to
    #[arg(long, value_name = "SIZE", requires = "from_image", default_value = "16GB", value_parser = size)]
    size_limit: Size,
}

fn size(text: &str) -> serde_json::Result<Size> {
    serde_json::from_value(text.into())
}

/// A new instance, in a scratch folder that goes when this is dropped.
pub struct Imported {
    pub instance: Instance,
    /// The image's name and size.
    pub summary: String,
    notes: Vec<String>,
    _scratch: Scratch,
}

impl Imported {
    /// It is made where it, or a part of it, can be renamed to `path`.
    pub fn beside(path: &Path, file: &Path, args: &ImportArgs) -> Result<Self> {
        let budget = Budget::new(args.size_limit)?;
        let scratch =
            Scratch::beside(path).with_context(|| format!("cannot make {}", path.display()))?;
        let instance = Instance::bare(scratch.0.path().join("instance"));
        let (summary, notes) = fill(&instance, file, args, scratch.0.path(), &budget)
            .with_context(|| format!("cannot import {}", file.display()))?;
        Ok(Self {
            instance,
            summary,
            notes,
            _scratch: scratch,
        })
    }
}

/// Makes the instance `folder` of the image in `file`. A failure leaves nothing behind.
pub fn import(folder: &Path, file: &Path, args: &ImportArgs) -> Result<()> {
    Instance::check_absent(folder)?;
    let folder = path::absolute(folder)?;
    let unmade = || format!("cannot make {}", folder.display());
    let Imported {
        instance,
        summary,
        notes,
        _scratch,
    } = Imported::beside(&folder, file, args)?;
    fs::create_dir_all(folder_of(&folder))
        .and_then(|()| fs::rename(instance.root(), &folder))
        .with_context(unmade)?;
    say(format_args!(
        "Initialised the instance {} from {summary}",
        folder.display()
    ))?;
    notes
        .iter()
        .try_for_each(|note| say(format_args!("  {note}")))
}

/// Gives the image's name and size, and then what its user should know.
fn fill(
    instance: &Instance,
    file: &Path,
    args: &ImportArgs,
    scratch: &Path,
    budget: &Budget,
) -> Result<(String, Vec<String>)> {
    let archive = Archive::open(file, scratch, &budget.clone())?;
    let (name, image) = choice::choose(catalog::list(&archive)?, args.tag.as_deref())?;
    let mut spool = Spool::new(scratch);
    let mut tree = Tree::new();
    let count = image.layers.len();
    for (layer, number) in image.layers.iter().zip(1..) {
        layer::read(&archive, layer, &mut spool, budget)
            .and_then(|changes| layer::apply(changes, &mut tree))
            .with_context(|| format!("layer {number} of {count}"))?;
    }
    let (text, mut notes) = settings::translate(&image.settings, &tree)?;

    fs::create_dir(instance.root())?;
    let written = write::write(&tree, &instance.image_folder())?;
    files::replace(&instance.root().join(config::FILE_NAME), text.as_bytes())?;
    instance.mark_initialized()?;
    notes.extend(written.notes());
    if !written.ownerships.is_empty() {
        attributes::save(instance.root(), written.ownerships)?;
    }
    let size = HumanBytes(written.bytes);
    Ok((format!("{name}: {} files ({size})", written.files), notes))
}

/// A private folder from which the instance can be renamed into place.
struct Scratch(TempDir);

impl Scratch {
    fn beside(folder: &Path) -> Result<Self> {
        let parent = folder.ancestors().skip(1).find(|parent| parent.exists());
        let scratch = tempfile::Builder::new()
            .prefix(".occlum-import-")
            .permissions(write::mode(0o700))
            .tempdir_in(parent.unwrap_or(folder))?;
        Ok(Self(scratch))
    }
}

impl Drop for Scratch {
    /// A read-only folder could not be emptied.
    fn drop(&mut self) {
        for entry in WalkDir::new(self.0.path()).into_iter().flatten() {
            if entry.file_type().is_dir() {
                let _ = fs::set_permissions(entry.path(), write::mode(0o700));
            }
        }
    }
}

/// A few of many names, fit for a terminal.
fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN);
    let shown: Vec<_> = shown
        .map(|name| name.as_ref().escape_debug().to_string())
        .collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
