//! Finding the key to an encrypted image.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_abi::config::Manifest;
use bellows_abi::image::{ImageKey, ImageRoot};

use crate::files;

/// The variable that names a key's file.
pub const VARIABLE: &str = "BELLOWS_IMAGE_KEY_FILE";

/// The key to hand to the enclave, which is sure to open `root`. [`VARIABLE`] may be set for other
/// instances, so it counts only where a key is needed and none is `given`.
pub fn for_image(root: &ImageRoot, given: Option<&Path>) -> Result<Option<ImageKey>> {
    ensure!(
        root.is_encrypted() || given.is_none(),
        "this instance's image is not encrypted; leave out --image-key, or encrypt it with \
         `occlum build --image-key FILE`"
    );
    let is_needed = root.is_encrypted() && !root.has_built_in_key();
    let fallback = file_from_variable().filter(|_| is_needed);
    let Some(file) = given.or(fallback.as_deref()) else {
        root.unlock(None)?;
        return Ok(None);
    };
    let key = load(file)?;
    check(root, key, file)?;
    Ok(Some(key))
}

/// The same for an enclave, which may fetch the key itself.
pub fn for_enclave(manifest: &Manifest, given: Option<&Path>) -> Result<Option<ImageKey>> {
    if !manifest.config.fetches_image_key() {
        return for_image(&manifest.image, given);
    }
    ensure!(
        given.is_none(),
        "the key server gives this enclave its image's key; leave out --image-key"
    );
    Ok(None)
}

/// The file that [`VARIABLE`] names.
pub fn file_from_variable() -> Option<PathBuf> {
    env::var_os(VARIABLE)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Reads a key's file.
pub fn load(file: &Path) -> Result<ImageKey> {
    files::read_text(file)?
        .parse()
        .with_context(|| format!("{} is not an image key", file.display()))
}

/// Fails unless `key`, which is from `file`, opens `root`.
pub fn check(root: &ImageRoot, key: ImageKey, file: &Path) -> Result<()> {
    root.unlock(Some(key))
        .with_context(|| format!("cannot use {}", file.display()))?;
    Ok(())
}
