//! Arguments that name files.

use alloc::vec::Vec;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_fs::Caller;
use bellows_fs::inode::{MAX_PATH_LEN, Node};
use bellows_fs::walk::{Found, Last, Walker};
use bellows_task::Task;
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, RESOLVE_BENEATH, RESOLVE_IN_ROOT,
};

use super::check_flags;
use crate::args::Args;

/// A path, and the descriptor of the directory where it starts if it is relative.
#[derive(Clone, Copy)]
pub struct At {
    pub fd: i32,
    pub path: UserAddr,
}

impl At {
    /// The path in argument `index`, from the working directory.
    pub fn working(args: &Args, index: usize) -> Self {
        Self {
            fd: AT_FDCWD,
            path: args.addr(index),
        }
    }

    /// The descriptor in argument `index`, and the path in the next.
    pub fn pair(args: &Args, index: usize) -> Self {
        Self {
            fd: args.int(index),
            path: args.addr(index + 1),
        }
    }

    pub fn walk(self, task: &Task, last: Last) -> Result<Found> {
        self.follow(task, &read_path(task, self.path)?, last)
    }

    pub fn follow(self, task: &Task, path: &[u8], last: Last) -> Result<Found> {
        self.resolve(task, path, last, 0)
    }

    /// The same under the `RESOLVE_*` flags of `openat2`.
    pub fn resolve(self, task: &Task, path: &[u8], last: Last, resolve: u32) -> Result<Found> {
        let by = task.credentials();
        let mut walker = Walker {
            resolve,
            ..task.files().walker(&by)
        };
        let is_scoped = resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) != 0;
        let start = match path {
            [] | [b'/', ..] if !is_scoped => walker.root.clone(),
            _ => self.start(task)?,
        };
        if is_scoped {
            walker.root = start.clone();
        }
        walker.walk(start, path, last)
    }

    pub fn start(self, task: &Task) -> Result<Node> {
        match self.fd {
            AT_FDCWD => Ok(task.files().working_directory()),
            fd => Subject::Any(fd).node(task),
        }
    }
}

/// The file that a call is about.
#[derive(Clone, Copy)]
pub enum Subject {
    /// A path, with `AT_EMPTY_PATH` and `AT_SYMLINK_NOFOLLOW` as flags.
    Path(At, u32),
    /// A descriptor that was not opened with `O_PATH`.
    Usable(i32),
    /// Any descriptor.
    Any(i32),
}

impl Subject {
    pub fn node(self, task: &Task) -> Result<Node> {
        let descriptors = &task.files().descriptors;
        match self {
            Self::Usable(fd) => Ok(descriptors.usable(fd)?.node.clone()),
            Self::Any(fd) => Ok(descriptors.get(fd)?.node.clone()),
            Self::Path(at, flags) => {
                check_flags(flags, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)?;
                let path = read_path(task, at.path)?;
                if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
                    return at.start(task);
                }
                let last = if flags & AT_SYMLINK_NOFOLLOW == 0 {
                    Last::Follow
                } else {
                    Last::NoFollow
                };
                at.follow(task, &path, last)?.existing()
            }
        }
    }
}

pub fn read_path(task: &Task, address: UserAddr) -> Result<Vec<u8>> {
    let path = task.memory().read_c_string(address, MAX_PATH_LEN + 1)?;
    ensure!(
        path.len() <= MAX_PATH_LEN,
        ENAMETOOLONG,
        "the path is too long"
    );
    Ok(path)
}
