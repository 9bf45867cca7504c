//! Finding the key that signed an instance's enclave.
//!
//! The default key belongs to the user, not to an instance. An instance's folder is what programs
//! see at `/host` and what gets copied to servers, and `build/` gets deleted.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bellows_pal::SigningKey;

use crate::{Folder, files};

/// Where the default key is kept, if the user has a home.
#[must_use]
pub fn default_path() -> Option<PathBuf> {
    let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let folder = configured
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(folder.join("bellows/signing-key.pem"))
}

/// Reads a key in PEM form.
pub fn load(path: &Path) -> Result<SigningKey> {
    SigningKey::from_pem(&files::read_text(path)?)
        .with_context(|| format!("cannot sign with {}", path.display()))
}

fn record(instance: &Folder) -> PathBuf {
    instance.build_folder().join("sign-key-path")
}

/// Notes where a build's key is, for the commands that sign with it later.
pub fn remember(instance: &Folder, key: &Path) -> Result<()> {
    files::replace(
        &record(instance),
        path::absolute(key)?.as_os_str().as_bytes(),
    )
}

/// The key with this MRSIGNER: the `given` one, or else the last build's or the default, if either
/// is on this machine.
pub fn find(
    instance: &Folder,
    given: Option<&Path>,
    mrsigner: &[u8; 32],
) -> Result<Option<SigningKey>> {
    if let Some(path) = given {
        let key = load(path)?;
        ensure!(
            key.mrsigner() == *mrsigner,
            "{} is not the key that signed the enclave; give the one that it was built with",
            path.display()
        );
        return Ok(Some(key));
    }
    let remembered = fs::read(record(instance))
        .ok()
        .map(|path| OsString::from_vec(path).into());
    let mut keys = remembered
        .into_iter()
        .chain(default_path())
        .filter_map(|path| load(&path).ok());
    Ok(keys.find(|key| key.mrsigner() == *mrsigner))
}
