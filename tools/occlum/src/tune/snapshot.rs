//! A copy of the instance's stores, from which every run starts. The user's are only read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bellows_abi::config::Config;
use bellows_abi::seal::Mismatch;
use bellows_pal::{Identity, SigningKey, StoreFolder};
use tempfile::TempDir;

use crate::instance::Instance;
use crate::key;
use crate::mode::SgxMode;
use crate::stores::{self, Heads};
use crate::terminal::warn;

/// How often a store is copied before it is taken to be too busy.
const COPY_TRIES: usize = 5;

pub struct Snapshot {
    folder: TempDir,
    /// The indices of the stores that have a file.
    indices: Vec<usize>,
    /// The user's, since no other signer can open the copies.
    pub key: SigningKey,
}

impl Snapshot {
    /// `None` if runs are to start with empty stores. If that differs from the instance, it warns.
    pub fn take(
        instance: &Instance,
        (config, identity): &(Config, Identity),
        sign_key: Option<&Path>,
    ) -> Result<Option<Self>> {
        let given = sign_key.map(key::load).transpose()?;
        let mut found = Vec::new();
        for (index, folder) in stores::kept(instance.root(), &config.stores) {
            found.extend(Heads::read(&folder)?.map(|heads| (index, folder, heads.label())));
        }
        if found.is_empty() {
            return Ok(None);
        }
        let start_empty = |why: &str| {
            warn(format_args!(
                "each run starts without the instance's stored files: {why}"
            ));
            Ok(None)
        };
        if instance.mode()? == SgxMode::Hardware {
            return start_empty("the emulator cannot open what hardware has sealed");
        }
        // Tuning needs the manager's counts, and the user's key must not sign more than it has.
        if !config.log_allowed {
            return start_empty("an enclave that may open them has metadata.disable_log");
        }
        let other_signer = "give the key that they are sealed under with --sign-key";
        let default = key::default_path().filter(|path| path.exists());
        let key = match (given, default) {
            (Some(key), _) => key,
            (None, Some(path)) => key::load(&path)?,
            (None, None) => return start_empty(other_signer),
        };
        let sealer = stores::sealer(*identity, key.mrsigner());
        let mut labels = found
            .iter()
            .filter_map(|&(index, _, label)| Some((index, label?)));
        match labels
            .try_for_each(|(index, label)| stores::opener(config, sealer, index).admits(&label))
        {
            Ok(()) => {}
            Err(Mismatch::Signer(_)) => return start_empty(other_signer),
            Err(mismatch) => return start_empty(&format!("a store does not open, as {mismatch}")),
        }

        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        for (index, from, _) in &found {
            copy_live(from, &folder.path().join(source(*index)))?;
        }
        Ok(Some(Self {
            folder,
            indices: found.into_iter().map(|(index, ..)| index).collect(),
            key,
        }))
    }

    /// Gives a variant's instance copies of its own.
    pub fn copy_into(&self, variant: &Path) -> Result<()> {
        let mut sources = self.indices.iter().map(|&index| source(index));
        sources
            .try_for_each(|source| copy(&self.folder.path().join(&source), &variant.join(&source)))
    }
}

/// Where a variant keeps a store, whatever the user's `source`.
pub fn source(index: usize) -> String {
    format!("./run/{index}")
}

/// An enclave may be writing, but never over a block that the heads lead to. So a copy during
/// which they stay the same is whole.
fn copy_live(from: &Path, to: &Path) -> Result<()> {
    for _ in 0..COPY_TRIES {
        let before = Heads::read(from)?;
        copy(from, to)?;
        if Heads::read(from)? == before {
            return Ok(());
        }
    }
    bail!(
        "the store in {} changes too often to be copied; stop the enclave that uses it",
        from.display()
    )
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let [old, new]: [PathBuf; 2] = [from, to].map(|folder| folder.join(StoreFolder::FILE_NAME));
    // Unlike `fs::copy`, this leaves the copy of a read-only store writable.
    let copy = || {
        fs::create_dir_all(to)?;
        std::io::copy(&mut fs::File::open(&old)?, &mut fs::File::create(&new)?)
    };
    let failure = || {
        format!(
            "cannot copy {} to {}; TMPDIR chooses that place",
            old.display(),
            new.display()
        )
    };
    copy().map(drop).with_context(failure)
}
