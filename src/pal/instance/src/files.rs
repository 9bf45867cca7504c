//! Reading and replacing the small files of an instance.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

const MAX_TEXT_SIZE: usize = 1 << 20;

/// Reads a UTF-8 file of at most 1 MB, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_TEXT_SIZE as u64 + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= MAX_TEXT_SIZE,
            "it is larger than the limit of 1MB"
        );
        let text = str::from_utf8(&bytes).context("it must be saved as UTF-8")?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step: a reader finds either the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || anyhow::Ok(stage(path, content, 0o666)?.persist(path)?);
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

/// Replaces a user's file in one step, keeping its mode, its owner and any symbolic link to it.
pub fn rewrite(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let target = fs::canonicalize(path)?;
        let old = fs::metadata(&target)?;
        let staged = stage(&target, content, 0o600)?;
        // Only root may give a file away; anyone else becomes its owner, as with an editor.
        let _ = fchown(staged.as_file(), Some(old.uid()), Some(old.gid()));
        staged.as_file().set_permissions(old.permissions())?;
        staged.as_file().sync_all()?;
        anyhow::Ok(staged.persist(target)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

/// Writes a temporary file that can be renamed to `path`. It is named as a marker is, so that no
/// running program can get hold of it.
pub fn stage(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(bellows_pal::MARKER_PREFIX)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))?;
    file.write_all(content)?;
    Ok(file)
}

/// The folder that holds an absolute path. The root holds itself.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
