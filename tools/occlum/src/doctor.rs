//! `occlum doctor`. It needs no instance, and judges by the enclave that a new one would get.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use bellows_abi::config::Config;
use bellows_abi::layout::Layout;
use bellows_pal::Identity;

use crate::config::{Edmm, Settings};
use crate::terminal;

fn template() -> Result<(Config, Identity)> {
    Settings::template()?.resolve(Path::new("/"), Edmm::On)
}

/// Prints every check, and fails if hardware mode cannot work.
pub fn check() -> Result<ExitCode> {
    let (config, _) = template()?;
    let diagnosis = bellows_pal::diagnose(Layout::new(&config, 0, 0)?.size);
    terminal::say(&diagnosis)?;
    Ok(u8::from(!diagnosis.is_ready()).into())
}

/// Prints this machine's costs.
pub fn measure() -> Result<()> {
    let (config, identity) = template()?;
    terminal::say(bellows_pal::measure_costs(config, identity)?)
}
