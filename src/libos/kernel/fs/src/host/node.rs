//! A file in a host directory.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::any::Any;
use core::ops::Range;

use bellows_abi::file_call::{Access, Allocation, Change, FileCall, Handle, Seek, Status, Usage};
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::Result;
use bellows_base::rt::{Mutex, violation};
use bellows_base::{FsCredentials, error};
use bellows_mm::{Content, PageCache};
use linux_raw_sys::general::{
    S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK,
};

use super::fd;
use super::fd::HostFd;
use crate::Vfs;
use crate::inode::{
    Directory, Extent, Inode, Kind, LastName, Link, MAX_FILE_SIZE, MAX_PATH_LEN, NOT_A_DIRECTORY,
    NOT_A_LINK, Node, Object, Place, Regular, downcast,
};

#[derive(Default)]
pub struct Nodes {
    /// The files in use. No node may be dropped while this is locked.
    live: Mutex<BTreeMap<Identity, Weak<HostNode>>>,
    /// HostFd while a directory gets a parent.
    pub(super) moving: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    device: u64,
    inode: u64,
    format: u32,
    /// The mount of a directory, which has a place in each. Other files are shared by all.
    pub mount: Option<usize>,
}

pub struct HostNode {
    pub vfs: &'static Vfs,
    pub fd: HostFd,
    pub identity: Identity,
    pub place: Place,
    /// What the handle is good for. It is also held while a call moves the handle's position.
    access: Mutex<Option<Access>>,
    cache: PageCache,
}

impl HostNode {
    /// The node of the file that `fd` stands for, which is the one in use if there is one.
    pub fn intern(
        vfs: &'static Vfs,
        fd: HostFd,
        status: &Status,
        mount: usize,
        access: Option<Access>,
    ) -> Arc<Self> {
        let format = status.mode & S_IFMT;
        if !is_format(format) {
            violation(format_args!("the host gave a file of no known type"));
        }
        let mount = (format == S_IFDIR).then_some(mount);
        let identity = Identity {
            device: status.device,
            inode: status.inode,
            format,
            mount,
        };
        let mut nodes = vfs.host_nodes.live.lock();
        nodes
            .get(&identity)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let node = Arc::new(Self {
                    fd,
                    identity,
                    place: Place::nowhere(),
                    access: Mutex::new(access),
                    cache: PageCache::new(vfs.memory),
                    vfs,
                });
                nodes.insert(identity, Arc::downgrade(&node));
                node
            })
    }

    fn widen_access(&self, wanted: Access) -> Result<()> {
        let mut current = self.access.lock();
        let access = if current.is_none_or(|current| current == wanted) {
            wanted
        } else {
            Access::Both
        };
        if *current != Some(access) {
            fd::call(
                FileCall::Open {
                    handle: self.fd.0,
                    access,
                },
                &[],
            )?;
            *current = Some(access);
        }
        Ok(())
    }
}

impl Drop for HostNode {
    fn drop(&mut self) {
        let mut nodes = self.vfs.host_nodes.live.lock();
        if nodes
            .get(&self.identity)
            .is_some_and(|node| node.strong_count() == 0)
        {
            nodes.remove(&self.identity);
        }
    }
}

/// The host's handle for a regular file of a `hostfs` mount. It is good for as long as the file is open.
pub fn handle_of(node: Node) -> Option<Handle> {
    let node = downcast::<HostNode>(node).ok()?;
    (node.kind() == Kind::Regular).then_some(node.fd.0)
}

pub fn is_format(format: u32) -> bool {
    matches!(
        format,
        S_IFREG | S_IFDIR | S_IFLNK | S_IFCHR | S_IFBLK | S_IFIFO | S_IFSOCK
    )
}

impl Inode for HostNode {
    fn kind(&self) -> Kind {
        Kind::of(self.identity.format)
    }

    fn status(&self) -> Result<Status> {
        let status = self.fd.status()?;
        if status.mode & S_IFMT != self.identity.format {
            violation(format_args!("an open host file changed its type"));
        }
        Ok(status)
    }

