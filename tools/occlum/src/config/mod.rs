//! Reads `Occlum.json` and resolves it to what the enclave is told. Every refusal names its key.

mod attestation;
mod identity;
mod keys;
mod memory;
mod mount_keys;
mod mounts;
mod schema;
mod start;
mod stores;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bellows_abi::config::ApplicationId;
use bellows_abi::config::Config;
use bellows_abi::layout::{Layout, MAX_ENCLAVE_SIZE};
use bellows_pal::Identity;

use self::schema::CpuFeature;
pub use self::schema::Settings;
pub use self::value::Size;
use crate::files::read_text;

/// The file's name in an instance.
pub const FILE_NAME: &str = "Occlum.json";
/// What a new instance's file starts from.
pub const TEMPLATE: &str = include_str!("../../../../Occlum.json.template");

/// The file that a new instance gets: the template, with an id of its own.
pub fn new_file() -> Result<String> {
    const NEXT: &str = "    \"product_id\"";
    let mut id = ApplicationId::default();
    getrandom::fill(&mut id).map_err(Error::msg)?;
    Ok(TEMPLATE.replacen(
        NEXT,
        &format!("    \"application_id\": \"{}\",\n{NEXT}", hex::encode(id)),
        1,
    ))
}

/// Whether the enclave may add and remove pages as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edmm {
    On,
    Off,
}

impl FromStr for Edmm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "y" | "yes" | "true" | "1" => Ok(Self::On),
            "n" | "no" | "false" | "0" => Ok(Self::Off),
            _ => bail!("{text:?} is neither Y nor N"),
        }
    }
}

impl Settings {
    /// Reads an instance's file and checks each key and value by itself.
    pub fn read(instance: &Path) -> Result<Self> {
        Ok(Self::read_with_warnings(instance)?.0)
    }

    /// The same, with what a build should say of the keys that have no effect.
    pub fn read_with_warnings(instance: &Path) -> Result<(Self, Vec<String>)> {
        Self::parse_with_warnings(&read_text(&instance.join(FILE_NAME))?).context(FILE_NAME)
    }

    /// What a new instance has.
    pub fn template() -> Result<Self> {
        Self::parse(TEMPLATE)
    }

