//! Where an instance keeps its build and its records.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files;
use crate::mode::SgxMode;
use crate::output::Output;

/// An instance's folder.
pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// The file that makes a folder an instance.
    pub const STATUS_FILE: &str = ".__occlum_status";
    /// The file that holds the last build's mode.
    pub const MODE_FILE: &str = ".sgx_mode";

    /// The folder at an absolute path, whatever it holds.
    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// The initialised instance at an absolute path.
    pub fn open(root: PathBuf) -> Result<Self> {
        ensure!(
            root.join(Self::STATUS_FILE).exists(),
            "{} is not an instance; run `occlum init` here, or `occlum new DIR` and enter DIR",
            root.display()
        );
        Ok(Self { root })
    }

    /// Waits for any other `add`, `build` or `start`, and keeps them out until the result is
    /// dropped.
    pub fn lock(&self) -> Result<File> {
        let lock = || {
            let folder = File::open(&self.root)?;
            folder.lock().map(|()| folder)
        };
        lock().with_context(|| format!("cannot lock {}", self.root.display()))
    }

    /// Its path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where builds go.
    pub fn build_folder(&self) -> PathBuf {
        self.root.join("build")
    }

    /// What the last good build made.
    pub fn output(&self) -> Result<Output> {
        Output::current(&self.build_folder())
            .context("this instance is not built; run `occlum build` first")
    }

    /// The last build's mode.
    pub fn mode(&self) -> Result<SgxMode> {
        let name = Self::MODE_FILE;
        files::read_text(&self.root.join(name))
            .and_then(|text| text.parse())
            .with_context(|| format!("{name} is unusable, so run `occlum build` again"))
    }
}
