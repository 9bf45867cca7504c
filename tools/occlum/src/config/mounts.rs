//! The `mount` list.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::config::{Mount, MountKind, StoreConfig};

use super::schema::{FileSystem, MountEntry};
use super::stores::Stores;
use super::{Size, enclave_path, mount_keys};

/// The mounts over the root, in order, and the stores. Relative sources start at `instance`.
pub fn resolve(
    entries: &[MountEntry],
    instance: &Path,
    heap_ceiling: Size,
) -> Result<(Vec<Mount>, Vec<StoreConfig>)> {
    let mut stores = Stores::new(instance, heap_ceiling);
    let mut targets = HashSet::new();
    let mut mounts = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let key = format!("mount[{index}]");
        let target = enclave_path(&format!("{key}.target"), &entry.target)?;
        ensure!(
            targets.insert(target.clone()),
            "{key}.target: an earlier entry is mounted at {target}; remove one of the two"
        );
        if let Some(kind) = kind(&key, entry, &target, instance, &mut stores)? {
            mounts.push(Mount { target, kind });
        }
        mount_keys::check(&key, entry)?;
    }
    let stores = stores
        .finish()
        .context("mount has no entry for the root; it needs a \"unionfs\" whose target is \"/\"")?;
    Ok((mounts, stores))
}

/// `None` for the file systems that the kernel mounts unasked.
fn kind(
    key: &str,
    entry: &MountEntry,
    target: &str,
    instance: &Path,
    stores: &mut Stores,
) -> Result<Option<MountKind>> {
    match (entry.kind.0, target) {
        (FileSystem::Unionfs, "/") => stores.add_root(key, entry).map(|()| None),
        (_, "/") => bail!("{key}.type must be \"unionfs\", since its target is \"/\""),
        (FileSystem::Procfs, "/proc") | (FileSystem::Devfs, "/dev") => Ok(None),
        (FileSystem::Ramfs, _) => Ok(Some(MountKind::Ram)),
        (FileSystem::Hostfs, _) => host_folder(key, entry, instance).map(Some),
        (FileSystem::Sefs | FileSystem::Ext2, _) => stores.add(key, entry, target).map(Some),
        (FileSystem::Procfs, _) => bail!("{key}.target must be \"/proc\" for a \"procfs\""),
        (FileSystem::Devfs, _) => bail!("{key}.target must be \"/dev\" for a \"devfs\""),
        (FileSystem::Unionfs, _) => bail!(
            "{key}.type: Bellows does not support \"unionfs\" at {target}, only at /; put the \
             lower layer's files in image{target}, or use \"sefs\" for an empty store"
        ),
    }
}

fn host_folder(key: &str, entry: &MountEntry, instance: &Path) -> Result<MountKind> {
    let Some(source) = entry.source.clone().filter(|source| !source.is_empty()) else {
        bail!("{key}.source is missing; a \"hostfs\" needs the path of a host folder");
    };
    let refusal =
        || format!("{key}.source is {source:?}; it must be a folder that exists on the host");
    let metadata = fs::metadata(instance.join(&source)).with_context(refusal)?;
    ensure!(metadata.is_dir(), refusal());
    Ok(MountKind::Host { source })
}
