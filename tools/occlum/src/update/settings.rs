//! Where the kept `Occlum.json` differs from what the new image asks for.

use anyhow::{Context, Result};
use bellows_abi::config::Config;

use crate::config::{self, Edmm, Settings};
use crate::instance::Instance;

fn read(instance: &Instance) -> Result<Config> {
    let resolved = Settings::read(instance.root())?.resolve(instance.root(), Edmm::Off);
    Ok(resolved.context(config::FILE_NAME)?.0)
}

/// The keys that an image sets, with their values.
fn keys(config: &Config) -> [(&'static str, String); 5] {
    [
        (
            "process.default_command",
            format!("{:?}", config.default_command),
        ),
        (
            "process.working_directory",
            format!("{:?}", config.working_directory),
        ),
        (
            "process.user",
            format!("{}:{}", config.user.uid, config.user.gid),
        ),
        ("process.groups", format!("{:?}", config.user.groups)),
        ("process.stop_signal", config.stop_signal.to_string()),
    ]
}

pub fn differences(kept: &Instance, new: &Instance) -> Result<Vec<String>> {
    let (kept, new) = (read(kept)?, read(new)?);
    let line = |key: &str, ours: &str, theirs: &str| {
        format!("Occlum.json keeps {ours} in {key}, where the image has {theirs}")
    };
    let pairs = keys(&kept)
        .into_iter()
        .zip(keys(&new))
        .filter(|(ours, theirs)| ours != theirs);
    let mut lines: Vec<_> = pairs
        .map(|((key, ours), (_, theirs))| line(key, &ours, &theirs))
        .collect();
    for theirs in new
        .env_default
        .iter()
        .filter(|it| !kept.env_default.contains(it))
    {
        let name = theirs.split('=').next();
        let ours = kept
            .env_default
            .iter()
            .find(|it| it.split('=').next() == name);
        lines.push(line(
            "env.default",
            ours.map_or("nothing", String::as_str),
            theirs,
        ));
    }
    Ok(lines)
}
