//! The choice between the SGX driver and the emulator.

use std::str::FromStr;
use std::{env, fmt};

use anyhow::{Context, Error, Result, bail};

/// The machine that an instance is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SgxMode {
    /// `HW`.
    Hardware,
    /// `SIM`.
    Emulator,
}

impl SgxMode {
    /// What `SGX_MODE` asks for, unless it is unset or empty.
    pub fn from_env() -> Result<Option<Self>> {
        let value = env::var_os("SGX_MODE").filter(|value| !value.is_empty());
        value
            .map(|value| value.to_string_lossy().parse())
            .transpose()
            .context("SGX_MODE")
    }
}

impl FromStr for SgxMode {
    type Err = Error;

    /// A misspelling is refused: taking it for simulation would silently drop all protection.
    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_uppercase().as_str() {
            "HW" => Ok(Self::Hardware),
            "SIM" | "SW" => Ok(Self::Emulator),
            "HYPER" => bail!("Bellows does not support HYPER (HyperEnclave); use HW or SIM"),
            _ => bail!("{text:?} is not a mode; use HW or SIM"),
        }
    }
}

impl fmt::Display for SgxMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Hardware => "HW",
            Self::Emulator => "SIM",
        })
    }
}
