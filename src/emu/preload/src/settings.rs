//! The options, from the environment.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{self, PathBuf};
use std::sync::LazyLock;

use bellows_emu::{Costs, HostRead, Options};

use crate::exports::refuse;

const PREFIX: &str = "SGXEMU_";
const EPC_MIB: RangeInclusive<usize> = 1..=1 << 20;
const DEFAULT_EPC_MIB: usize = 4096;
const MAX_COST_FILE_BYTES: usize = 64 << 10;

/// Read on first use, since another library's constructor may open the device before ours has run.
pub static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| Settings::from_environment().unwrap_or_else(|error| refuse(&error)));

/// How `cpuid` is made to trap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuidTrap {
    /// By CPUID faulting, if the processor has it.
    Auto,
    Patch,
}

pub struct Settings {
    pub options: Options,
    pub epc_bytes: usize,
    pub cpuid: CpuidTrap,
    pub stats: Option<PathBuf>,
}

impl Settings {
    fn from_environment() -> Result<Self, String> {
        let mut settings = Self {
            // Other runtimes take untried paths on a processor that has it.
            options: Options {
                lacks_aex_notify: true,
                narrows_xsave_masks: true,
                ..Options::default()
            },
            epc_bytes: DEFAULT_EPC_MIB << 20,
            cpuid: CpuidTrap::Auto,
            stats: None,
        };
        for (name, value) in env::vars_os() {
            if let Some(option) = name.to_string_lossy().strip_prefix(PREFIX) {
                settings
                    .set(option, &value)
                    .map_err(|remedy| format!("{PREFIX}{option} is {value:?}: {remedy}"))?;
            }
        }
        Ok(settings)
    }

    fn set(&mut self, option: &str, value: &OsStr) -> Result<(), String> {
        match option {
            "TIMED" => self.options.timed = either(value, [("0", false), ("1", true)])?,
            "COSTS" => self.options.costs = costs(value)?,
            "HOST_READ" => {
                let outcomes = [("returns", HostRead::Returns), ("faults", HostRead::Faults)];
                self.options.host_read = either(value, outcomes)?;
            }
            "AEX_NOTIFY" => {
                self.options.lacks_aex_notify = either(value, [("0", true), ("1", false)])?
            }
            "TCS_FLAGS" => {
                self.options.refuses_notifying_tcs =
                    either(value, [("any", false), ("strict", true)])?;
            }
            "NOISE" => {
                let seed = value.to_string_lossy().parse();
                self.options.noise = Some(seed.or(Err("give a whole number, as a seed"))?);
            }
            "EPC_MIB" => self.epc_bytes = epc_mib(value)? << 20,
            "CPUID" => {
                let traps = [("auto", CpuidTrap::Auto), ("patch", CpuidTrap::Patch)];
                self.cpuid = either(value, traps)?;
            }
            "STATS" => self.stats = Some(output_file(value)?),
            _ => {
                let known = "TIMED, COSTS, HOST_READ, AEX_NOTIFY, TCS_FLAGS, NOISE, EPC_MIB, CPUID and STATS";
                return Err(format!("no such option; after {PREFIX} come {known}"));
            }
        }
        Ok(())
    }
}

fn either<T: Copy>(value: &OsStr, choices: [(&str, T); 2]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| value == *name);
    chosen
        .map(|&(_, choice)| choice)
        .ok_or_else(|| format!("give {} or {}", choices[0].0, choices[1].0))
}

fn epc_mib(value: &OsStr) -> Result<usize, String> {
    let (least, most) = EPC_MIB.into_inner();
    let mib = value.to_string_lossy().parse().ok();
    mib.filter(|mib| EPC_MIB.contains(mib))
        .ok_or_else(|| format!("give a whole number from {least} to {most}"))
}

fn costs(path: &OsStr) -> Result<Costs, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| (file.take(MAX_COST_FILE_BYTES as u64 + 1)).read_to_string(&mut text))
        .map_err(|error| format!("{error}; name a cost file"))?;
    if text.len() > MAX_COST_FILE_BYTES {
        return Err(format!(
            "a cost file has at most {MAX_COST_FILE_BYTES} bytes"
        ));
    }
    Costs::from_json(&text).map_err(|error| error.to_string())
}

/// The path is made absolute, since the program may change directory.
fn output_file(value: &OsStr) -> Result<PathBuf, String> {
    path::absolute(value)
        .ok()
        .filter(|path| path.parent().is_some_and(|folder| folder.is_dir()))
        .ok_or_else(|| "name a folder that exists, or a file in one".into())
}
