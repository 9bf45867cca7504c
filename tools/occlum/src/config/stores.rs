//! The entries of `mount` that an encrypted store serves.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bellows_abi::config::{MountKind, StoreConfig};

use super::schema::{FileSystem, MountEntry};
use super::{Size, mount_keys};

const ROOT_SOURCE: &str = "./run/mount/__ROOT";
const MIN_CACHE_SIZE: Size = Size(192 << 10);
const MIN_DISK_SIZE: Size = Size(4 << 20);
const MAX_DISK_SIZE: Size = Size(1 << 40);

/// The stores of the entries so far.
pub struct Stores<'a> {
    instance: &'a Path,
    heap_ceiling: Size,
    root: Option<StoreConfig>,
    others: Vec<StoreConfig>,
    /// Each store's folder, and its key in the file.
    folders: Vec<(PathBuf, String)>,
}

impl<'a> Stores<'a> {
    pub fn new(instance: &'a Path, heap_ceiling: Size) -> Self {
        Self {
            instance,
            heap_ceiling,
            root: None,
            others: Vec::new(),
            folders: Vec::new(),
        }
    }

    /// Takes the writable layer of the root's `unionfs`.
    pub fn add_root(&mut self, key: &str, entry: &MountEntry) -> Result<()> {
        let layers = &entry.options.layers;
        let kinds = layers.iter().map(|layer| layer.kind.0);
        ensure!(
            kinds.eq([FileSystem::Sefs; 2]),
            "{key}.options.layers must be two \"sefs\" entries: the image, then the writable layer"
        );
        mount_keys::check_layers(key, entry)?;
        let index = mount_keys::writable_layer(entry);
        let key = mount_keys::layer_key(key, index);
        self.root = Some(self.resolve(&key, &layers[index], ROOT_SOURCE.into())?);
        Ok(())
    }

    /// Takes a `sefs` or an `ext2` that is mounted at `target`.
    pub fn add(&mut self, key: &str, entry: &MountEntry, target: &str) -> Result<MountKind> {
        let options = &entry.options;
        ensure!(
            options.mac.is_none(),
            "{key}.options.MAC: Bellows does not support a read-only \"sefs\" image at {target}; \
             put its files in image{target} and remove this entry"
        );
        let family = if entry.kind.0 == FileSystem::Ext2 {
            ensure!(
                options.disk_size.is_some(),
                "{key}.options.disk_size is missing; an \"ext2\" needs one, such as \"10GB\""
            );
            "ext2"
        } else {
            ensure!(
                entry.source.is_some() || options.temporary,
                "{key}.source is missing; a \"sefs\" needs a host folder, such as \"./run/data\""
            );
            "temporary"
        };
        // It follows the target, so that a store is found again when the list changes.
        let name = target[1..].replace('%', "%25").replace('/', "%2F");
        let store = self.resolve(key, entry, format!("./run/{family}/{name}"))?;
        self.others.push(store);
        Ok(MountKind::Store(self.others.len()))
    }

    /// All stores with the root's first, if there is a root.
    pub fn finish(self) -> Option<Vec<StoreConfig>> {
        Some([vec![self.root?], self.others].concat())
    }

    fn resolve(&mut self, key: &str, entry: &MountEntry, default: String) -> Result<StoreConfig> {
        let options = &entry.options;
        for (name, size, least) in [
            ("cache_size", options.cache_size, MIN_CACHE_SIZE),
            ("disk_size", options.disk_size, MIN_DISK_SIZE),
        ] {
            if let Some(size) = size.filter(|&size| size < least) {
                bail!("{key}.options.{name} is {size}; it must be at least {least}");
            }
        }
        if let Some(size) = options.disk_size.filter(|&size| size > MAX_DISK_SIZE) {
            bail!("{key}.options.disk_size is {size}; it must be at most {MAX_DISK_SIZE}");
        }
        if let Some(size) = options.cache_size.filter(|&size| size > self.heap_ceiling) {
            bail!(
                "{key}.options.cache_size is {size}, but the LibOS heap holds at most {}; lower it, \
                 or raise resource_limits.kernel_space_heap_max_size",
                self.heap_ceiling
            );
        }
        let source = entry.source.clone().unwrap_or(default);
        self.claim(key, &source)?;
        Ok(StoreConfig {
            source,
            temporary: options.temporary,
            cache_size: options.cache_size.map(|size| size.0),
            disk_size: options.disk_size.map(|size| size.0 as u64),
        })
    }

    fn claim(&mut self, key: &str, source: &str) -> Result<()> {
        let real = |path| real_path(&self.instance.join(path));
        let folder = real(source);
        let refusal = format!("{key}.source is {source:?}");
        let existing = folder.ancestors().find(|path| path.exists());
        ensure!(
            !source.contains('\0') && existing.is_some_and(Path::is_dir),
            "{refusal}; it must be a host folder, or a path where one can be made"
        );
        ensure!(
            folder != real(".")
                && !["image", "build"]
                    .iter()
                    .any(|own| folder.starts_with(real(own))),
            "{refusal}, which `occlum build` uses; give the store a folder of its own, such as \
             \"./run/data\""
        );
        if let Some((_, other)) = self.folders.iter().find(|(taken, _)| *taken == folder) {
            bail!("{refusal}, where {other} keeps its store; give each a folder of its own");
        }
        self.folders.push((folder, key.to_owned()));
        Ok(())
    }
}

/// An absolute path without links or `..`. Its end need not exist.
fn real_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        fs::canonicalize(&real).unwrap_or(real)
    })
}
