//! The tree of file systems, which is fixed at boot.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;

use bellows_base::errno::Result;
use bellows_base::{FsCredentials, ensure};

use crate::inode::{Directory, LastName, MAX_PATH_LEN, NO_SUCH_FILE, Node, Provision, same};
use crate::walk;
use crate::walk::Last;

const PUBLIC: u32 = 0o755;
pub struct Mounts {
    bottom: Node,
    /// In the order of mounting, so that one may cover the root of an earlier one.
    mounts: Vec<Mount>,
}

struct Mount {
    covered: Arc<dyn Directory>,
    root: Arc<dyn Directory>,
    kind: &'static str,
}

impl Mounts {
    pub fn new(bottom: Node) -> Self {
        let mounts = Vec::new();
        Self { bottom, mounts }
    }

    pub fn mount(
        &mut self,
        target: &str,
        kind: &'static str,
        root: Arc<dyn Directory>,
    ) -> Result<()> {
        let covered = self.make_directories(target)?;
        self.mounts.push(Mount {
            covered,
            root,
            kind,
        });
        Ok(())
    }

    /// The directory at `path`, which is made, with those above it, if it is missing.
    pub fn make_directories(&self, path: &str) -> Result<Arc<dyn Directory>> {
        let mut node = self.root();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let found = walk::walk(
                self,
                FsCredentials::INIT,
                node,
                name.as_bytes(),
                Last::Follow,
            )?;
            node = match found.node {
                Some(node) => node,
                None => found
                    .directory
                    .provide(&found.name, Provision::Directory(PUBLIC))?,
            };
        }
        node.as_directory()
    }

    /// The path and type of each file system.
    pub fn list(&self) -> impl Iterator<Item = (Vec<u8>, &'static str)> {
        let mounted = self.mounts.iter();
        let named =
            mounted.filter_map(|mount| Some((self.path_of(&mount.root, None).ok()?, mount.kind)));
        iter::once((b"/".to_vec(), "rootfs")).chain(named)
    }

    /// What `/proc` calls a file.
    pub fn name_of(&self, node: &Node) -> Result<Vec<u8>> {
        if let Some(label) = node.label() {
            return Ok(label);
        }
        let (path, is_there) = if let Ok(directory) = node.clone().as_directory() {
            (self.last_path(&directory, None)?, node.status()?.links != 0)
        } else {
            let LastName { directory, name } = node.last_name().ok_or(NO_SUCH_FILE)?;
            match directory {
                Some(directory) => {
                    let path = self.last_path(&directory, Some(&name))?;
                    let found = directory.lookup(&name)?;
                    (path, found.is_some_and(|found| same(&found, node)))
                }
                None => ([b"/", &name[..]].concat(), false),
            }
        };
        Ok(if is_there {
            path
        } else {
            [&path[..], b" (deleted)"].concat()
        })
    }

    pub fn root(&self) -> Node {
        self.top(self.bottom.clone())
    }

    /// What is mounted over `node`, or else `node`.
    pub fn top(&self, node: Node) -> Node {
        self.mounts.iter().fold(node, |node, mount| {
            if same(&mount.covered, &node) {
                mount.root.clone()
            } else {
                node
            }
        })
    }

    /// What `directory` is mounted over, or else `directory`.
    fn base(&self, directory: Arc<dyn Directory>) -> Arc<dyn Directory> {
        self.mounts.iter().rfold(directory, |directory, mount| {
            if same(&mount.root, &directory) {
                mount.covered.clone()
            } else {
                directory
            }
        })
    }

    pub fn is_mounted(&self, node: &Node) -> bool {
        self.mounts.iter().any(|mount| same(&mount.root, node))
    }

    /// Where `..` leads.
    pub fn parent(&self, directory: &Arc<dyn Directory>) -> Node {
        let base = self.base(directory.clone());
        self.top(base.place().parent().unwrap_or(base))
    }

    /// The absolute path of a directory, or of a name in it.
    pub fn path_of(&self, directory: &Arc<dyn Directory>, name: Option<&[u8]>) -> Result<Vec<u8>> {
        if directory.status()?.links == 0 {
            return Err(NO_SUCH_FILE);
        }
        self.last_path(directory, name)
    }

    /// The same, even if the directory is removed.
    fn last_path(&self, directory: &Arc<dyn Directory>, name: Option<&[u8]>) -> Result<Vec<u8>> {
        let mut path = name.map(|name| [b"/", name].concat()).unwrap_or_default();
        let mut directory = directory.clone();
        while let Some((parent, name)) = self.base(directory).place().get() {
            path = [b"/", &name[..], &path[..]].concat();
            ensure!(
                path.len() <= MAX_PATH_LEN,
                ENAMETOOLONG,
                "the path is too long"
            );
            directory = parent;
        }
        if path.is_empty() {
            path.push(b'/');
        }
        Ok(path)
    }
}
