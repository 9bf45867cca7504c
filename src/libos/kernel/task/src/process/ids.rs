//! Users and groups.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::config::User;
use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, error};
use linux_raw_sys::general::{CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_NICE};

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
    pub fn has(&self, capability: u32) -> bool {
        self.privileges.has(capability)
    }

    /// Those that the host's programs start with.
    pub fn of_user(user: &User) -> Self {
        let mut this = Self::default();
        let root = this.root_ids();
        this.ids = [[user.uid; 4], [user.gid; 4]];
        this.groups = (!user.groups.is_empty()).then(|| user.groups[..].into());
        this.privileges.follow_ids(root, this.root_ids());
        this
    }

    /// Whether a thread with these may signal one with `other`.
    pub fn may_signal(&self, other: &Self) -> bool {
        let (own, theirs) = (self.of(Kind::User), other.of(Kind::User));
        self.has(CAP_KILL)
            || [theirs[REAL], theirs[SAVED]]
                .iter()
                .any(|id| own[..SAVED].contains(id))
    }

    /// Whether it may change how that one is scheduled.
    pub fn may_schedule(&self, other: &Self) -> bool {
        self.has(CAP_SYS_NICE)
            || other.of(Kind::User)[..SAVED].contains(&self.of(Kind::User)[EFFECTIVE])
    }

    /// Whether all of that one's ids are its own real ones, or else it has `capability`.
    pub fn may_inspect(&self, other: &Self, capability: u32) -> bool {
        let mut kinds = self.ids.iter().zip(other.ids);
        self.has(capability) || kinds.all(|(own, theirs)| theirs[..FILES] == [own[REAL]; 3])
    }

    /// What `access` goes by: the real ids, with capabilities only if they are root's.
    pub fn as_real(&self) -> Self {
        let mut real = self.clone();
        real.ids.iter_mut().for_each(|ids| ids[FILES] = ids[REAL]);
        real.privileges.assume_real(self.real_user() == ROOT);
        real
    }

    /// What System V objects and Unix sockets go by.
    pub fn as_effective(&self) -> Self {
        let mut effective = self.clone();
        effective
            .ids
            .iter_mut()
            .for_each(|ids| ids[FILES] = ids[EFFECTIVE]);
        effective
    }

    fn root_ids(&self) -> RootIds {
        let users = self.of(Kind::User);
        RootIds {
            effective: users[EFFECTIVE] == ROOT,
            for_files: users[FILES] == ROOT,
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
            groups: self.groups.clone(),
            capabilities: self.privileges.sets()[0],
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

/// Runs `change` on the ids of one kind. It is told whether the caller may take any.
pub fn change<T>(task: &Task, kind: Kind, change: impl FnOnce(&mut [u32; 4], bool) -> T) -> T {
    let credentials = &mut task.thread.attributes.lock().credentials;
    let is_free = credentials.has([CAP_SETUID, CAP_SETGID][kind as usize]);
    let (before, old) = (credentials.ids, credentials.root_ids());
    let result = change(&mut credentials.ids[kind as usize], is_free);
    credentials
        .privileges
        .follow_ids(old, credentials.root_ids());
    if before.map(|ids| ids[EFFECTIVE]) != credentials.ids.map(|ids| ids[EFFECTIVE]) {
        task.process.is_dumpable.store(false, Relaxed);
    }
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
