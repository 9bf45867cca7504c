//! Turns a folder into an authenticated enclave image. `docs/image-format.md` has the format.

mod error;
mod index;
pub mod rewrite;
mod scan;
mod sectors;
mod stamp;
mod store;
mod times;
mod writer;

use bellows_abi::image::Extra;
use std::fs;
use std::path::{self, Path};

use bellows_abi::image::{Cipher, ImageKey, ImageRoot};
use serde::{Deserialize, Serialize};

pub use crate::error::PackError;
pub use crate::index::root_from_first_index;
use crate::index::{Index, IndexFile};
pub use crate::scan::MAX_DEPTH;
use crate::stamp::Stamp;
use crate::store::Store;
use crate::writer::Writer;

/// How much of an earlier build to trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebuild {
    /// Read only the files that have changed.
    Incremental,
    /// Read every file.
    Everything,
}

/// How far a build has come, in bytes of file contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The bytes that are in the image by now.
    pub done_bytes: u64,
    /// The bytes of all files.
    pub total_bytes: u64,
}

/// A finished image. All but `files_read` describe the whole image, however it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed {
    /// What goes into the measurement.
    pub root: ImageRoot,
    /// The number of regular files.
    pub files: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// How many of them this build had to read.
    pub files_read: u64,
    /// The `syscall` instructions that are redirected.
    pub sites_patched: u64,
    /// The `syscall` instructions that are left to the trap.
    pub sites_left: u64,
}

/// Packs the folder `source` into `image_file`, with an index at `image_file` plus `.index`.
///
/// The image is replaced atomically, so a failure leaves the old one whole. Builds of one image
/// take turns. With a `key`, both files are encrypted.
pub fn pack(
    source: &Path,
    image_file: &Path,
    key: Option<ImageKey>,
    mode: Rebuild,
    progress: &mut dyn FnMut(Progress),
) -> Result<Packed, PackError> {
    pack_with(source, image_file, key, mode, &Options::default(), progress)
}

/// What an image holds beyond its folder.
pub struct Options<'a> {
    /// With this, in seconds, the image does not depend on the times of files that were modified later.
    pub epoch: Option<u32>,
    /// Gives the owner and the extended attributes of the file with a path in the image.
    pub extra: &'a dyn Fn(&Path) -> Extra,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            epoch: None,
            extra: &|_| Extra::default(),
        }
    }
}

/// The same as [`pack`], with options.
pub fn pack_with(
    source: &Path,
    image_file: &Path,
    key: Option<ImageKey>,
    mode: Rebuild,
    options: &Options<'_>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Packed, PackError> {
    refuse_nesting(source, image_file)?;
    let cipher = key.as_ref().map(Cipher::new);
    let mut index_file =
        IndexFile::lock(image_file.with_added_extension("index"), cipher.as_ref())?;
    let tree = scan::scan(source, options)?;
    let previous = match mode {
        Rebuild::Incremental => index_file.load(image_file),
        Rebuild::Everything => None,
    };
    if let Some(Index { source, packed, .. }) = previous.as_ref().map(|(index, _)| index)
        && *source == tree.fingerprint
    {
        progress(Progress {
            done_bytes: packed.bytes,
            total_bytes: packed.bytes,
        });
        return Ok(Packed {
            files_read: 0,
            ..*packed
        });
    }

    let mut store = Store::create(image_file, cipher.as_ref())?;
    let (mut packed, files) =
        Writer::new(&mut store, previous, key, tree.bytes, progress).write(source, &tree.nodes)?;
    if let Some(cipher) = &cipher {
        packed.root = ImageRoot::encrypted(packed.root.directory(), cipher);
    }
    let image = store.publish()?;
    let image = Stamp::of(&image.metadata().map_err(PackError::writing(image_file))?);
    index_file.save(&Index {
        image,
        source: tree.fingerprint,
        packed,
        files,
    })?;
    image.settle();
    Ok(packed)
}

/// An image inside its own source would swallow its predecessor at every build.
fn refuse_nesting(source: &Path, image_file: &Path) -> Result<(), PackError> {
    let source = fs::canonicalize(source).map_err(PackError::reading(source))?;
    let folder = path::absolute(image_file)
        .and_then(|file| fs::canonicalize(file.parent().unwrap_or(&file)))
        .map_err(PackError::writing(image_file))?;
    if folder.starts_with(source) {
        return Err(PackError::InsideSource(image_file.into()));
    }
    Ok(())
}
