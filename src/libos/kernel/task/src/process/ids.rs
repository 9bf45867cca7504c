//! Users and groups. They are recorded, inherited and reported, and guard only their own change.

use alloc::sync::Arc;

use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, error};
use linux_raw_sys::general::CAP_SETUID;

use super::privileges::{Privileges, RootIds};
use crate::Task;

const ROOT: u32 = 0;
pub const UNCHANGED: u32 = u32::MAX;
pub const NOT_ROOT: Error = error!(EPERM, "only root may take that id");

pub const REAL: usize = 0;
pub const EFFECTIVE: usize = 1;
pub const SAVED: usize = 2;
/// For file systems.
pub const FILES: usize = 3;

#[derive(Clone, Copy)]
pub enum Kind {
    User,
    Group,
}

/// Root's, by default.
#[derive(Clone, Default)]
pub struct Credentials {
    ids: [[u32; 4]; 2],
    pub groups: Option<Arc<[u32]>>,
    pub privileges: Privileges,
}

impl Credentials {
    pub fn is_root(&self) -> bool {
        self.privileges.has(CAP_SETUID)
    }

    fn root_ids(&self) -> RootIds {
        let users = self.of(Kind::User);
        RootIds {
            effective: users[EFFECTIVE] == ROOT,
            any: users[..FILES].contains(&ROOT),
        }
    }

    pub fn for_files(&self, pid: u32, tid: u32) -> FsCredentials {
        let [user, group] = self.ids.map(|ids| ids[FILES]);
        FsCredentials {
            pid,
            tid,
            user,
            group,
        }
    }

    pub fn real_user(&self) -> u32 {
        self.of(Kind::User)[REAL]
    }

    /// The real and effective ids of the user, and then of the group.
    pub fn for_program(&self) -> [[u32; 2]; 2] {
        self.ids.map(|ids| [ids[REAL], ids[EFFECTIVE]])
    }

    /// What `execve` does, which also gives root its capabilities back.
    pub(super) fn save_effective(&mut self) {
        for ids in &mut self.ids {
            (ids[SAVED], ids[FILES]) = (ids[EFFECTIVE], ids[EFFECTIVE]);
        }
        self.privileges.follow_exec(self.root_ids());
    }

    pub fn of(&self, kind: Kind) -> [u32; 4] {
        self.ids[kind as usize]
    }
}

/// Runs `change` on the ids of one kind. It is told whether the caller is root.
pub fn change<T>(task: &Task, kind: Kind, change: impl FnOnce(&mut [u32; 4], bool) -> T) -> T {
    let credentials = &mut task.thread.attributes.lock().credentials;
    let (is_root, old) = (credentials.is_root(), credentials.root_ids());
    let result = change(&mut credentials.ids[kind as usize], is_root);
    credentials
        .privileges
        .follow_ids(old, credentials.root_ids());
    result
}

/// Sets the real, effective and saved ids. Without root, each must be one that is held.
pub fn assign(ids: &mut [u32; 4], is_root: bool, new: [u32; 3]) -> Result<()> {
    if !is_root && (new.iter()).any(|id| *id != UNCHANGED && !ids[..FILES].contains(id)) {
        return Err(NOT_ROOT);
    }
    for (id, new) in ids.iter_mut().zip(new).filter(|&(_, new)| new != UNCHANGED) {
        *id = new;
    }
    ids[FILES] = ids[EFFECTIVE];
    Ok(())
}
