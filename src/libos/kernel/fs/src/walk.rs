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

use crate::inode::{
    Directory, Kind, Link, MAX_NAME_LEN, NO_SUCH_FILE, NOT_A_DIRECTORY, Node, ancestry, same,
};
use crate::mounts::Mounts;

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

/// Follows `path`, from `start` if it is relative. Only its last component may be missing.
pub fn walk(
    mounts: &Mounts,
    by: FsCredentials,
    start: Node,
    path: &[u8],
    last: Last,
) -> Result<Found> {
    ensure!(!path.is_empty(), ENOENT, "the path is empty");
    let mut current = if path.starts_with(b"/") {
        mounts.root()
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
        let mut node = step(mounts, &directory, name)?;
        if confined {
            let crosses = match name {
                b".." => directory.place().parent().is_none(),
                _ => {
                    is_plain_name(name) && node.as_ref().is_some_and(|node| mounts.is_mounted(node))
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
            match link.link(by)? {
                Link::Direct(target) => node = Some(target),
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
                        mounts.root()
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

/// What `readlink` gives for a link.
pub fn link_text(mounts: &Mounts, link: Link) -> Result<Vec<u8>> {
    match link {
        Link::Path(path) => Ok(path),
        Link::Direct(node) => mounts.name_of(&node),
    }
}

/// The first component, and what comes after it.
fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let path = &path[path.iter().take_while(|&&byte| byte == b'/').count()..];
    path.split_at(path.iter().take_while(|&&byte| byte != b'/').count())
}

fn step(mounts: &Mounts, directory: &Arc<dyn Directory>, name: &[u8]) -> Result<Option<Node>> {
    ensure!(
        name.len() <= MAX_NAME_LEN,
        ENAMETOOLONG,
        "a name is over 255 bytes"
    );
    Ok(match name {
        b"" | b"." => Some(directory.clone()),
        b".." => Some(mounts.parent(directory)),
        _ => directory.clone().lookup(name)?.map(|node| mounts.top(node)),
    })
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
