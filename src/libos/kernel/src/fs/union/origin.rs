//! Finding things in the image by path.

use alloc::vec::Vec;

use bellows_abi::image::{self, Blob, read_directory};
use bellows_store::Origin;

use crate::errno::Result;
use crate::fs::image::{Image, altered};

/// A directory of the image, and its path there.
pub struct ImageDirectory {
    pub listing: Blob,
    pub path: Vec<u8>,
}

impl ImageDirectory {
    /// The one at `path`, if today's image has a directory there.
    pub fn find(root: Option<Blob>, path: Vec<u8>) -> Result<Option<Self>> {
        Ok(match find(root, &path)?.map(|entry| entry.kind) {
            Some(image::Kind::Directory(listing)) => Some(Self { listing, path }),
            _ => None,
        })
    }
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    [directory, b"/", name].concat()
}

/// What today's image has at `path`, which is not its root. No link is followed.
pub fn find(root: Option<Blob>, path: &[u8]) -> Result<Option<image::Entry>> {
    let (mut directory, mut found) = (root, None);
    for name in path.split(|&byte| byte == b'/').skip(1) {
        let Some(listing) = directory else {
            return Ok(None);
        };
        let entries = read_directory(&Image, listing).map_err(altered)?;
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
