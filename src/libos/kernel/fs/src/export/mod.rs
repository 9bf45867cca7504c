//! `occlum export`: copies a file or a tree to a host directory, as `cp -a` would.
//!
//! Each copy is made by one free name in a directory that is already held, and no link on the host
//! is followed. So nothing is overwritten, and nothing in the tree can lead out of the destination.

mod content;
mod notes;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use bellows_abi::call::Export;
use bellows_abi::file_call::{Change, NewKind, NewTime, Removal, Status, is_plain_name};
use bellows_base::buffer::zeroed;
use bellows_base::errno::Result;
use bellows_base::{FsCredentials, error};
use linux_raw_sys::general::{S_ISGID, S_ISUID, S_IXUSR};

use self::notes::{Failure, Notes, Outcome};
use crate::inode::{
    Directory, Kind, Link, MAX_PATH_LEN, NAME_TAKEN, NO_SUCH_FILE, NOT_A_DIRECTORY, New, Node,
    PERMISSIONS, ancestry,
};
use crate::listing::Listing;
use crate::mounts::Mounts;
use crate::walk::Last;
use crate::{Vfs, host};

/// The modes of copies that are not finished.
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_DIRECTORY: u32 = 0o700;
/// The mode of the empty directory that stands for a mount that is left out.
const MOUNT_POINT: u32 = 0o755;
const PIECE_LEN: usize = 256 << 10;

impl Vfs {
    /// Copies into the host's root with the index `destination`, and tells the user what it leaves
    /// out. Returns whether nothing failed.
    pub fn export(&'static self, job: &Export, destination: usize) -> bool {
        let mut notes = Notes::default();
        if let Err(failure) = export(self, job, destination, &mut notes) {
            notes.fail(&job.path, failure);
        }
        notes.is_clean()
    }
}

fn export(vfs: &'static Vfs, job: &Export, destination: usize, notes: &mut Notes) -> Outcome<()> {
    let mounts = vfs.mounts();
    let found = mounts
        .walker()
        .walk(mounts.root(), &job.path, Last::NoFollow)?;
    let node = found.existing()?;
    let directory = node.clone().as_directory();
    if job.must_be_directory && directory.is_err() {
        return Err(Failure::Write(NOT_A_DIRECTORY));
    }
    if let Some(why) = exclusion(mounts, directory.clone().unwrap_or(found.directory)) {
        return Err(Failure::Refused(why));
    }
    let mut copier = Copier {
        mounts,
        notes,
        destination: host::root(vfs, destination).map_err(Failure::Write)?,
        buffer: zeroed(PIECE_LEN)?,
        levels: Vec::new(),
        linked: BTreeMap::new(),
        unsearchable: Vec::new(),
    };
    // A link that is followed still lends its name.
    let own_name = job
        .path
        .rsplit(|&byte| byte == b'/')
        .find(|name| !name.is_empty());
    let top = Target {
        source_path: job.path.clone(),
        directory: copier.destination.clone(),
        path: job
            .name
            .as_deref()
            .or(own_name)
            .unwrap_or_default()
            .to_vec(),
    };
    if is_plain_name(&top.path) {
        copier.copy(node, &top)?;
    } else {
        // `/` and `DIR/.` have no name of their own, so their entries go straight in.
        let path = Vec::new();
        let into = top.directory.clone();
        let level = Level::new(directory?, into, None, &Target { path, ..top })?;
        copier.levels.push(level);
    }
    copier.finish();
    Ok(())
}

/// Why the file system that holds `directory` is not exported, if it is not.
fn exclusion(mounts: &Mounts, directory: Arc<dyn Directory>) -> Option<&'static str> {
    let root = mounts.path_of(&ancestry(directory).last()?, None).ok()?;
    match mounts.list().filter(|(path, ..)| *path == root).last()?.1 {
        "hostfs" => Some("it is on a host mount, so the host has it already"),
        "devtmpfs" | "proc" | "sysfs" => Some("the LibOS makes it up at each run"),
        _ => None,
    }
}

/// Where one copy goes.
struct Target {
    /// The original's path, for messages.
    source_path: Vec<u8>,
    directory: Arc<dyn Directory>,
    /// The copy's path from the destination.
    path: Vec<u8>,
}

impl Target {
    fn name(&self) -> &[u8] {
        let mut names = self.path.rsplit(|&byte| byte == b'/');
        names.next().unwrap_or_default()
    }

    fn create(&self, new: New<'_>) -> Outcome<Node> {
        let created = self.directory.clone().create(self.name(), new);
        created.map_err(Failure::Write)
    }
}

/// A directory whose entries are being copied.
struct Level {
    source: Arc<dyn Directory>,
    source_path: Vec<u8>,
    copy: Arc<dyn Directory>,
    path: Vec<u8>,
    /// What the copy gets at the end, unless it was there before.
    status: Option<Status>,
    names: vec::IntoIter<Vec<u8>>,
}

impl Level {
    fn new(
        source: Arc<dyn Directory>,
        copy: Arc<dyn Directory>,
        status: Option<Status>,
        target: &Target,
    ) -> Outcome<Self> {
        let mut listing = Listing::default();
        source.clone().list(&mut listing)?;
        let names: Vec<_> = listing.names().map(<[u8]>::to_vec).collect();
        Ok(Self {
            source,
            source_path: target.source_path.clone(),
            copy,
            path: target.path.clone(),
            status,
            names: names.into_iter(),
        })
    }
}

