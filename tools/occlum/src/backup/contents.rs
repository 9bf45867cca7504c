//! `backup.json`, which lists a backup's stores.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bellows_abi::file_call::is_plain_name;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::mode::SgxMode;

const FILE_NAME: &str = "backup.json";
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub struct Contents {
    version: u32,
    pub sgx_mode: String,
    pub stores: Vec<Store>,
}

#[derive(Deserialize, Serialize)]
pub struct Store {
    /// Absent if a program had mounted it.
    pub mount_point: Option<String>,
    /// Its folder, absolute or relative to the instance.
    pub source: String,
    /// Absent if nothing had been stored.
    pub copy: Option<Copy>,
}

#[derive(PartialEq, Deserialize, Serialize)]
pub struct Copy {
    /// Its name in the backup.
    pub file: String,
    pub bytes: u64,
    blake3: String,
}

impl Contents {
    pub fn new(mode: SgxMode, stores: Vec<Store>) -> Self {
        Self {
            version: VERSION,
            sgx_mode: mode.to_string(),
            stores,
        }
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let mut file = File::create_new(folder.join(FILE_NAME))?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        Ok(file.sync_all()?)
    }

    /// Reads it, and checks each copy against it.
    pub fn load(folder: &Path) -> Result<Self> {
        let text = files::read_text(&folder.join(FILE_NAME))
            .context("it is not a folder that `occlum backup` has made")?;
        let json: serde_json::Value = serde_json::from_str(&text).context(FILE_NAME)?;
        let version = &json["version"];
        ensure!(
            *version == VERSION,
            "it has version {version}; use the newer Bellows that wrote it"
        );
        let contents: Self = serde_json::from_value(json).context(FILE_NAME)?;
        for copy in contents.stores.iter().filter_map(|it| it.copy.as_ref()) {
            ensure!(
                is_plain_name(copy.file.as_bytes())
                    && Copy::of(folder, copy.file.clone())? == *copy,
                "its file {} is damaged; use another copy of the backup",
                copy.file
            );
        }
        Ok(contents)
    }
}

impl Store {
    pub fn name(&self) -> String {
        match &self.mount_point {
            Some(path) => format!("the store of {path}"),
            None => format!("the store in {}", self.source),
        }
    }
}

impl Copy {
    pub fn of(folder: &Path, file: String) -> Result<Self> {
        let (path, mut hasher) = (folder.join(&file), blake3::Hasher::new());
        ensure!(
            path.is_file(),
            "its file {file} is missing; use another copy of the backup"
        );
        hasher.update_reader(File::open(path)?)?;
        Ok(Self {
            file,
            bytes: hasher.count(),
            blake3: hasher.finalize().to_string(),
        })
    }
}
