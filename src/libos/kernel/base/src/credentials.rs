//! Who makes a call, as files and sockets need to know.

#[derive(Clone, Copy)]
pub struct FsCredentials {
    pub pid: u32,
    pub tid: u32,
    /// The ids for file systems, which are the effective ones unless `setfsuid` was called.
    pub user: u32,
    pub group: u32,
}

impl FsCredentials {
    /// Those of the LibOS itself, which stands as process 1.
    pub const INIT: Self = Self {
        pid: 1,
        tid: 1,
        user: 0,
        group: 0,
    };
}
