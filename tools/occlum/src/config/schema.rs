//! The keys of `Occlum.json` and their types. Fields that start with `_` are checked, so that a
//! file which Occlum refuses is refused here too, but have no effect.

use std::collections::BTreeMap;

use bellows_abi::policy::{AddPages, Policy, Zeroing};
use serde::Deserialize;

use super::value::{Limit, Name, Number, Size};

/// 0 for off, 1 for required and 2 for "if available".
pub type CpuFeature = Number<0, 2>;

/// `Occlum.json` as it is written.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Settings {
    pub(super) resource_limits: ResourceLimits,
    pub(super) process: Process,
    pub(super) entry_points: Vec<String>,
    pub(super) env: Env,
    pub(super) metadata: Metadata,
    #[serde(default)]
    pub(super) feature: Feature,
    pub(super) mount: Vec<MountEntry>,
    #[serde(default)]
    pub(super) attestation: Attestation,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct ResourceLimits {
    pub user_space_size: Size,
    pub user_space_max_size: Option<Size>,
    pub address_space_size: Option<Size>,
    pub kernel_space_heap_size: Size,
    pub kernel_space_heap_max_size: Option<Size>,
    pub kernel_space_stack_size: Size,
    pub max_num_of_threads: Number<1>,
    pub init_num_of_threads: Option<Number>,
    pub exitless: Option<bool>,
    #[serde(default)]
    pub edmm: Edmm,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Edmm {
    pub policy: Option<Name<Policy>>,
    pub commit_limit: Option<Limit>,
    pub close_unmapped: Option<bool>,
    pub strict_unmap: Option<bool>,
    pub commit_at_map: Option<bool>,
    pub add_pages: Option<Name<AddPages>>,
    pub fault_around_min: Option<Size>,
    pub fault_around_max: Option<Size>,
    pub whole_mapping_fault: Option<Number>,
    pub commit_ahead: Option<Size>,
    pub cache_limit: Option<Limit>,
    pub zeroing: Option<Name<Zeroing>>,
    pub background_trim: Option<bool>,
    pub cache_keep: Option<Size>,
    pub cache_decay_ms: Option<Number>,
    pub trim_budget_permille: Option<Number<0, 1000>>,
    pub aex_notify: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Process {
    pub default_stack_size: Size,
    pub default_heap_size: Size,
    #[serde(rename = "default_mmap_size")]
    _default_mmap_size: Size,
    pub working_directory: Option<String>,
    #[serde(default)]
    pub default_command: Vec<String>,
    pub user: Option<String>,
    #[serde(default)]
    pub groups: Vec<Number<0, { u32::MAX - 1 }>>,
    pub stop_signal: Option<String>,
    pub crash_folder: Option<String>,
    #[serde(default)]
    pub commands: Vec<Vec<String>>,
    pub signed_commands: Option<bool>,
    #[serde(default)]
    pub host_signals: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Env {
    pub default: Vec<String>,
    pub untrusted: Vec<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Metadata {
    pub product_id: Number<0, 0xffff>,
    pub version_number: Number<0, 0xffff>,
    pub debuggable: Option<bool>,
    pub application_id: Option<String>,
    #[serde(default)]
    pub adopt_stores: bool,
    pub enable_kss: bool,
    pub disable_log: Option<bool>,
    pub family_id: KssId,
    pub ext_prod_id: KssId,
    /// Files that have no `feature` keep this key and the next one here.
    pub pkru: Option<CpuFeature>,
    pub amx: Option<CpuFeature>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with the strings `high` and `low`")]
pub struct KssId {
    pub high: String,
    pub low: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Feature {
    pub amx: Option<CpuFeature>,
    pub pkru: Option<CpuFeature>,
    #[serde(rename = "io_uring")]
    _io_uring: Option<Number<0, 16>>,
    pub enable_edmm: bool,
    #[serde(rename = "enable_posix_shm")]
    _enable_posix_shm: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `type` and `target`")]
pub struct MountEntry {
    #[serde(rename = "type")]
    pub kind: Name<FileSystem>,
    pub target: String,
    pub source: Option<String>,
    #[serde(default)]
    pub options: MountOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSystem {
    Unionfs,
    Sefs,
    Hostfs,
    Ramfs,
    Ext2,
    Procfs,
    Devfs,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct MountOptions {
    pub layers: Vec<MountEntry>,
    #[serde(rename = "MAC")]
    pub mac: Option<String>,
    pub temporary: bool,
    pub cache_size: Option<Size>,
    pub disk_size: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Attestation {
    pub tls: Option<Tls>,
    pub key_server: Option<KeyServer>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with the paths `certificate` and `key`"
)]
pub struct Tls {
    pub certificate: String,
    pub key: String,
    pub owner: Option<String>,
    pub names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with `address` and `public_key`"
)]
pub struct KeyServer {
    pub address: String,
    pub public_key: String,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    pub image_key: Option<String>,
    pub store_keys: Option<bool>,
}
