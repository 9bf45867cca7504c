//! Making the default signing key, and keeping keys from programs.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bellows_abi::config::{Mount, MountKind};
pub use bellows_instance::signing_key::{default_path, load};
use bellows_pal::SigningKey;

use crate::files::{self, folder_of, if_present};
use crate::terminal::{say, warn};

/// The path of the default key, which is made if there is none.
pub fn ensure_default() -> Result<PathBuf> {
    const REMEDY: &str = "set XDG_CONFIG_HOME to a writable folder, or give --sign-key";
    let path =
        default_path().with_context(|| format!("no home folder for a signing key; {REMEDY}"))?;
    create(&path)
        .with_context(|| format!("cannot make the signing key {} ({REMEDY})", path.display()))?;
    Ok(path)
}

fn create(path: &Path) -> Result<()> {
    if if_present(fs::symlink_metadata(path))?.is_some() {
        return Ok(());
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder_of(path))?;
    let staged = files::stage(path, SigningKey::generate().to_pem().as_bytes(), 0o600)?;
    staged.as_file().sync_all()?;
    match staged.persist_noclobber(path) {
        Ok(_) => say(format_args!("Made the signing key {}", path.display())),
        // Another instance's first build got there first.
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(failure) => Err(failure.error.into()),
    }
}

/// Warns if programs in the enclave can read the key.
pub fn warn_if_mounted(key: &Path, instance: &Path, mounts: &[Mount]) {
    let Ok(key) = fs::canonicalize(key) else {
        return;
    };
    for Mount { target, kind } in mounts {
        if let MountKind::Host { source } = kind
            && fs::canonicalize(instance.join(source)).is_ok_and(|folder| key.starts_with(folder))
        {
            warn(format_args!(
                "programs can read the signing key {} through {target}; move the key or the mount",
                key.display()
            ));
        }
    }
}
