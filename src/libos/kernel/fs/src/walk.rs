//! Following a path.
//!
//! The host chooses what the links in its directories say. So a walk that follows one must stay
//! in that mount to its end, and is refused if it would have left the mount had the link been a
//! directory. No such link can then put a protected file in place of a host file, or the reverse.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::file_call::is_plain_name;
use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, ensure, error};
use linux_raw_sys::general::{
    RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
    X_OK,
};

use crate::inode::{
    Directory, Kind, Link, MAX_NAME_LEN, NO_SUCH_FILE, NOT_A_DIRECTORY, Node, ancestry, same,
};
use crate::mounts::Mounts;
use crate::permission;

const MAX_LINKS: u32 = 40;
const LEAVES_MOUNT: Error = error!(EACCES, "a path through a host link leaves its mount");

/// What to do if the last component is a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    /// Follow it only if a slash comes after it.
    NoFollow,
    /// Never follow it: the call is about the name.
    Name,
}

/// The end of a walk.
pub struct Found {
    /// The directory in which the last component was looked up.
    pub directory: Arc<dyn Directory>,
    /// That component. It is empty if the path has only slashes.
    pub name: Vec<u8>,
    pub node: Option<Node>,
    pub trailing_slash: bool,
}

impl Found {
    pub fn existing(&self) -> Result<Node> {
        let node = self.node.clone().ok_or(NO_SUCH_FILE)?;
        if self.trailing_slash && node.kind() != Kind::Directory {
            return Err(NOT_A_DIRECTORY);
        }
        Ok(node)
    }
}

/// Who follows paths, and within what bounds.
pub struct Walker<'a> {
    pub mounts: &'a Mounts,
    pub by: &'a FsCredentials,
    /// Where absolute paths start, and `..` ends.
    pub root: Node,
    /// The `RESOLVE_*` flags of `openat2`.
    pub resolve: u32,
}

