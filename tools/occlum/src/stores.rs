//! What the commands can do with an instance's stores without their keys.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_abi::config::StoreConfig;
use bellows_abi::config::{Config, MountKind};
use bellows_abi::seal::{Label, Sealer};
use bellows_abi::seal::{Opener, Place};
use bellows_abi::store_call::BLOCK_LEN;
use bellows_pal::{Identity, StoreFolder};

use crate::files::if_present;
use crate::terminal::{say, warn};

/// What each of the two heads starts with, in every format. The format's number follows.
const MAGIC: &[u8] = b"BELLOWS-SEFS";
const LABEL_OFFSET: usize = 16;

/// The first two blocks of a store's file, which change with every commit.
#[derive(PartialEq, Eq)]
pub struct Heads(Vec<u8>);

impl Heads {
    /// `None` if `folder` has no regular file by the store's name.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        Self::of_file(&folder.join(StoreFolder::FILE_NAME))
    }

    pub fn of_file(path: &Path) -> Result<Option<Self>> {
        let read = || {
            if !if_present(fs::symlink_metadata(path))?.is_some_and(|found| found.is_file()) {
                return Ok(None);
            }
            let mut bytes = Vec::new();
            File::open(path)?
                .take(2 * BLOCK_LEN as u64)
                .read_to_end(&mut bytes)?;
            io::Result::Ok(Some(Self(bytes)))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn ours(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .chunks(BLOCK_LEN)
            .filter(|head| head.starts_with(MAGIC))
    }

    /// Whether the file is a store, or what is left of one that was cut short.
    fn are_ours(&self) -> bool {
        self.ours().next().is_some() || MAGIC.starts_with(&self.0)
    }

    /// The store's label, which is its own unchecked word.
    pub fn label(&self) -> Option<Label> {
        let label = |head: &[u8]| Label::decode(head.get(LABEL_OFFSET..)?.first_chunk()?);
        self.ours().find_map(label)
    }
}

/// The index and the folder of each store that outlives a run.
pub fn kept(instance: &Path, stores: &[StoreConfig]) -> impl Iterator<Item = (usize, PathBuf)> {
    let kept = stores
        .iter()
        .enumerate()
        .filter(|(_, store)| !store.temporary);
    kept.map(|(index, store)| (index, instance.join(&store.source).components().collect()))
}

/// What the processor will know of an enclave that is signed like this.
pub fn sealer(identity: Identity, signer: [u8; 32]) -> Sealer {
    Sealer {
        signer,
        product_id: identity.product_id,
        version: identity.version,
        debuggable: identity.debuggable,
    }
}

/// Where the store with this index appears.
pub fn mount_point(config: &Config, index: usize) -> &str {
    let mount = config
        .mounts
        .iter()
        .find(|mount| mount.kind == MountKind::Store(index));
    mount.map_or("/", |mount| &mount.target)
}

/// An enclave as it mounts that store.
pub fn opener(config: &Config, sealer: Sealer, index: usize) -> Opener {
    Opener {
        sealer,
        application: config.application,
        place: Place::new(mount_point(config, index)),
        is_served: config.fetches_store_keys(),
    }
}

/// Warns of each store that a new build will not open.
pub fn warn_if_closed(instance: &Path, config: &Config, sealer: Sealer, mode_changes: bool) {
    for (index, folder) in kept(instance, &config.stores) {
        if let Err(error) = StoreFolder::check_not_occlums(&folder) {
            warn(error);
        }
        // A run will say what is wrong with a file that cannot be read.
        let Some(label) = Heads::read(&folder)
            .ok()
            .flatten()
            .and_then(|heads| heads.label())
        else {
            continue;
        };
        let (store, or_reset) = (folder.display(), "or erase it with `occlum build --reset`");
        match opener(config, sealer, index).admits(&label) {
            Err(mismatch) => warn(format_args!(
                "this build cannot open the store in {store}: {mismatch}, {or_reset}"
            )),
            Ok(()) if mode_changes => warn(format_args!(
                "the store in {store} opens only in the SGX mode that wrote it, and the mode has \
                 changed; if this is not that mode, go back, {or_reset}"
            )),
            Ok(()) => {}
        }
    }
}

/// `occlum build --reset`. It keeps enclaves out of the stores, and erases nothing until asked.
pub struct Reset(Vec<(PathBuf, StoreFolder)>);

impl Reset {
    /// Fails if any store is in use, or is some other file.
    pub fn prepare(instance: &Path, stores: &[StoreConfig]) -> Result<Self> {
        let mut locked = Vec::new();
        for (_, folder) in kept(instance, stores) {
            let Some(lock) = StoreFolder::lock(&folder).context("cannot reset")? else {
                continue;
            };
            let file = folder.join(StoreFolder::FILE_NAME);
            ensure!(
                Heads::read(&folder)?
                    .map_or(file.symlink_metadata().is_err(), |heads| heads.are_ours()),
                "cannot reset: {} is not a Bellows store, so nothing is erased; move it away, or \
                 change the `source` in Occlum.json",
                file.display()
            );
            locked.push((folder, lock));
        }
        Ok(Self(locked))
    }

    pub fn erase(self) -> Result<()> {
        for (folder, _lock) in &self.0 {
            let erase = || {
                if_present(fs::remove_file(folder.join(StoreFolder::STAGED_NAME)))?;
                let erased = if_present(fs::remove_file(folder.join(StoreFolder::FILE_NAME)))?;
                File::open(folder)?.sync_all().map(|()| erased.is_some())
            };
            let store = folder.display();
            if erase().with_context(|| format!("cannot erase the store in {store}"))? {
                say(format_args!("Erased the store in {store}"))?;
            }
        }
        Ok(())
    }
}
