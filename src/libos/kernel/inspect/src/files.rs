//! The queries about files.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::file_call::{
    Change, NewKind, NewTime, Removal, RenameMode, Status, is_plain_name,
};
use bellows_abi::inspect::{FileId, FileQuery, MAX_TRANSFER, Name};
use bellows_base::errno::Result;
use bellows_base::{FsCredentials, ensure, error};
use bellows_fs::inode::{
    Directory, Kind, MAX_FILE_SIZE, MAX_NAME_LEN, MAX_PATH_LEN, NAME_TAKEN, NO_SUCH_FILE, New,
    PERMISSIONS, same,
};
use bellows_fs::listing::Listing;
use bellows_fs::walk::Last;
use bellows_fs::{Age, FileOwner, Node, OpenFile, Vfs, bits_if};
use bellows_rt::{Mutex, heap};
use linux_raw_sys::general::{
    IN_ATTRIB, IN_CREATE, IN_DELETE, IN_ISDIR, IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, O_APPEND,
    O_RDONLY, O_WRONLY,
};

use crate::inspector::Inspector;
use crate::sessions::{buffer, encode};

/// The mounts that hold no files of the instance. A `hostfs` may even hold the host's view of them.
const NOT_ENTERED: [&str; 4] = ["hostfs", "proc", "sysfs", "devtmpfs"];

/// The files that one session knows.
#[derive(Default)]
pub struct HeldFiles(Mutex<BTreeMap<FileId, Node>>);

/// A checked name, and the file that has it.
struct Entry {
    directory: Arc<dyn Directory>,
    name: Vec<u8>,
    node: Option<Node>,
}

impl Entry {
    fn existing(&self) -> Result<&Node> {
        self.node.as_ref().ok_or(NO_SUCH_FILE)
    }

    fn free(self) -> Result<Self> {
        if self.node.is_some() {
            Err(NAME_TAKEN)
        } else {
            Ok(self)
        }
    }

    fn movable(self, vfs: &Vfs) -> Result<Self> {
        let is_covered = |node: &Node| !same(&vfs.mounts().top(node.clone()), node);
        ensure!(
            !self.node.as_ref().is_some_and(is_covered),
            EBUSY,
            "something is mounted there"
        );
        Ok(self)
    }

    fn announce(&self, vfs: &Vfs, event: u32, node: &Node, cookie: u32) {
        let event = event | bits_if(node.kind() == Kind::Directory, IN_ISDIR);
        vfs.watches
            .notify_entry(&self.directory, &self.name, event, cookie);
    }
}

impl HeldFiles {
    fn get(&self, id: FileId) -> Result<Node> {
        self.0
            .lock()
            .get(&id)
            .cloned()
            .ok_or(error!(ESTALE, "the file is not held"))
    }

    fn hold(&self, node: Node) -> Result<Status> {
        ensure!(heap::check_room(0), ENOMEM, "the LibOS heap is full");
        let status = node.status()?;
        let replaced = self.0.lock().insert((status.device, status.inode), node);
        drop(replaced);
        Ok(status)
    }

    fn entry(&self, (directory, name): Name) -> Result<Entry> {
        ensure!(is_plain_name(&name), EINVAL, "not one component of a path");
        ensure!(
            name.len() <= MAX_NAME_LEN,
            ENAMETOOLONG,
            "a name is over 255 bytes"
        );
        let directory = self.get(directory)?.as_directory()?;
        let node = directory.clone().lookup(&name)?;
        Ok(Entry {
            directory,
            name,
            node,
        })
    }

    fn open(&self, inspector: &Inspector, id: FileId, flags: u32) -> Result<Arc<OpenFile>> {
        let node = self.get(id)?;
        ensure!(node.kind() == Kind::Regular, EINVAL, "not a regular file");
        OpenFile::open(inspector, node, flags, Age::Existing)
    }

