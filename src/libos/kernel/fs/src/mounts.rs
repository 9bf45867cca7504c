//! The tree of file systems. Its lock is a leaf.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;

use bellows_base::errno::Result;
use bellows_base::rt::RwLock;
use bellows_base::{FsCredentials, ensure, error};

use crate::inode::{
    Directory, Kind, LastName, MAX_PATH_LEN, NO_SUCH_FILE, Node, Provision, ancestry, same,
};
use crate::walk::{Last, Walker};

const PUBLIC: u32 = 0o755;
const MAX_MOUNTS: usize = 256;
pub struct Mounts {
    bottom: Node,
    /// In the order of mounting, so that one may cover the root of an earlier one.
    mounts: RwLock<Vec<Mount>>,
}

#[derive(Clone)]
struct Mount {
    covered: Arc<dyn Directory>,
    root: Arc<dyn Directory>,
    kind: &'static str,
}

impl Mounts {
    pub fn new(bottom: Node) -> Self {
        let mounts = RwLock::default();
        Self { bottom, mounts }
    }

    /// Mounts at boot, on a directory that is made if it is missing.
    pub fn mount(&self, target: &str, kind: &'static str, root: Arc<dyn Directory>) -> Result<()> {
        self.mount_on(self.make_directories(target)?, kind, root)
    }

    pub fn mount_on(
        &self,
        covered: Arc<dyn Directory>,
        kind: &'static str,
        root: Arc<dyn Directory>,
    ) -> Result<()> {
        let mut mounts = self.mounts.write();
        ensure!(mounts.len() < MAX_MOUNTS, ENOSPC, "there are 256 mounts");
        mounts.push(Mount {
            covered,
            root,
            kind,
        });
        Ok(())
    }

    /// Takes out the file system with this root. Files in it that are in use stay so.
    pub fn unmount(&self, root: &Node) -> Result<()> {
        let all = self.mounts.read().clone();
        let is_below = |mount: &Mount| ancestry(mount.covered.clone()).any(|it| same(&it, root));
        ensure!(
            !all.iter().any(is_below),
            EBUSY,
            "something is mounted inside it"
        );
        let mut mounts = self.mounts.write();
        let index = mounts.iter().position(|mount| same(&mount.root, root));
        let gone = mounts.remove(index.ok_or(error!(EINVAL, "not a mount point"))?);
        drop(mounts);
        drop(gone);
        Ok(())
    }

    /// For the LibOS's own paths.
    pub fn walker(&self) -> Walker<'_> {
        Walker {
            mounts: self,
            by: &FsCredentials::INIT,
            root: self.root(),
            resolve: 0,
        }
    }

    /// The directory at `path`, which is made, with those above it, if it is missing.
    pub fn make_directories(&self, path: &str) -> Result<Arc<dyn Directory>> {
        let mut node = self.root();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let found = self.walker().walk(node, name.as_bytes(), Last::Follow)?;
            node = match found.node {
                Some(node) => node,
                None => found
                    .directory
                    .provide(&found.name, Provision::Directory(PUBLIC))?,
            };
        }
        node.as_directory()
    }

    /// The path, type and root of each file system.
    pub fn list(&self) -> impl Iterator<Item = (Vec<u8>, &'static str, Node)> {
        let mounted = self.mounts.read().clone().into_iter();
        let named = mounted
            .filter_map(|it| Some((self.path_of(&it.root, None).ok()?, it.kind, it.root as Node)));
        iter::once((b"/".to_vec(), "rootfs", self.bottom.clone())).chain(named)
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
        if node.kind() != Kind::Directory {
            return node;
        }
        let mounts = self.mounts.read();
        let over = |top: Option<&Mount>, Mount { covered, .. }: &Mount| {
            top.map_or_else(|| same(covered, &node), |top| same(covered, &top.root))
        };
        let top = mounts.iter().fold(
            None,
            |top, mount| if over(top, mount) { Some(mount) } else { top },
        );
        let root = top.map(|mount| mount.root.clone() as Node);
        drop(mounts);
        root.unwrap_or(node)
    }

    /// What `directory` is mounted over, or else `directory`.
    fn base(&self, directory: Arc<dyn Directory>) -> Arc<dyn Directory> {
        self.mounts
            .read()
            .iter()
            .rfold(directory, |directory, mount| {
                if same(&mount.root, &directory) {
                    mount.covered.clone()
                } else {
                    directory
                }
            })
    }

    pub fn is_mounted(&self, node: &Node) -> bool {
        self.mounts
            .read()
            .iter()
            .any(|mount| same(&mount.root, node))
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
