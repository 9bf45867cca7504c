//! What the threads of a program share.

pub mod ids;
pub mod limits;
pub mod wait;

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::config::Config;

use self::limits::Limits;
use crate::fs::Files;
use crate::mm::AddressSpace;
use crate::signal::ProcessSignals;

/// The LibOS stands as `init`: the first process's parent, and the leader of its session. A
/// program that had this id itself would expect the duties and immunities of `init`.
pub const INIT_PID: u32 = 1;

/// A running program. It leads its own process group.
pub struct Process {
    pub pid: u32,
    pub config: Arc<Config>,
    pub memory: Arc<AddressSpace>,
    pub files: Arc<Files>,
    /// The resolved path of its ELF file.
    pub executable: Vec<u8>,
    pub limits: Limits,
    pub signals: ProcessSignals,
}

impl Process {
    /// The process that the host launches.
    pub fn first(
        config: Arc<Config>,
        memory: Arc<AddressSpace>,
        files: Arc<Files>,
        executable: Vec<u8>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pid: INIT_PID + 1,
            limits: Limits::new(&config),
            signals: ProcessSignals::new(),
            config,
            memory,
            files,
            executable,
        })
    }
}
