//! Lists the source folder, in an order that depends only on names.

use crate::Options;
use bellows_abi::image::Extra;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use bellows_abi::image::Hash;
use serde::Serialize;

use crate::PackError;
use crate::stamp::Stamp;
use crate::times::{self, Time};

/// How many folders deep the source may go.
pub const MAX_DEPTH: usize = 256;

const PERMISSION_BITS: u32 = 0o7777;

/// The source as it was when the build began.
pub struct Tree {
    pub nodes: Vec<Node>,
    /// The sum of the files' sizes.
    pub bytes: u64,
    /// Equal for two scans only if they give the same image.
    pub fingerprint: Hash,
}

#[derive(Serialize)]
pub struct Node {
    pub name: OsString,
    pub mode: u32,
    pub extra: Extra,
    pub kind: NodeKind,
}

#[derive(Serialize)]
pub enum NodeKind {
    Directory(Vec<Node>),
    File(Stamp, Time),
    Symlink(Vec<u8>),
}

pub fn scan(source: &Path, options: &Options<'_>) -> Result<Tree, PackError> {
    let mut bytes = 0;
    let mut nodes = scan_folder(source, options.epoch.map(i64::from), 0, &mut bytes)?;
    describe(Path::new("/"), &mut nodes, options);
    let fingerprint = blake3::hash(&postcard::to_allocvec(&nodes)?).into();
    Ok(Tree {
        nodes,
        bytes,
        fingerprint,
    })
}

fn scan_folder(
    folder: &Path,
    epoch: Option<i64>,
    depth: usize,
    bytes: &mut u64,
) -> Result<Vec<Node>, PackError> {
    if depth > MAX_DEPTH {
        return Err(PackError::TooDeep(folder.into()));
    }
    let mut names: Vec<OsString> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|e| io::Result::Ok(e?.file_name())).collect())
        .map_err(PackError::reading(folder))?;
    names.sort_unstable();

    let mut nodes = Vec::with_capacity(names.len());
    for name in names {
        let path = folder.join(&name);
        let metadata = fs::symlink_metadata(&path).map_err(PackError::reading(&path))?;
        let kind = if metadata.is_dir() {
            NodeKind::Directory(scan_folder(&path, epoch, depth + 1, bytes)?)
        } else if metadata.is_file() {
            *bytes = bytes.saturating_add(metadata.len());
            NodeKind::File(Stamp::of(&metadata), Time::Exactly(metadata.mtime()))
        } else if metadata.is_symlink() {
            let target = fs::read_link(&path).map_err(PackError::reading(&path))?;
            NodeKind::Symlink(target.into_os_string().into_vec())
        } else {
            return Err(PackError::Special(path, special_name(metadata.file_type())));
        };
        let mode = metadata.mode() & PERMISSION_BITS;
        nodes.push(Node {
            name,
            mode,
            extra: Extra::default(),
            kind,
        });
    }
    if let Some(epoch) = epoch {
        times::clamp(folder, &mut nodes, epoch);
    }
    Ok(nodes)
}

fn special_name(file_type: FileType) -> &'static str {
    if file_type.is_socket() {
        "socket"
    } else if file_type.is_fifo() {
        "FIFO"
    } else {
        "device"
    }
}

/// Adds what the files of the source do not say themselves.
fn describe(folder: &Path, nodes: &mut [Node], options: &Options<'_>) {
    for node in nodes {
        let path = folder.join(&node.name);
        node.extra = (options.extra)(&path);
        if let NodeKind::Directory(nodes) = &mut node.kind {
            // `mkdir` leaves it closed to programs that are not root.
            if path == Path::new("/tmp") {
                node.mode = 0o1777;
            }
            describe(&path, nodes, options);
        }
    }
}
