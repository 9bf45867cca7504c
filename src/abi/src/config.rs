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
    /// The absolute path of the directory that gets a report of each crash.
    pub crash_folder: Option<String>,
    /// What else the host may ask for.
    pub host_rights: HostRights,
    /// Whose stores it opens.
    pub application: Application,
    /// The RA-TLS key and certificate to make.
    pub tls: Option<Tls>,
    /// Where secrets come from.
    pub key_server: Option<KeyServer>,
}

impl Config {
    /// The commands that any host may start.
    pub fn measured_commands(&self) -> impl Iterator<Item = &Vec<String>> {
        let default = Some(&self.default_command).filter(|words| !words.is_empty());
        default.into_iter().chain(&self.host_rights.commands)
    }

    /// Whether the key server gives the image's key.
    #[must_use]
    pub fn fetches_image_key(&self) -> bool {
        self.key_server
            .as_ref()
            .is_some_and(|it| it.image_key.is_some())
    }

    /// Whether the key server gives the stores' keys.
    #[must_use]
    pub fn fetches_store_keys(&self) -> bool {
        self.key_server.as_ref().is_some_and(|it| it.store_keys)
    }
}

/// What the host may ask for, beyond the default command and the usual signals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRights {
    /// `process.commands`.
    pub commands: Vec<Vec<String>>,
    /// `process.signed_commands`.
    pub signed_commands: bool,
    /// `process.host_signals`.
    pub signals: Vec<u8>,
}

/// `metadata.application_id`.
pub type ApplicationId = [u8; 16];

/// What an enclave's stores belong to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    /// Its id, if it has one.
    pub id: Option<ApplicationId>,
    /// `metadata.adopt_stores`.
    pub adopts_stores: bool,
}

/// `attestation.tls`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    /// The certificate's path.
    pub certificate: String,
    /// The private key's path.
    pub key: String,
    /// The user and the group that own both.
    pub owner: [u32; 2],
    /// The host names and IP addresses that the certificate is for.
    pub names: Vec<String>,
}

/// `attestation.key_server`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyServer {
    /// `HOST:PORT`, which only the host uses.
    pub address: String,
    /// Its public key.
    pub public_key: Vec<u8>,
    /// The paths of files, each with the name of its secret.
    pub files: Vec<(String, String)>,
    /// The names of variables, each with the name of its secret.
    pub variables: Vec<(String, String)>,
    /// The name of the secret that is the image's key.
    pub image_key: Option<String>,
    /// Whether it holds the stores' keys and remembers their generations.
    pub store_keys: bool,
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
