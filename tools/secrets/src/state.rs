//! What a server keeps: one secret, from which all its keys follow, the stores' records and the log.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_abi::config::ApplicationId;
use bellows_abi::seal::{VersionKey, earlier_version_key};
use bellows_channel::ServerKey;
use bellows_instance::files;
use bellows_verify::{Allowance, Evidence};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const KEY_FILE: &str = "key.json";

/// A file of the state.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Key {
    #[serde(with = "hex")]
    secret: [u8; 32],
}

/// A server's folder.
pub struct State {
    folder: PathBuf,
    secret: [u8; 32],
}

impl State {
    /// Opens the folder, and makes it and the key if they are missing.
    pub fn create(folder: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| {
            format!(
                "cannot make {}; name a writable folder with --state",
                folder.display()
            )
        })?;
        let mut state = Self {
            folder: folder.into(),
            secret: [0; _],
        };
        let _lock = state.lock()?;
        if let Some(Key { secret }) = state.read(KEY_FILE)? {
            state.secret = secret;
        } else {
            getrandom::fill(&mut state.secret).map_err(anyhow::Error::msg)?;
            state.write(
                KEY_FILE,
                Key {
                    secret: state.secret,
                },
            )?;
        }
        Ok(state)
    }

    /// Opens a folder that a server has used.
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(KEY_FILE).exists(),
            "{} is not a key server's state; give the folders that `occlum secrets serve` has",
            folder.display()
        );
        Self::create(folder)
    }

    /// What enclaves pin, in hex.
    #[must_use]
    pub fn public_key(&self) -> String {
        hex::encode(self.server_key().public())
    }

    pub(crate) fn server_key(&self) -> ServerKey {
        let mut seed = [0; _];
        self.derivation("Bellows key server's own key")
            .finalize_xof()
            .fill(&mut seed);
        ServerKey::derive(&seed)
    }

    /// The key of an application's stores for this enclave, from which it can get those of lower
    /// versions. A debuggable or emulated enclave never gets another kind's.
    pub(crate) fn version_key(
        &self,
        application: &ApplicationId,
        enclave: &Evidence,
    ) -> VersionKey {
        let kind = [Allowance::Debuggable, Allowance::Emulated]
            .map(|it| u8::from(enclave.weaknesses.contains(&it)));
        let newest = self
            .derivation("Bellows key server's store keys")
            .update(application)
            .update(&kind)
            .finalize();
        earlier_version_key(newest.into(), u16::MAX - enclave.version)
    }

    fn derivation(&self, purpose: &str) -> blake3::Hasher {
        let mut hasher = blake3::Hasher::new_derive_key(purpose);
        hasher.update(&self.secret);
        hasher
    }

    pub(crate) fn audit_file(&self) -> PathBuf {
        self.folder.join("audit.log")
    }

    /// Keeps other threads and processes out, until the result is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        let locked = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
        locked.with_context(|| format!("cannot lock {}", self.folder.display()))
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        if files::if_present(path.symlink_metadata())?.is_none() {
            return Ok(None);
        }
        let file: Versioned<T> = serde_json::from_str(&files::read_text(&path)?)
            .with_context(|| format!("{} is damaged; restore it from a backup", path.display()))?;
        ensure!(
            file.version == VERSION,
            "{} has version {}; use the Bellows that wrote it",
            path.display(),
            file.version
        );
        Ok(Some(file.content))
    }

    /// Replaces a file, atomically and durably.
    pub(crate) fn write(&self, name: &str, content: impl Serialize) -> Result<()> {
        let path = std::path::absolute(self.folder.join(name))?;
        let write = || {
            let text = serde_json::to_string_pretty(&Versioned {
                version: VERSION,
                content,
            })? + "\n";
            ensure!(text.len() <= 1 << 20, "it would pass the limit of 1MB");
            let staged = files::stage(&path, text.as_bytes(), 0o600)?;
            staged.as_file().sync_all()?;
            staged.persist(&path)?;
            Ok(File::open(&self.folder)?.sync_all()?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
