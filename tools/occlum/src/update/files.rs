//! What differs between two images' files. Times do not count.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bellows_abi::image::Extra;
use walkdir::WalkDir;

use crate::attributes;
use crate::instance::Instance;

/// How many paths of each kind are shown.
const SHOWN: usize = 20;

#[derive(PartialEq)]
struct Entry {
    mode: u32,
    extra: Option<Extra>,
    target: Option<PathBuf>,
    hash: Option<blake3::Hash>,
}

fn entries(instance: &Instance) -> Result<BTreeMap<PathBuf, Entry>> {
    let (image, mut extras) = (instance.image_folder(), attributes::load(instance.root())?);
    let mut entries = BTreeMap::new();
    for found in WalkDir::new(&image).into_iter().filter(|_| image.exists()) {
        let found = found?;
        let (kind, path) = (
            found.file_type(),
            Path::new("/").join(found.path().strip_prefix(&image)?),
        );
        let hash = || {
            anyhow::Ok(
                blake3::Hasher::new()
                    .update_reader(File::open(found.path())?)?
                    .finalize(),
            )
        };
        let entry = Entry {
            mode: fs::symlink_metadata(found.path())?.mode(),
            extra: extras.remove(&attributes::key(&path)),
            target: kind
                .is_symlink()
                .then(|| fs::read_link(found.path()))
                .transpose()?,
            hash: kind.is_file().then(hash).transpose()?,
        };
        entries.insert(path, entry);
    }
    Ok(entries)
}

/// The paths that were changed, added and removed.
pub struct Changes([Vec<PathBuf>; 3]);

impl Changes {
    pub fn between(old: &Instance, new: &Instance) -> Result<Self> {
        let (mut old, mut changed, mut added) = (entries(old)?, Vec::new(), Vec::new());
        for (path, entry) in entries(new)? {
            match old.remove(&path) {
                None => added.push(path),
                Some(before) if before != entry => changed.push(path),
                Some(_) => {}
            }
        }
        Ok(Self([changed, added, old.into_keys().collect()]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    pub fn lines(&self) -> Vec<String> {
        let [changed, added, removed] = self.0.each_ref().map(Vec::len);
        let mut lines = vec![format!(
            "{changed} changed, {added} added, {removed} removed"
        )];
        for (verb, paths) in ["changed", "added  ", "removed"].into_iter().zip(&self.0) {
            lines.extend(
                paths
                    .iter()
                    .take(SHOWN)
                    .map(|path| format!("{verb} {}", path.display())),
            );
            lines.extend(
                (paths.len() > SHOWN).then(|| format!("{verb} and {} more", paths.len() - SHOWN)),
            );
        }
        lines
    }
}
