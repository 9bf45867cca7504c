//! `occlum doctor`. It judges by the enclave that is built here, or else by a new instance's.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use bellows_abi::config::Config;
use bellows_abi::layout::{Layout, MIN_ENCLAVE_SIZE};
use bellows_pal::Identity;

use crate::config::{Edmm, Settings};
use crate::instance::Instance;
use crate::terminal;

fn template() -> Result<(Config, Identity)> {
    Settings::template()?
        .debuggable_by_default(true)
        .resolve(Path::new("/"), Edmm::On)
}

/// Prints every check, and fails if hardware mode cannot work.
pub fn check() -> Result<ExitCode> {
    let size = match Instance::current().and_then(|instance| instance.output()?.enclave()) {
        Ok(enclave) => enclave.manifest().layout.size,
        Err(_) => Layout::new(&template()?.0, 0, 0)?.size,
    };
    let diagnosis = bellows_pal::diagnose(size);
    terminal::say_lines(&diagnosis)?;
    Ok(u8::from(!diagnosis.is_ready()).into())
}

/// Prints this machine's costs.
pub fn measure() -> Result<()> {
    let (mut config, identity) = template()?;
    // No cost depends on the span, and every processor allows the least.
    config.address_space_size = MIN_ENCLAVE_SIZE;
    terminal::say_lines(bellows_pal::measure_costs(config, identity)?)
}
