//! Empties a folder of the image into another, so that a link can take its place. This is how
//! `image/bin` comes to be `usr/bin` without losing what the user put there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::paths::{normalize, relative, same_content, under};
use crate::files::{folder_of, if_present};

/// What to make at a path in the destination.
enum Step {
    Folder(fs::Permissions),
    Link(PathBuf),
    Move(PathBuf),
}

/// Moves everything in `from` into `to` and removes `from`. Both are paths within `image`, with no
/// link on the way. If two entries clash, nothing is moved.
pub fn merge(image: &Path, from: &Path, to: &Path) -> Result<()> {
    let source = under(image, from);
    let mut steps = Vec::new();
    for entry in WalkDir::new(&source).min_depth(1) {
        let entry = entry?;
        let name = entry.path().strip_prefix(&source)?;
        let (old, new) = (from.join(name), to.join(name));
        let step = if entry.file_type().is_dir() {
            Step::Folder(fs::metadata(entry.path())?.permissions())
        } else if entry.file_type().is_symlink() {
            let target = fs::read_link(entry.path())?;
            let reached = normalize(&folder_of(&old).join(&target));
            if reached == new {
                // The link that replaces `from` does this one's work.
                continue;
            } else if target.is_absolute() || reached.starts_with(from) {
                Step::Link(target)
            } else {
                Step::Link(relative(folder_of(&new), &reached))
            }
        } else {
            Step::Move(entry.path().to_owned())
        };

        let destination = under(image, &new);
        let Some(existing) = if_present(fs::symlink_metadata(&destination))? else {
            steps.push((destination, step));
            continue;
        };
        let agrees = match &step {
            Step::Folder(_) => existing.is_dir(),
            Step::Link(target) => fs::read_link(&destination).is_ok_and(|other| other == *target),
            Step::Move(file) => same_content(file, &destination)?,
        };
        ensure!(
            agrees,
            "image{} and image{} differ, but on this host they are one path; remove or rename one",
            old.display(),
            new.display()
        );
    }

    for (destination, step) in steps {
        match step {
            Step::Folder(permissions) => {
                fs::create_dir(&destination)?;
                fs::set_permissions(&destination, permissions)?;
            }
            Step::Link(target) => symlink(target, destination)?,
            Step::Move(file) => fs::rename(file, destination)?,
        }
    }
    Ok(fs::remove_dir_all(source)?)
}
