//! The folder that holds one enclave's configuration, image and build.

use std::env;
use std::fs;
use std::ops::Deref;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_instance::Folder;

use crate::config;
use crate::files;
use crate::mode::SgxMode;
use crate::terminal::say;

const STATUS_FILE: &str = Folder::STATUS_FILE;
const MODE_FILE: &str = Folder::MODE_FILE;
const IMAGE_FOLDERS: [&str; 11] = [
    "bin", "sbin", "lib", "lib64", "etc", "root", "host", "tmp", "dev", "proc", "ext2",
];

/// An initialised instance.
pub struct Instance(Folder);

impl Deref for Instance {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

impl Instance {
    /// `occlum new`.
    pub fn create(folder: &Path) -> Result<()> {
        Self::check_absent(folder)?;
        Self::initialize(folder)
    }

    /// Refuses a path that `occlum new` may not take.
    pub fn check_absent(folder: &Path) -> Result<()> {
        ensure!(
            folder.symlink_metadata().is_err(),
            "{} already exists; choose another name, or run `occlum init` in it",
            folder.display()
        );
        Ok(())
    }

    /// `occlum init`. An `Occlum.json` or an image that is already there is kept.
    pub fn initialize(folder: &Path) -> Result<()> {
        let instance = Self::bare(path::absolute(folder)?);
        let root = instance.root();
        ensure!(
            !root.join(STATUS_FILE).exists(),
            "{} is already initialised as an instance",
            root.display()
        );
        for name in IMAGE_FOLDERS {
            let folder = instance.image_folder().join(name);
            if folder.symlink_metadata().is_err() {
                fs::create_dir_all(&folder)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
            }
        }
        let settings = root.join(config::FILE_NAME);
        if settings.symlink_metadata().is_err() {
            files::replace(&settings, config::new_file()?.as_bytes())?;
        }
        instance.mark_initialized()?;
        say(format_args!("Initialised the instance {}", root.display()))
    }

    /// An empty folder that is to get a build, and no configuration or image of its own.
    pub fn bare(root: PathBuf) -> Self {
        Self(Folder::at(root))
    }

    /// The instance in the current folder.
    pub fn current() -> Result<Self> {
        let root = env::current_dir().context("cannot find the current folder")?;
        Folder::open(root).map(Self)
    }

    /// Whether a path without links is the `image` folder of some instance, or lies in one.
    pub fn is_in_an_image(path: &Path) -> bool {
        path.ancestors()
            .filter(|folder| folder.join(STATUS_FILE).exists())
            .any(|root| path.starts_with(Self::bare(root.into()).image_folder()))
    }

    pub fn image_folder(&self) -> PathBuf {
        self.root().join("image")
    }

    pub fn ledger_file(&self) -> PathBuf {
        self.root().join(".__occlum_added")
    }

    /// Everything that the commands write after `init`.
    pub fn generated(&self) -> [PathBuf; 7] {
        [
            self.image_folder(),
            self.build_folder(),
            self.root().join("run/mount"),
            self.root().join("run/ext2"),
            self.ledger_file(),
            self.root().join(STATUS_FILE),
            self.root().join(MODE_FILE),
        ]
    }

    /// Ends `new` or `init`.
    pub fn mark_initialized(&self) -> Result<()> {
        files::replace(&self.root().join(STATUS_FILE), b"initialized\n")
    }

    /// Ends a build.
    pub fn mark_built(&self, mode: SgxMode) -> Result<()> {
        files::replace(&self.root().join(MODE_FILE), format!("{mode}\n").as_bytes())?;
        files::replace(&self.root().join(STATUS_FILE), b"built\n")
    }
}
