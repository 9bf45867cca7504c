//! Finding things in the image by path.

use alloc::vec::Vec;

use bellows_abi::image;
use bellows_abi::image::Blob;
use bellows_base::errno::Result;
use bellows_store::Origin;

use super::volume::Volume;

/// A directory of the image, and its path there.
pub struct ImageDirectory {
    pub listing: Blob,
    pub path: Vec<u8>,
}

impl ImageDirectory {
    /// The one at `path`, if today's image has a directory there.
    pub fn find(volume: &Volume, path: Vec<u8>) -> Result<Option<Self>> {
        Ok(match find(volume, &path)?.map(|entry| entry.kind) {
            Some(image::Kind::Directory(listing)) => Some(Self { listing, path }),
            _ => None,
        })
    }
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    [directory, b"/", name].concat()
}

/// What today's image has at `path`, which is not its root. No link is followed.
pub fn find(volume: &Volume, path: &[u8]) -> Result<Option<image::Entry>> {
    let (mut directory, mut found) = (volume.image, None);
    for name in path.split(|&byte| byte == b'/').skip(1) {
        let Some(listing) = directory else {
            return Ok(None);
        };
        let entries = volume.vfs.image.directory(listing)?;
        found = entries.into_iter().find(|entry| entry.name == name);
        directory = found.as_ref().and_then(|entry| match entry.kind {
            image::Kind::Directory(listing) => Some(listing),
            _ => None,
        });
    }
    Ok(found)
}

/// The record of a stored file whose content is that of `entry`, at `path`.
pub fn of(entry: &image::Entry, path: Vec<u8>) -> Origin {
    Origin {
        digest: entry.kind.digest(),
        mtime: entry.mtime,
        mode: entry.mode,
        path,
    }
}
