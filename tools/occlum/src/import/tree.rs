//! An image's files, in memory. Paths are absolute, and resolve as they would inside the image.

use crate::attributes::Ownership;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use bellows_pack::MAX_DEPTH;

use super::limits::MAX_ENTRIES;
use crate::files::folder_of;

/// As on Linux.
const MAX_LINKS: usize = 40;
/// Those of a folder that no layer describes.
const IMPLIED: Attributes = Attributes {
    mode: 0o755,
    modified: 0,
    ownership: Ownership {
        uid: 0,
        gid: 0,
        xattrs: BTreeMap::new(),
    },
};

pub type Entries = BTreeMap<OsString, Node>;

#[derive(Clone)]
pub struct Attributes {
    pub mode: u32,
    /// In seconds since 1970.
    pub modified: u64,
    pub ownership: Ownership,
}

/// A regular file, which hard links share.
pub struct Content {
    pub spooled: PathBuf,
    pub attributes: Attributes,
}

#[derive(Clone)]
pub enum Node {
    Folder(Entries, Attributes),
    File(Rc<Content>),
    Link(PathBuf),
    /// A device or a FIFO. It hides what was there before, and is never written.
    Special,
}

impl Node {
    pub fn folder(attributes: Attributes) -> Self {
        Self::Folder(Entries::new(), attributes)
    }

    fn entries(&self) -> Option<&Entries> {
        match self {
            Self::Folder(entries, _) => Some(entries),
            _ => None,
        }
    }

    fn entries_mut(&mut self) -> Option<&mut Entries> {
        match self {
            Self::Folder(entries, _) => Some(entries),
            _ => None,
        }
    }
}

pub struct Tree {
    root: Node,
    implied_folders: usize,
}

impl Tree {
    pub fn new() -> Self {
        Self {
            root: Node::folder(IMPLIED),
            implied_folders: 0,
        }
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    /// Where a path leads, with no link or `..` left in it. What is missing counts as a folder.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = PathBuf::from("/");
        // What lies at each step of `resolved`, below the root.
        let mut trail: Vec<Option<&Node>> = Vec::new();
        let mut ahead: Vec<_> = path.components().rev().collect();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            match part {
                Component::RootDir => (resolved, trail) = ("/".into(), Vec::new()),
                Component::ParentDir => _ = (resolved.pop(), trail.pop()),
                Component::Normal(name) => {
                    let folder = trail.last().copied().unwrap_or(Some(&self.root));
                    match folder.and_then(|folder| folder.entries()?.get(name)) {
                        Some(Node::Link(target)) => {
                            links += 1;
                            ensure!(links <= MAX_LINKS, "its path has a loop of symbolic links");
                            ahead.extend(target.components().rev());
                        }
                        node => {
                            resolved.push(name);
                            trail.push(node);
                        }
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(resolved)
    }

    /// The regular file that a path leads to.
    pub fn file(&self, path: &Path) -> Option<&Content> {
        match self.at(&self.resolve(path).ok()?)? {
            Node::File(content) => Some(content),
            _ => None,
        }
    }

    /// Follows no link.
    fn at(&self, path: &Path) -> Option<&Node> {
        let mut names = path.iter().skip(1);
        names.try_fold(&self.root, |node, name| node.entries()?.get(name))
    }

    /// Follows no link.
    fn entries_at(&mut self, folder: &Path) -> Option<&mut Entries> {
        let mut names = folder.iter().skip(1);
        names.try_fold(self.root.entries_mut()?, |entries, name| {
            entries.get_mut(name)?.entries_mut()
        })
    }

    /// The entries of the folder that a path leads to.
    fn follow(&mut self, folder: &Path) -> Option<&mut Entries> {
        self.entries_at(&self.resolve(folder).ok()?)
    }

    /// The same, but it is made if it is missing. A file in the way gives way, as on overlayfs.
    fn make_folders(&mut self, folder: &Path) -> Result<&mut Entries> {
        let folder = self.resolve(folder)?;
        ensure!(
            folder.iter().count() <= MAX_DEPTH,
            "it lies deeper than the limit of {MAX_DEPTH} folders"
        );
        let mut node = &mut self.root;
        let mut names = folder.iter().skip(1);
        loop {
            if node.entries().is_none() {
                self.implied_folders += 1;
                ensure!(
                    self.implied_folders <= MAX_ENTRIES,
                    "the image has more than the limit of {MAX_ENTRIES} entries"
                );
                *node = Node::folder(IMPLIED);
            }
            let entries = node.entries_mut().expect("it was made a folder");
            let Some(name) = names.next() else {
                return Ok(entries);
            };
            node = entries.entry(name.to_owned()).or_insert(Node::Special);
        }
    }

    pub fn ensure_folder(&mut self, path: &Path) -> Result<()> {
        self.make_folders(path).map(drop)
    }

    /// Replaces what is at `path`, except that a folder over a folder keeps its entries.
    pub fn put(&mut self, path: &Path, node: Node) -> Result<()> {
        let Some(name) = path.file_name() else {
            ensure!(node.entries().is_some(), "the root must be a folder");
            return Ok(());
        };
        let entries = self.make_folders(folder_of(path))?;
        match (entries.get_mut(name), node) {
            (Some(Node::Folder(_, old)), Node::Folder(_, new)) => *old = new,
            (_, node) => _ = entries.insert(name.to_owned(), node),
        }
        Ok(())
    }

    /// Makes a hard link.
    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let name = target.file_name().unwrap_or_default();
        let node = self.follow(folder_of(target)).and_then(|it| it.get(name));
        let node = node.with_context(|| {
            format!("it is a hard link to {target:?}, which is not in the image")
        })?;
        if node.entries().is_some() {
            bail!("it is a hard link to the folder {target:?}");
        }
        let node = node.clone();
        self.put(path, node)
    }

    pub fn remove(&mut self, path: &Path) {
        if let (Some(entries), Some(name)) = (self.follow(folder_of(path)), path.file_name()) {
            entries.remove(name);
        }
    }

    /// Follows no link on the way.
    pub fn remove_if_link(&mut self, path: &Path) {
        if let Some(Node::Link(_)) = self.at(path) {
            self.remove(path);
        }
    }

    pub fn empty(&mut self, folder: &Path) {
        if let Some(entries) = self.follow(folder) {
            entries.clear();
        }
    }
}