impl Walker<'_> {
    /// Follows `path`, from `start` if it is relative. Only its last component may be missing.
    pub fn walk(&self, start: Node, path: &[u8], last: Last) -> Result<Found> {
        ensure!(!path.is_empty(), ENOENT, "the path is empty");
        let (mounts, by) = (self.mounts, self.by);
        let first = start.clone();
        let mut current = if path.starts_with(b"/") {
            self.jump_to_root(&first)?
        } else {
            start
        };
        let mut path = Cow::Borrowed(path);
        let mut done = 0;
        let mut links = 0;
        let mut confined = false;
        loop {
            let directory = current.as_directory()?;
            let (name, rest) = split_first(&path[done..]);
            let is_last = rest.iter().all(|&byte| byte == b'/');
            let mut node = self.step(&directory, name)?;
            if confined {
                let crosses = match name {
                    b".." => directory.place().parent().is_none(),
                    _ => {
                        is_plain_name(name)
                            && node.as_ref().is_some_and(|node| mounts.is_mounted(node))
                    }
                };
                if crosses {
                    return Err(LEAVES_MOUNT);
                }
            }

            let follows =
                !is_last || last == Last::Follow || (last == Last::NoFollow && !rest.is_empty());
            if let Some(link) = node.take_if(|node| follows && node.kind() == Kind::Symlink) {
                links += 1;
                ensure!(links <= MAX_LINKS, ELOOP, "too many symbolic links");
                ensure!(!self.has(RESOLVE_NO_SYMLINKS), ELOOP, "links are forbidden");
                match link.link(by)? {
                    Link::Direct(target) => {
                        ensure!(
                            !self.has(RESOLVE_NO_MAGICLINKS),
                            ELOOP,
                            "such links are forbidden"
                        );
                        ensure!(
                            !self.has(RESOLVE_BENEATH | RESOLVE_IN_ROOT | RESOLVE_NO_XDEV),
                            EXDEV,
                            "the link may lead anywhere"
                        );
                        node = Some(target);
                    }
                    Link::Path(mut target) => {
                        ensure!(!target.is_empty(), ENOENT, "the link is empty");
                        if link.is_on_host() && !confined {
                            check_stays_inside(&directory, rest)?;
                            confined = true;
                        }
                        current = if !target.starts_with(b"/") {
                            directory
                        } else if confined {
                            enter_own_mount(mounts, directory, &mut target)?
                        } else {
                            self.jump_to_root(&(directory as Node))?
                        };
                        target.extend_from_slice(rest);
                        (path, done) = (Cow::Owned(target), 0);
                        continue;
                    }
                }
            }

            if is_last {
                let (name, trailing_slash) = (name.to_vec(), !rest.is_empty());
                return Ok(Found {
                    directory,
                    name,
                    node,
                    trailing_slash,
                });
            }
            current = node.ok_or(NO_SUCH_FILE)?;
            done = path.len() - rest.len();
        }
    }

    fn has(&self, any: u32) -> bool {
        self.resolve & any != 0
    }

    fn jump_to_root(&self, from: &Node) -> Result<Node> {
        ensure!(!self.has(RESOLVE_BENEATH), EXDEV, "the path is absolute");
        self.check_crossing(from, &self.root)
            .map(|()| self.root.clone())
    }

    fn check_crossing(&self, from: &Node, to: &Node) -> Result<()> {
        let crosses = self.has(RESOLVE_NO_XDEV) && from.status()?.device != to.status()?.device;
        ensure!(!crosses, EXDEV, "the path leaves its mount");
        Ok(())
    }

    fn step(&self, directory: &Arc<dyn Directory>, name: &[u8]) -> Result<Option<Node>> {
        if !name.is_empty() {
            permission::check(self.by, &**directory, X_OK)?;
        }
        ensure!(
            name.len() <= MAX_NAME_LEN,
            ENAMETOOLONG,
            "a name is over 255 bytes"
        );
        let next: Option<Node> = match name {
            b"" | b"." => Some(directory.clone()),
            b".." if same(directory, &self.root) => {
                ensure!(
                    !self.has(RESOLVE_BENEATH),
                    EXDEV,
                    "the path leaves its directory"
                );
                Some(directory.clone())
            }
            b".." => Some(self.mounts.parent(directory)),
            _ => directory
                .clone()
                .lookup(name)?
                .map(|node| self.mounts.top(node)),
        };
        if let Some(next) = next.as_ref().filter(|_| self.has(RESOLVE_NO_XDEV)) {
            self.check_crossing(&(directory.clone() as Node), next)?;
        }
        Ok(next)
    }
}

/// The first component, and what comes after it.
fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let path = &path[path.iter().take_while(|&&byte| byte == b'/').count()..];
    path.split_at(path.iter().take_while(|&&byte| byte != b'/').count())
}

/// Fails if `rest` climbs out of the mount from a subdirectory of `directory`.
fn check_stays_inside(directory: &Arc<dyn Directory>, rest: &[u8]) -> Result<()> {
    let depth = ancestry(directory.clone()).count();
    rest.split(|&byte| byte == b'/')
        .try_fold(depth, |depth, name| match name {
            b"" | b"." => Some(depth),
            b".." => depth.checked_sub(1),
            _ => Some(depth + 1),
        })
        .map(drop)
        .ok_or(LEAVES_MOUNT)
}

/// Returns the root of `directory`'s mount, and makes the absolute `target` relative to it.
fn enter_own_mount(
    mounts: &Mounts,
    directory: Arc<dyn Directory>,
    target: &mut Vec<u8>,
) -> Result<Node> {
    let root = ancestry(directory).last().ok_or(LEAVES_MOUNT)?;
    let prefix = if same(&root, &mounts.root()) {
        Vec::new()
    } else {
        mounts.path_of(&root, None)?
    };
    match target.strip_prefix(&prefix[..]) {
        Some(inside @ ([] | [b'/', ..])) => *target = [b".", inside].concat(),
        _ => return Err(LEAVES_MOUNT),
    }
    Ok(root)
}