    /// Checks each key and value of a file's text by itself.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self::parse_with_warnings(text)?.0)
    }

    fn parse_with_warnings(text: &str) -> Result<(Self, Vec<String>)> {
        let unknown = keys::check(text, &syntax::parse(text)?)?;
        let mut json = serde_json::Deserializer::from_str(text);
        let settings: Self =
            serde_path_to_error::deserialize(&mut json).map_err(|error| anyhow!("{error}"))?;
        let warnings = unknown
            .iter()
            .map(|key| format!("{key} is not a setting, and has no effect; correct or remove it"))
            .chain(mount_keys::warnings(&settings.mount))
            .chain(settings.pkru_warning())
            .collect();
        Ok((settings, warnings))
    }

    /// Makes the enclave debuggable or not, unless the file says which.
    pub fn debuggable_by_default(mut self, is_debuggable: bool) -> Self {
        self.metadata.debuggable.get_or_insert(is_debuggable);
        self
    }

    /// `occlum build --debug`.
    pub fn make_debuggable(&mut self) {
        self.metadata.debuggable = Some(true);
    }

    /// The value that `env.default` gives a variable.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut entries = self.env.default.iter();
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it names a key server.
    pub fn has_key_server(&self) -> bool {
        self.attestation.key_server.is_some()
    }

    /// Whether the host may start the program at this path.
    pub fn is_entry_point(&self, path: &Path) -> bool {
        self.entry_points
            .iter()
            .any(|entry| path.starts_with(entry))
    }

    /// Checks the values against each other. `edmm` is what the command line and the environment
    /// ask for; the file may turn it on as well.
    pub fn resolve(self, instance: &Path, edmm: Edmm) -> Result<(Config, Identity)> {
        self.check_features()?;
        self.check_env()?;
        let edmm = if self.feature.enable_edmm {
            Edmm::On
        } else {
            edmm
        };
        let limits = &self.resource_limits;
        let memory = memory::resolve(limits, &self.process, edmm)?;
        let metadata = &self.metadata;
        let (mounts, stores) = mounts::resolve(&self.mount, instance, memory.heap_ceiling)?;
        let identity = identity::resolve(metadata)?;
        let mut config = Config {
            crash_folder: self.crash_folder(&mounts)?,
            policy: memory.policy,
            tuning: memory.tuning,
            user_size: limits.user_space_size.0,
            user_max_size: memory.user_max_size,
            heap_size: limits.kernel_space_heap_size.0,
            heap_max_size: memory.heap_max_size,
            kernel_stack_size: memory.kernel_stack_size,
            process_stack_size: self.process.default_stack_size.0,
            process_heap_size: self.process.default_heap_size.0,
            entry_points: self.entry_points()?,
            working_directory: self.working_directory()?,
            default_command: self.default_command()?,
            user: self.user()?,
            stop_signal: self.stop_signal()?,
            host_rights: self.host_rights()?,
            application: identity::application(metadata)?,
            tls: None,
            key_server: None,
            env_default: self.env.default,
            env_untrusted: self.env.untrusted,
            log_allowed: !metadata.disable_log.unwrap_or(!identity.debuggable),
            exitless: limits.exitless.unwrap_or(true),
            mounts,
            stores,
            address_space_size: limits
                .address_space_size
                .map_or(MAX_ENCLAVE_SIZE, |size| size.0),
        };
        attestation::resolve(&self.attestation, &mut config)?;
        // What does not fit without the LibOS will not fit with it.
        Layout::new(&config, 0, 0)?;
        Ok((config, identity))
    }

    /// Protection keys lie in the host's page tables, so in Occlum they catch a program's stray
    /// accesses and no attack.
    fn pkru_warning(&self) -> Option<String> {
        let key = required("pkru", self.feature.pkru, self.metadata.pkru)?;
        Some(format!(
            "{key} is 1, but Bellows uses no protection keys, so a program's stray write to the \
             LibOS does not fault; 0 or 2 ends this warning"
        ))
    }

    fn check_features(&self) -> Result<()> {
        if let Some(key) = required("amx", self.feature.amx, self.metadata.amx) {
            bail!(
                "{key} is 1 (required), but Bellows does not support that feature; set it to 0 \
                 (off) or 2 (if available)"
            );
        }
        Ok(())
    }

    fn check_env(&self) -> Result<()> {
        for (index, entry) in self.env.default.iter().enumerate() {
            ensure!(
                entry.find('=').is_some_and(|at| at > 0) && !entry.contains('\0'),
                "env.default[{index}] is {entry:?}; it must be NAME=value, with no NUL"
            );
        }
        for (index, name) in self.env.untrusted.iter().enumerate() {
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "env.untrusted[{index}] is {name:?}; it must be a variable's name, with no value"
            );
        }
        Ok(())
    }

    fn entry_points(&self) -> Result<Vec<String>> {
        ensure!(
            !self.entry_points.is_empty(),
            "entry_points is empty, so nothing could run; list a folder such as \"/bin\""
        );
        let paths = self.entry_points.iter().enumerate();
        paths
            .map(|(index, path)| enclave_path(&format!("entry_points[{index}]"), path))
            .collect()
    }
}

/// The key that requires a processor's feature, in its present place or its older one.
fn required(name: &str, feature: Option<CpuFeature>, old: Option<CpuFeature>) -> Option<String> {
    let mut places = [("feature", feature), ("metadata", old)].into_iter();
    let (place, _) = places.find(|(_, value)| value.is_some_and(|value| value.0 == 1))?;
    Some(format!("{place}.{name}"))
}

/// Checks a path in the enclave, and drops its `.` parts and spare slashes.
fn enclave_path(key: &str, path: &str) -> Result<String> {
    let parts: Vec<_> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    ensure!(
        path.starts_with('/') && !parts.contains(&"..") && !path.contains('\0'),
        "{key} is {path:?}; it must be an absolute path with no \"..\" and no NUL"
    );
    Ok(format!("/{}", parts.join("/")))
}
