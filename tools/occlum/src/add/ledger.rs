//! A record of what `add` put in the image. It tells a stale copy, which may be replaced, from
//! the user's own work, which may not.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::files;

const VERSION: u32 = 1;

/// Enough of a file's or link's metadata to notice a change.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    mode: u32,
    len: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

pub struct Ledger {
    file: PathBuf,
    entries: BTreeMap<Vec<u8>, Stamp>,
}

impl Ledger {
    /// A missing or unreadable record counts as empty, which only makes `add` more careful.
    pub fn load(file: PathBuf) -> Self {
        let entries = match postcard::from_bytes(&fs::read(&file).unwrap_or_default()) {
            Ok((VERSION, entries)) => entries,
            _ => BTreeMap::new(),
        };
        Self { file, entries }
    }

    /// Whether the image's entry for a host path is as `add` left it.
    pub fn owns(&self, path: &Path, copy: &Metadata) -> bool {
        self.entries.get(path.as_os_str().as_bytes()) == Some(&copy.into())
    }

    pub fn record(&mut self, path: &Path, copy: &Metadata) {
        self.entries
            .insert(path.as_os_str().as_bytes().to_vec(), copy.into());
    }

    pub fn save(&self) -> Result<()> {
        files::replace(
            &self.file,
            &postcard::to_allocvec(&(VERSION, &self.entries))?,
        )
    }
}