    fn usage(&self) -> Result<Usage> {
        self.fd.usage()
    }

    fn change(&self, change: Change) -> Result<()> {
        self.fd.change(change)
    }

    fn open(self: Arc<Self>, access: Access) -> Result<Object> {
        match self.kind() {
            Kind::Directory => Ok(Object::Directory(self)),
            Kind::Regular => self.widen_access(access).map(|()| Object::Regular(self)),
            Kind::Symlink | Kind::Special => Err(error!(
                EACCES,
                "the host's devices, pipes and sockets cannot be opened"
            )),
        }
    }

    fn is_on_host(&self) -> bool {
        true
    }

    fn link(&self, _by: &FsCredentials) -> Result<Link> {
        if self.kind() != Kind::Symlink {
            return Err(NOT_A_LINK);
        }
        let mut target = zeroed(MAX_PATH_LEN)?;
        let len = fd::fetch(FileCall::ReadLink(self.fd.0), &mut target)?;
        target.truncate(len);
        if target.contains(&0) {
            violation(format_args!("the host gave a link with a zero byte in it"));
        }
        Ok(Link::Path(target))
    }

    fn last_name(&self) -> Option<LastName> {
        let (directory, name) = self.place.get()?;
        let directory = Some(directory);
        Some(LastName { directory, name })
    }

    fn as_directory(self: Arc<Self>) -> Result<Arc<dyn Directory>> {
        match self.kind() {
            Kind::Directory => Ok(self),
            _ => Err(NOT_A_DIRECTORY),
        }
    }
}

/// Repeats `step`, which takes an offset and what is left of the buffer, until `len` bytes have moved or no
/// more will.
fn repeat(
    offset: u64,
    len: usize,
    mut step: impl FnMut(u64, Range<usize>) -> Result<usize>,
) -> Result<usize> {
    let len = at_most(MAX_FILE_SIZE.saturating_sub(offset), len);
    let mut done = 0;
    while done < len {
        match step(offset + done as u64, done..len)? {
            0 => break,
            moved => done += moved,
        }
    }
    Ok(done)
}

impl Content for HostNode {
    fn size(&self) -> Result<u64> {
        Ok(self.status()?.size)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        repeat(offset, into.len(), |at, part| {
            self.fd.read(Some(at), &mut into[part])
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<usize> {
        repeat(offset, bytes.len(), |at, part| {
            match self.fd.write(Some(at), &bytes[part]) {
                Err(_) if at > offset => Ok(0),
                result => result,
            }
        })
    }

    fn sync(&self) -> Result<()> {
        self.fd.sync()
    }

    fn is_shared_with_host(&self) -> bool {
        true
    }

    fn inode(self: Arc<Self>) -> Option<Box<dyn Any>> {
        Some(Box::<Node>::new(self))
    }

    fn cache(&self) -> &PageCache {
        &self.cache
    }

    fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let _position = self.access.lock();
        let written = self.fd.append(bytes)?;
        let end = self.fd.seek(Seek::Current(0))?;
        match end.checked_sub(written as u64) {
            Some(start) => Ok(start..end),
            None => violation(format_args!("an append of {written} bytes ended at {end}")),
        }
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.fd.resize(size)
    }

    fn allocate(&self, mode: Allocation, range: Range<u64>) -> Result<()> {
        let (offset, len) = (range.start, range.end - range.start);
        fd::call(
            FileCall::Allocate {
                handle: self.fd.0,
                mode,
                offset,
                len,
            },
            &[],
        )
    }
}

impl Regular for HostNode {
    fn find(&self, extent: Extent, from: u64) -> Result<u64> {
        let _position = self.access.lock();
        let found = self.fd.seek(match extent {
            Extent::Data => Seek::Data(from.cast_signed()),
            Extent::Hole => Seek::Hole(from.cast_signed()),
        })?;
        if found < from {
            violation(format_args!("a search from {from} ended at {found}"));
        }
        Ok(found)
    }
}
