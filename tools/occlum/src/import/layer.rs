//! One layer: reading what it changes, and making those changes.

use crate::attributes::Ownership;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, Read};
use std::mem;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use tar::{Entry, EntryType};

use super::archive::Archive;
use super::catalog::Layer;
use super::compression::{BUFFER_SIZE, decompress};
use super::content::{Extensions, Spool};
use super::digest::Hashing;
use super::entries::{self, rooted};
use super::limits::Budget;
use super::tree::{Attributes, Content, Node, Tree};
use crate::files::folder_of;

const WHITEOUT: &[u8] = b".wh.";
/// What follows [`WHITEOUT`] in the name that hides all of a folder's older entries.
const OPAQUE: &[u8] = b".wh..opq";
/// As on Linux.
const MAX_PATH_LEN: usize = 4095;

/// What a layer does at a path.
pub enum Change {
    Put(Node),
    HardLink(PathBuf),
    Remove,
    Empty,
}

/// Unpacks a layer's files into `spool` and checks its digests.
pub fn read(
    archive: &Archive,
    layer: &Layer,
    spool: &mut Spool,
    budget: &Budget,
) -> Result<Vec<(PathBuf, Change)>> {
    if let Some(digest) = layer.digest.filter(|&it| Some(it) != layer.plain_digest) {
        let mut stored = Hashing::new(archive.member(&layer.member)?);
        let mut buffered = BufReader::with_capacity(BUFFER_SIZE, &mut stored);
        io::copy(&mut buffered, &mut io::sink())?;
        digest.check(stored.finish())?;
    }
    let mut plain = Hashing::new(decompress(archive.member(&layer.member)?)?.0);
    let mut changes = Vec::new();
    entries::each(&mut plain, budget, |entry| {
        changes.extend(change(entry, spool, budget)?);
        Ok(())
    })?;
    // The digest covers the padding after the last entry too.
    while let len @ 1.. = io::copy(&mut (&mut plain).take(1 << 20), &mut io::sink())? {
        budget.charge_bytes(len)?;
    }
    if let Some(digest) = layer.plain_digest {
        digest.check(plain.finish())?;
    }
    Ok(changes)
}

fn change(
    entry: &mut Entry<impl Read>,
    spool: &mut Spool,
    budget: &Budget,
) -> Result<Option<(PathBuf, Change)>> {
    let mut extensions = Extensions::of(entry)?;
    let name = extensions.name.take();
    let name = name.unwrap_or_else(|| entry.path_bytes().into());
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    ensure!(
        name.len().max(target.len()) <= MAX_PATH_LEN,
        "its name or target is longer than the limit of {MAX_PATH_LEN} bytes"
    );
    let path = rooted(&name)?;
    if path.iter().any(|name| hidden_by(name).is_some()) {
        return whiteout(&path);
    }

    let header = entry.header();
    // Some archivers leave the fields blank.
    let id =
        |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).context("its owner is out of range");
    let ownership = Ownership {
        uid: id(header.uid())?,
        gid: id(header.gid())?,
        xattrs: mem::take(&mut extensions.xattrs),
    };
    ownership.encode()?;
    let attributes = Attributes {
        ownership,
        mode: header.mode().ok().context("its mode is malformed")?,
        modified: extensions.modified.or(header.mtime().ok()).unwrap_or(0),
    };
    let node = match header.entry_type() {
        EntryType::Directory => Node::folder(attributes),
        EntryType::Regular if name.ends_with(b"/") => Node::folder(attributes),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let spooled = spool.store(entry, extensions, budget)?;
            Node::File(Rc::new(Content {
                spooled,
                attributes,
            }))
        }
        EntryType::Symlink => {
            ensure!(
                !target.is_empty() && !target.contains(&0),
                "its target is empty or holds a NUL"
            );
            Node::Link(OsString::from_vec(target).into())
        }
        EntryType::Link => {
            let target = rooted(&target).context("it is a hard link")?;
            return Ok(Some((path, Change::HardLink(target))));
        }
        EntryType::Char | EntryType::Block | EntryType::Fifo => Node::Special,
        other => bail!("it has the unknown type {:?}", char::from(other.as_byte())),
    };
    Ok(Some((path, Change::Put(node))))
}

fn hidden_by(name: &OsStr) -> Option<&[u8]> {
    name.as_bytes().strip_prefix(WHITEOUT)
}

/// `None` for the other marks of AUFS, and for what lies in them.
fn whiteout(path: &Path) -> Result<Option<(PathBuf, Change)>> {
    let folder = folder_of(path);
    Ok(match path.file_name().and_then(hidden_by) {
        Some(b"" | b"." | b"..") => bail!("it is a whiteout that names no entry of its folder"),
        Some(OPAQUE) => Some((folder.to_owned(), Change::Empty)),
        Some(name) if !name.starts_with(WHITEOUT) => {
            Some((folder.join(OsStr::from_bytes(name)), Change::Remove))
        }
        _ => None,
    })
}

/// Whiteouts hide only what earlier layers made, wherever they stand in theirs, so they go first.
pub fn apply(changes: Vec<(PathBuf, Change)>, tree: &mut Tree) -> Result<()> {
    // A whiteout in a folder that replaces a link must not reach through that link.
    for (path, change) in &changes {
        if matches!(change, Change::Put(_)) {
            tree.remove_if_link(path);
        }
    }
    for (path, change) in &changes {
        match change {
            Change::Remove => tree.remove(path),
            Change::Empty => tree.empty(path),
            Change::Put(_) | Change::HardLink(_) => {}
        }
    }
    for (path, change) in changes {
        match change {
            Change::Put(node) => tree.put(&path, node),
            Change::HardLink(target) => tree.link(&path, &target),
            Change::Empty => tree.ensure_folder(&path),
            Change::Remove => Ok(()),
        }
        .with_context(|| format!("the entry {path:?}"))?;
    }
    Ok(())
}
