//! Who makes a call, as files and sockets need to know.

use alloc::sync::Arc;

#[derive(Clone)]
pub struct FsCredentials {
    pub pid: u32,
    pub tid: u32,
    /// The ids for file systems, which are the effective ones unless `setfsuid` was called.
    pub user: u32,
    pub group: u32,
    /// The supplementary ones, in order.
    pub groups: Option<Arc<[u32]>>,
    /// The effective set.
    pub capabilities: u64,
}

impl FsCredentials {
    /// Those of the LibOS itself, which stands as process 1.
    pub const INIT: Self = Self {
        pid: 1,
        tid: 1,
        user: 0,
        group: 0,
        groups: None,
        capabilities: u64::MAX,
    };

    pub fn has(&self, capability: u32) -> bool {
        self.capabilities & 1 << capability != 0
    }

    pub fn is_in(&self, group: u32) -> bool {
        group == self.group
            || self
                .groups
                .as_ref()
                .is_some_and(|all| all.binary_search(&group).is_ok())
    }

    /// Whether the bits of `mode` for this user hold all of `wanted`, which is a sum of `R_OK`, `W_OK`
    /// and `X_OK`. Capabilities do not count.
    pub fn is_granted(&self, [user, group]: [u32; 2], mode: u32, wanted: u32) -> bool {
        let shift = match (user == self.user, self.is_in(group)) {
            (true, _) => 6,
            (false, true) => 3,
            (false, false) => 0,
        };
        wanted & !(mode >> shift) & 7 == 0
    }

    /// `struct ucred`.
    pub fn ucred(&self) -> [u32; 3] {
        [self.pid, self.user, self.group]
    }
}
