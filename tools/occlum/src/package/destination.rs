//! Where a result goes: standard output, or a file that appears only once it is whole.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config;
use crate::files::{self, folder_of, if_present};
use crate::instance::Instance;

pub enum Destination {
    StandardOutput,
    File(PathBuf),
}

impl Destination {
    /// Takes `-` for standard output. A link is followed.
    pub fn new(path: &Path, instance: Option<&Instance>) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        let check = || {
            let path = path::absolute(path)?;
            let folder = fs::canonicalize(folder_of(&path))?;
            let real = if_present(fs::canonicalize(&path))?
                .unwrap_or_else(|| folder.join(path.file_name().unwrap_or_default()));
            ensure!(
                path.is_file() || !path.exists(),
                "it is not a regular file; name one, or `-` for standard output"
            );
            let mut own = instance.into_iter().flat_map(|it| {
                it.generated()
                    .into_iter()
                    .chain([it.root().join(config::FILE_NAME)])
            });
            ensure!(
                !own.any(|own| real.starts_with(own)),
                "the instance uses that place; choose another"
            );
            Ok(Self::File(real))
        };
        check().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn check_takes_an_image(&self) -> Result<()> {
        ensure!(
            self.file().is_some() || !io::stdout().is_terminal(),
            "an image cannot be written to a terminal; name a file, or pipe it to `docker load`"
        );
        Ok(())
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::StandardOutput => None,
            Self::File(path) => Some(path),
        }
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let buffered = |output: &mut dyn Write| {
            let mut output = BufWriter::with_capacity(1 << 20, output);
            fill(&mut output)?;
            anyhow::Ok(output.flush()?)
        };
        let Self::File(path) = self else {
            return buffered(&mut io::stdout().lock()).context("cannot write to standard output");
        };
        let write = || {
            let mut staged = files::stage(path, &[], 0o666)?;
            buffered(staged.as_file_mut())?;
            staged.as_file().sync_all()?;
            anyhow::Ok(staged.persist(path)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }
}
