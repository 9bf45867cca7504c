//! The `mount` list.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::config::{Mount, MountKind};

use super::enclave_path;
use super::schema::{FileSystem, MountEntry};

/// The mounts over the root, in order. Relative sources start at `instance`.
pub fn resolve(entries: &[MountEntry], instance: &Path) -> Result<Vec<Mount>> {
    let mut targets = HashSet::new();
    let mut mounts = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let key = format!("mount[{index}]");
        let target = enclave_path(&format!("{key}.target"), &entry.target)?;
        ensure!(
            targets.insert(target.clone()),
            "{key}.target: an earlier entry is mounted at {target}; remove one of the two"
        );
        if let Some(kind) = kind(&key, entry, &target, instance)? {
            mounts.push(Mount { target, kind });
        }
    }
    ensure!(
        targets.contains("/"),
        "mount has no entry for the root; it needs a \"unionfs\" whose target is \"/\""
    );
    Ok(mounts)
}

/// `None` for the file systems that the kernel mounts unasked.
fn kind(key: &str, entry: &MountEntry, target: &str, instance: &Path) -> Result<Option<MountKind>> {
    let unsupported = match (entry.kind.0, target) {
        (FileSystem::Unionfs, "/") => {
            let layers = entry.options.layers.iter().map(|layer| layer.kind.0);
            ensure!(
                layers.eq([FileSystem::Sefs; 2]),
                "{key}.options.layers must be two \"sefs\" entries: the image, then the writable \
                 layer"
            );
            return Ok(None);
        }
        (_, "/") => bail!("{key}.type must be \"unionfs\", since its target is \"/\""),
        (FileSystem::Procfs, "/proc") | (FileSystem::Devfs, "/dev") => return Ok(None),
        (FileSystem::Ramfs, _) => return Ok(Some(MountKind::Ram)),
        (FileSystem::Hostfs, _) => return host_folder(key, entry, instance).map(Some),
        (FileSystem::Procfs, _) => bail!("{key}.target must be \"/proc\" for a \"procfs\""),
        (FileSystem::Devfs, _) => bail!("{key}.target must be \"/dev\" for a \"devfs\""),
        (FileSystem::Unionfs, _) => "unionfs",
        (FileSystem::Sefs, _) => "sefs",
        (FileSystem::Ext2, _) => "ext2",
    };
    bail!(
        "{key}.type: Bellows does not support \"{unsupported}\" at {target}; use \"ramfs\" \
         (protected, lost at exit) or \"hostfs\" (kept, unprotected)"
    )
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
