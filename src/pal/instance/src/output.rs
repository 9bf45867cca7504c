//! The content of `build/`.
//!
//! A signed enclave works only with the image that it measures, so the two are kept in one folder
//! and `build/current` is a link to it. A build fills the other of two folders and then turns the
//! link, so a failed or interrupted build leaves the last good one usable.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bellows_pal::SignedEnclave;

use crate::files::{folder_of, if_present};

const LINK: &str = "current";
const FOLDERS: [&str; 2] = ["a", "b"];

/// One folder of outputs.
pub struct Output {
    folder: PathBuf,
}

impl Output {
    /// The last good build in `build`, if there is one.
    pub fn current(build: &Path) -> Option<Self> {
        let link = build.join(LINK);
        // A copy of the instance that followed links has a folder here, which serves as well.
        let folder = fs::read_link(&link).map_or(link, |name| build.join(name));
        folder.is_dir().then_some(Self { folder })
    }

    /// A folder for the next build. Its image starts as a link to the last one, which packing
    /// reads and, if anything has changed, replaces.
    pub fn stage(build: &Path, last: Option<&Self>) -> Result<Self> {
        let [first, second] = FOLDERS.map(|name| build.join(name));
        let is_taken = last.is_some_and(|last| last.folder == first);
        let next = Self {
            folder: if is_taken { second } else { first },
        };
        let prepare = || {
            if_present(fs::remove_dir_all(&next.folder))?;
            fs::create_dir_all(&next.folder)?;
            if let Some(last) = last {
                symlink(last.image_file(), next.image_file())?;
                if_present(fs::copy(last.index_file(), next.index_file()))?;
            }
            anyhow::Ok(())
        };
        prepare().with_context(|| format!("cannot write {}", next.folder.display()))?;
        Ok(next)
    }

    /// Whether packing has left a staged folder's image as it was.
    pub fn borrows_image(&self) -> bool {
        self.image_file().is_symlink()
    }

    /// Makes this the current build, and removes any other.
    pub fn publish(&self) -> Result<()> {
        let build = folder_of(&self.folder);
        let link = build.join(LINK);
        let turn = || {
            if Self::current(build).is_none_or(|current| current.folder != self.folder) {
                let staged = link.with_extension("next");
                if_present(fs::remove_file(&staged))?;
                symlink(self.folder.strip_prefix(build)?, &staged)?;
                if !link.is_symlink() {
                    if_present(fs::remove_dir_all(&link))?;
                }
                fs::rename(staged, &link)?;
            }
            for other in FOLDERS.map(|name| build.join(name)) {
                if other != self.folder {
                    if_present(fs::remove_dir_all(other))?;
                }
            }
            anyhow::Ok(())
        };
        turn().with_context(|| format!("cannot update {}", link.display()))
    }

    /// Reads the signed enclave.
    pub fn enclave(&self) -> Result<SignedEnclave> {
        let path = self.enclave_file();
        let read = || anyhow::Ok(SignedEnclave::from_bytes(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The signed enclave's file.
    pub fn enclave_file(&self) -> PathBuf {
        self.folder.join("enclave.signed")
    }

    /// The packed image.
    pub fn image_file(&self) -> PathBuf {
        self.folder.join("image")
    }

    /// A hash of all that went into the enclave file, and of that file.
    pub fn stamp_file(&self) -> PathBuf {
        self.folder.join("stamp")
    }

    fn index_file(&self) -> PathBuf {
        self.image_file().with_added_extension("index")
    }
}
