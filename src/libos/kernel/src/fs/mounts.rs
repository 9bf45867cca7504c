//! The tree of file systems, which is fixed at boot.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::config::{Manifest, MountKind};
use bellows_abi::file_call::NewKind;
use bellows_rt::logging::tell_user;

use super::devices::Device;
use super::host;
use super::inode::{Directory, Link, MAX_PATH_LEN, NO_SUCH_FILE, New, Node, same};
use super::memory::MemoryNode;
use super::walk::{self, Last};
use crate::errno::{Result, ensure};

const PUBLIC: u32 = 0o755;
const SCRATCH: u32 = 0o1777;

pub struct Mounts {
    bottom: Node,
    /// In the order of mounting, so that one may cover the root of an earlier one.
    mounts: Vec<Mount>,
}

struct Mount {
    covered: Arc<dyn Directory>,
    root: Arc<dyn Directory>,
}

impl Mounts {
    pub fn boot(manifest: &Manifest) -> Result<Self> {
        let capacity = manifest.config.heap_max_size as u64;
        let empty = |mode| MemoryNode::empty_root(mode, capacity);
        let mut mounts = Self {
            bottom: MemoryNode::image_root(manifest.image.directory(), PUBLIC, capacity),
            mounts: Vec::new(),
        };

        let dev = empty(PUBLIC);
        for (name, device) in Device::ALL {
            dev.add_device(name, device)?;
        }
        for (fd, name) in (0..).zip(["stdin", "stdout", "stderr"]) {
            dev.add_symlink(name, Link::Descriptor(fd))?;
        }
        mounts.mount("/dev", dev)?;
        mounts.mount("/dev/shm", empty(SCRATCH))?;

        let process = empty(PUBLIC);
        process.add_symlink("exe", Link::Executable)?;
        mounts.mount("/proc/self", process)?;

        for (index, mount) in manifest.config.mounts.iter().enumerate() {
            let root: Result<Arc<dyn Directory>> = match mount.kind {
                MountKind::Host { .. } => host::root(index),
                MountKind::Ram => Ok(empty(SCRATCH)),
            };
            root.and_then(|root| mounts.mount(&mount.target, root))
                .inspect_err(|error| {
                    tell_user(format_args!(
                        "cannot mount {}: {}; check `mount` in Occlum.json",
                        mount.target, error.reason
                    ));
                })?;
        }
        Ok(mounts)
    }

    /// Mounts `root` at `target`, making the directories that are missing.
    fn mount(&mut self, target: &str, root: Arc<dyn Directory>) -> Result<()> {
        let mut node = self.root();
        for name in target.split('/').filter(|name| !name.is_empty()) {
            let found = walk::walk(self, None, node, name.as_bytes(), Last::Follow)?;
            node = match found.node {
                Some(node) => node,
                None => found
                    .directory
                    .create(&found.name, New::of(NewKind::Directory, PUBLIC))?,
            };
        }
        let covered = node.as_directory()?;
        self.mounts.push(Mount { covered, root });
        Ok(())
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
