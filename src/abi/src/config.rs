//! `Occlum.json` as the enclave sees it: checked, resolved and measured.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::image::ImageRoot;
use crate::layout::Layout;
use crate::policy::{Policy, Tuning};

/// Everything that the enclave is told at build time. The loader puts its postcard encoding in
/// measured pages, so the enclave can trust it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Where everything lies.
    pub layout: Layout,
    /// The user's settings.
    pub config: Config,
    /// The root of the image's hash tree.
    pub image: ImageRoot,
}

impl Manifest {
    /// Decodes the leading fields of an encoded manifest. They need no heap, and are all that is
    /// needed to make one.
    pub fn memory_settings(encoded: &[u8]) -> postcard::Result<(Layout, Tuning)> {
        let (layout, _, tuning): (Layout, Policy, Tuning) = postcard::from_bytes(encoded)?;
        Ok((layout, tuning))
    }
}

/// The user's settings. Sizes are in bytes and are multiples of the page size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// The preset behind `tuning`. It decides the layout, and nothing in the enclave.
    pub policy: Policy,
    /// The manager's knobs.
    pub tuning: Tuning,
    /// `user_space_size`.
    pub user_size: usize,
    /// `user_space_max_size`, or else `user_space_size`.
    pub user_max_size: usize,
    /// `kernel_space_heap_size`.
    pub heap_size: usize,
    /// `kernel_space_heap_max_size`, or else `kernel_space_heap_size`.
    pub heap_max_size: usize,
    /// `kernel_space_stack_size`.
    pub kernel_stack_size: usize,
    /// `process.default_stack_size`.
    pub process_stack_size: usize,
    /// `process.default_heap_size`: the least address space kept for `brk`.
    pub process_heap_size: usize,
    /// Absolute paths under which the host may start programs.
    pub entry_points: Vec<String>,
    /// `NAME=value` entries that every program gets.
    pub env_default: Vec<String>,
    /// Names of the variables that the host may set.
    pub env_untrusted: Vec<String>,
    /// Whether the host may ask for log lines beyond errors.
    pub log_allowed: bool,
    /// Whether host calls may be batched, or posted on a ring.
    pub exitless: bool,
    /// What is mounted over the root, in order.
    pub mounts: Vec<Mount>,
    /// The encrypted stores. The first is the root's writable layer.
    pub stores: Vec<StoreConfig>,
    /// The absolute path of the directory in which the host's programs start.
    pub working_directory: String,
    /// The path and arguments of the program that runs if the host names none. It may be empty.
    pub default_command: Vec<String>,
    /// `address_space_size`: what the enclave spans, or under `static` the most that it may.
    pub address_space_size: usize,
    /// As whom the host's programs start.
    pub user: User,
    /// What the host's programs get when the host sends SIGTERM.
    pub stop_signal: u8,
}

/// The ids of a process. The default is root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// That of the user.
    pub uid: u32,
    /// That of the group.
    pub gid: u32,
    /// Those of further groups, in order.
    pub groups: Vec<u32>,
}

/// An encrypted store of files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreConfig {
    /// The host folder that holds it, absolute or relative to the instance.
    pub source: String,
    /// Whether it starts empty at each run, and leaves nothing behind.
    pub temporary: bool,
    /// The most memory for its cache, if the user chose.
    pub cache_size: Option<usize>,
    /// The most that it may take of the host's disk.
    pub disk_size: Option<u64>,
}

/// A file system mounted over the root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The absolute path of a directory.
    pub target: String,
    /// What appears there.
    pub kind: MountKind,
}

/// The kinds of [`Mount`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// A host directory, unprotected.
    Host {
        /// Its path, absolute or relative to the instance.
        source: String,
    },
    /// An empty directory in enclave memory.
    Ram,
    /// The store with this index in [`Config::stores`].
    Store(usize),
}