    pub fn answer(&self, inspector: &Inspector, query: FileQuery) -> Result<Vec<u8>> {
        let (files, root) = (&inspector.0, &FsCredentials::INIT);
        let vfs = files.vfs;
        match query {
            FileQuery::Resolve(path) => {
                encode(&self.hold(files.walk(root, &path, Last::Follow)?.existing()?)?)
            }
            FileQuery::Lookup(name) => {
                encode(&self.hold(enter(vfs, self.entry(name)?.existing()?))?)
            }
            FileQuery::Status(id) => encode(&self.get(id)?.status()?),
            FileQuery::Usage(id) => encode(&self.get(id)?.usage()?),
            FileQuery::ReadLink(id) => encode(&files.link_text(self.get(id)?.link(root)?)?),
            FileQuery::List { directory, skipped } => {
                let mut listing = Listing::default();
                self.get(directory)?.as_directory()?.list(&mut listing)?;
                encode(&listing.records(skipped, MAX_TRANSFER)?.0)
            }
            FileQuery::Read { file, offset, len } => {
                let mut bytes = buffer(len)?;
                let count = self.open(inspector, file, O_RDONLY)?.read(
                    inspector,
                    Some(offset),
                    &mut bytes,
                )?;
                bytes.truncate(count);
                encode(&bytes)
            }
            FileQuery::Write {
                file,
                offset,
                bytes,
            } => {
                let file = self.open(inspector, file, O_WRONLY)?;
                let count = file.write(
                    inspector,
                    offset,
                    &bytes,
                    bits_if(offset.is_none(), O_APPEND),
                )?;
                file.announce(IN_MODIFY);
                encode(&count)
            }
            FileQuery::Create {
                name,
                kind,
                mode,
                target,
            } => {
                let node = create(
                    vfs,
                    &self.entry(name)?.free()?,
                    New {
                        target: &target,
                        ..New::of(kind, mode & PERMISSIONS)
                    },
                )?;
                encode(&self.hold(node)?)
            }
            FileQuery::Forget(id) => {
                let forgotten = self.0.lock().remove(&id);
                drop(forgotten);
                encode(&())
            }
            FileQuery::Resize(id, size) => {
                ensure!(size <= MAX_FILE_SIZE, EFBIG, "past the largest size");
                encode(&vfs.truncate(inspector, self.get(id)?, size)?)
            }
            FileQuery::Change(id, asked) => encode(&change(vfs, &self.get(id)?, asked)?),
            FileQuery::Link(id, name) => {
                encode(&link(vfs, &self.get(id)?, &self.entry(name)?.free()?)?)
            }
            FileQuery::Remove(name, removal) => {
                encode(&remove(vfs, &self.entry(name)?.movable(vfs)?, removal)?)
            }
            FileQuery::Rename(from, to, mode) => encode(&rename(
                vfs,
                &self.entry(from)?.movable(vfs)?,
                &self.entry(to)?.movable(vfs)?,
                mode,
            )?),
            FileQuery::Sync(id) => encode(&self.get(id)?.sync_file_system()?),
        }
    }
}

/// What is mounted over `node` and may be entered, or else `node`.
fn enter(vfs: &Vfs, node: &Node) -> Node {
    let top = vfs.mounts().top(node.clone());
    let is_barred =
        |(_, kind, root): (_, &str, Node)| same(&root, &top) && NOT_ENTERED.contains(&kind);
    if same(&top, node) || vfs.mounts().list().any(is_barred) {
        node.clone()
    } else {
        top
    }
}

fn create(vfs: &Vfs, entry: &Entry, new: New<'_>) -> Result<Node> {
    let is_valid = match new.kind {
        NewKind::File | NewKind::Directory => new.target.is_empty(),
        NewKind::Symlink => {
            (1..=MAX_PATH_LEN).contains(&new.target.len()) && !new.target.contains(&0)
        }
        NewKind::Unnamed | NewKind::Unnameable => false,
    };
    ensure!(is_valid, EINVAL, "no such file can be made");
    let Status { user, group, .. } = entry.directory.status()?;
    let node = entry
        .directory
        .clone()
        .create(&entry.name, new.by(FileOwner { user, group }))?;
    entry.announce(vfs, IN_CREATE, &node, 0);
    Ok(node)
}

fn change(vfs: &Vfs, node: &Node, change: Change) -> Result<()> {
    let is_time = |time| !matches!(time, NewTime::At(time) if !time.is_valid());
    let is_valid = match change {
        Change::Mode(mode) => mode <= PERMISSIONS,
        Change::Owner(user, group) => user.max(group) < Some(u32::MAX),
        Change::Times(accessed, modified) => is_time(accessed) && is_time(modified),
    };
    ensure!(is_valid, EINVAL, "no file can have that attribute");
    node.change(change)?;
    vfs.watches.notify(node, IN_ATTRIB);
    Ok(())
}

fn link(vfs: &Vfs, node: &Node, entry: &Entry) -> Result<()> {
    ensure!(
        node.kind() != Kind::Directory,
        EPERM,
        "a directory has one name"
    );
    entry
        .directory
        .clone()
        .add_link(&entry.name, node.clone())?;
    entry.announce(vfs, IN_CREATE, node, 0);
    Ok(())
}

fn remove(vfs: &Vfs, entry: &Entry, removal: Removal) -> Result<()> {
    let node = entry.existing()?;
    entry.directory.clone().remove(&entry.name, removal)?;
    vfs.watches.notify_unlinked(node);
    entry.announce(vfs, IN_DELETE, node, 0);
    Ok(())
}

fn rename(vfs: &Vfs, from: &Entry, to: &Entry, mode: RenameMode) -> Result<()> {
    let (moved, cookie) = (from.existing()?, vfs.watches.new_cookie());
    from.directory
        .clone()
        .rename(&from.name, to.directory.clone(), &to.name, mode)?;
    from.announce(vfs, IN_MOVED_FROM, moved, cookie);
    to.announce(vfs, IN_MOVED_TO, moved, cookie);
    if let Some(replaced) = to.node.as_ref().filter(|_| mode == RenameMode::Replace) {
        vfs.watches.notify_unlinked(replaced);
    }
    Ok(())
}