struct Copier<'a> {
    mounts: &'a Mounts,
    notes: &'a mut Notes,
    destination: Arc<dyn Directory>,
    buffer: Vec<u8>,
    /// From the top down. Depth is the user's choice, so it must not cost stack.
    levels: Vec<Level>,
    /// The copy of each file with several names, by device and inode. A path holds no descriptor.
    linked: BTreeMap<(u64, u64), Vec<u8>>,
    /// Finished directories whose mode would shut those paths, and so is set last.
    unsearchable: Vec<Level>,
}

impl Copier<'_> {
    /// Copies the entries of each level, and of the levels that they add.
    fn finish(mut self) {
        while let Some(mut level) = self.levels.pop() {
            let Some(name) = level.names.next() else {
                match level.status {
                    Some(status) if status.mode & S_IXUSR == 0 => self.unsearchable.push(level),
                    _ => self.close(&level),
                }
                continue;
            };
            let target = Target {
                source_path: join(&level.source_path, &name),
                directory: level.copy.clone(),
                path: join(&level.path, &name),
            };
            let source = level.source.clone();
            self.levels.push(level);
            if let Err(failure) = self.copy_entry(source, &target) {
                self.notes.fail(&target.source_path, failure);
            }
        }
        while let Some(level) = self.unsearchable.pop() {
            self.close(&level);
        }
    }

    fn close(&mut self, level: &Level) {
        let copy: Node = level.copy.clone();
        if let Some(Err(failure)) = level.status.map(|status| set_attributes(&copy, &status)) {
            self.notes.fail(&level.source_path, failure);
        }
    }

    fn copy_entry(&mut self, source: Arc<dyn Directory>, target: &Target) -> Outcome<()> {
        if target.path.len() > MAX_PATH_LEN {
            return Err(Failure::Refused(
                "its copy's path would be over 4,095 bytes",
            ));
        }
        let node = source.lookup(target.name())?.ok_or(NO_SUCH_FILE)?;
        let node = self.mounts.top(node);
        if self.mounts.is_mounted(&node)
            && let Some(why) = exclusion(self.mounts, node.clone().as_directory()?)
        {
            self.notes.skip(&target.source_path, why);
            return make_directory(target, MOUNT_POINT).map(drop);
        }
        self.copy(node, target)
    }

    fn copy(&mut self, node: Node, target: &Target) -> Outcome<()> {
        let status = node.status()?;
        let identity = (status.device, status.inode);
        match node.kind() {
            Kind::Directory => {
                let (copy, is_new) = make_directory(target, PRIVATE_DIRECTORY)?;
                let level =
                    Level::new(node.as_directory()?, copy, is_new.then_some(status), target);
                self.levels.push(level?);
                return Ok(());
            }
            Kind::Special => {
                let why = "it is a pipe, a socket or a device";
                self.notes.skip(&target.source_path, why);
                return Ok(());
            }
            _ if let Some(first) = self.linked.get(&identity) => {
                return self.link(first, target).map_err(Failure::Write);
            }
            Kind::Symlink => {
                let text = match node.link(&FsCredentials::INIT)? {
                    Link::Path(path) => path,
                    Link::Direct(node) => self.mounts.name_of(&node)?,
                };
                let copy = target.create(New {
                    target: &text,
                    ..New::of(NewKind::Symlink, 0)
                })?;
                set_times(&copy, &status)?;
            }
            Kind::Regular => {
                let copy = target.create(New::of(NewKind::File, PRIVATE_FILE))?;
                content::copy(node, copy.clone(), &mut self.buffer).inspect_err(|_| {
                    // A part must not pass for the whole.
                    _ = target
                        .directory
                        .clone()
                        .remove(target.name(), Removal::File);
                })?;
                // The copy belongs to whoever exports it, who never agreed to lend their rights.
                let mode = status.mode & !(S_ISUID | S_ISGID);
                set_attributes(&copy, &Status { mode, ..status })?;
            }
        }
        if status.links > 1 {
            self.linked.insert(identity, target.path.clone());
        }
        Ok(())
    }

    /// Gives one more name to the copy at `first`.
    fn link(&self, first: &[u8], target: &Target) -> Result<()> {
        let mut node: Node = self.destination.clone();
        for name in first.split(|&byte| byte == b'/') {
            let found = node.as_directory()?.lookup(name)?;
            node = found.ok_or(error!(ENOENT, "the first copy is gone"))?;
        }
        target.directory.clone().add_link(target.name(), node)
    }
}

/// The directory at `target`, and whether it had to be made.
fn make_directory(target: &Target, mode: u32) -> Outcome<(Arc<dyn Directory>, bool)> {
    let present = target.directory.clone().lookup(target.name());
    let (node, is_new) = match present.map_err(Failure::Write)? {
        Some(node) => (node, false),
        None => (target.create(New::of(NewKind::Directory, mode))?, true),
    };
    let directory = node.as_directory();
    Ok((directory.or(Err(Failure::Write(NAME_TAKEN)))?, is_new))
}

fn set_attributes(copy: &Node, status: &Status) -> Outcome<()> {
    set_times(copy, status)?;
    copy.change(Change::Mode(status.mode & PERMISSIONS))
        .map_err(Failure::Attributes)
}

fn set_times(copy: &Node, status: &Status) -> Outcome<()> {
    let (accessed, modified) = (NewTime::At(status.accessed), NewTime::At(status.modified));
    copy.change(Change::Times(accessed, modified))
        .map_err(Failure::Attributes)
}

fn join(path: &[u8], name: &[u8]) -> Vec<u8> {
    match path {
        [] | [.., b'/'] => [path, name].concat(),
        _ => [path, b"/", name].concat(),
    }
}
